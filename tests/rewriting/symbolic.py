"""What a stretch of arithmetic computes, as terms that are equal where results are, but for a product's rounding."""

import re
from fractions import Fraction

import numpy as np

FLOAT_MODIFIERS = {"FTZ", "RM", "RP", "RZ", "SAT"}


def is_arithmetic(instruction):
    """Whether it has a form that the rewriter replaces or writes."""
    if instruction.opcode in ("FFMA", "FMUL", "FADD"):
        return set(instruction.modifiers) <= FLOAT_MODIFIERS
    if instruction.name == "PRMT":
        return instruction.operands[2].startswith("0x")
    if instruction.name == "MOV":
        return len(instruction.operands) == 2 and instruction.operands[1].startswith(("c[", "UR"))
    return (
        instruction.opcode == "IDP"
        or instruction.name == "NOP"
        or (instruction.name == "IMAD" and len(instruction.operands) == 4)
    )


class Terms:
    """Numbers each distinct term, so that long chains compare at once."""

    def __init__(self):
        self.numbers, self.terms = {}, []

    def __call__(self, *term):
        if term not in self.numbers:
            self.numbers[term] = len(self.terms)
            self.terms.append(term)
        return self.numbers[term]


class State:
    def __init__(self, term):
        self.term, self.registers, self.guard = term, {}, None

    def held(self, name):
        """Under the guard of the instruction that is running."""
        value = self.registers.get(name, self.term("start", name))
        kind, *parts = self.term.terms[value]
        return parts[1] if kind == "if" and parts[0] == self.guard else value

    def value(self, operand):
        if re.fullmatch(r"-?\d[\d.e+-]*", operand) and float(operand) != 0:
            return self.term("number", Fraction(float(np.float32(operand))))
        sign, name = re.fullmatch(r"([-|~]*)(.*?)\|?", operand).groups()
        return self.term("signed", sign, self.held(name)) if sign else self.held(name)

    def part(self, operand, kind, index):
        """A byte, also where PRMT has widened it to 16 or 32 bits."""
        value, size = self.value(operand), int(kind[1:]) // 8
        if size == 1:
            return self.term(kind, value, index)
        if self.term.terms[value][0] == "bytes":
            (_, source, place), *high = self.term.terms[value][1:][size * index :][:size]
            if high == [("sign", source, place)] * len(high) and kind[0] == "S":
                return self.term("S8", source, place)
            if all(source == self.held("RZ") for _, source, _ in high):
                return self.term("U8", source, place)
        return self.term(kind, value, index)

    def multiple(self, value):
        """Its modifiers and first factor, and the number that is its second, if it is such a product."""
        match self.term.terms[value]:
            case "FMUL", modifiers, factor, other if self.term.terms[other][0] == "number":
                return (modifiers, factor), self.term.terms[other][1]
        return None, None

    def sum(self, modifiers, first, second):
        """Multiples of one value that are added in turn count as one, so the pieces of a number must add up to it."""
        factor, number = self.multiple(first)
        match self.term.terms[second]:
            case "FADD", inner, earlier, rest if factor and (inner, self.multiple(earlier)[0]) == (modifiers, factor):
                total = self.term("number", number + self.multiple(earlier)[1])
                return self.term("FADD", modifiers, self.term("FMUL", *factor, total), rest)
        return self.term("FADD", modifiers, first, second)

    def result(self, i):
        if i.name == "MOV":
            return self.value(i.operands[1])
        _, a, b, *rest = i.operands
        rounding = tuple(modifier for modifier in i.modifiers if modifier != "SAT")
        if i.opcode == "FMUL":
            return self.term("FMUL", tuple(i.modifiers), self.value(a), self.value(b))
        if i.opcode == "FADD":
            return self.sum(tuple(i.modifiers), self.value(a), self.value(b))
        if i.opcode == "FFMA":
            product = self.term("FMUL", rounding, self.value(a), self.value(b))
            return self.sum(tuple(i.modifiers), product, self.value(rest[0]))
        if i.opcode == "PRMT":
            digits = [int(b, 16) >> shift & 15 for shift in (0, 4, 8, 12)]
            return self.term(
                "bytes", *(("sign" if d & 8 else "byte", self.value(rest[0] if d & 4 else a), d & 3) for d in digits)
            )
        of_a, of_b = i.modifiers[-2:] if i.opcode == "IDP" else ("S32", "S32")
        total, first = self.value(rest[0]), 2 if "HI" in i.modifiers else 0
        for index in range(32 // int(of_a[1:])):
            total = self.term("plus product", total, self.part(a, of_a, index), self.part(b, of_b, first + index))
        return total

    def run(self, code):
        for i in code:
            if i.name == "NOP":
                continue
            self.guard, name = i.guard, i.operands[0]
            value = self.result(i)
            if i.guard:
                old = self.registers.get(name, self.term("start", name))
                kind, *parts = self.term.terms[old]
                value = self.term("if", i.guard, value, parts[2] if kind == "if" and parts[0] == i.guard else old)
            self.registers[name] = value
        self.guard = None
        return self


def differing_registers(old, new):
    term = Terms()
    before, after = State(term).run(old), State(term).run(new)
    return {
        int(name[1:])
        for name in {*before.registers, *after.registers} - {"RZ"}
        if before.held(name) != after.held(name)
    }
