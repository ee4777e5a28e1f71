"""Runs a kernel's machine code on the CPU, a thread for each input, so that tests see what rewriting does to results.

It knows the instructions of this folder's corpus, and nothing of timing. MUFU is modelled as exact to 22 bits.
"""

import functools
import operator
import re

import numpy as np

U32, I32, F32, U64, I64, F64 = np.uint32, np.int32, np.float32, np.uint64, np.int64, np.float64
STACK_BYTES = 256
TINY = np.finfo(F32).tiny
NO_EFFECT = {"BMOV", "BREAK", "BSSY", "BSYNC", "NOP", "YIELD"}
COMPARISONS = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal, "EQ": np.equal}
COMPARISONS["NE"] = lambda a, b: (a < b) | (a > b)
COMBINATIONS = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
ROUNDINGS = {"TRUNC": np.trunc, "FLOOR": np.floor, "CEIL": np.ceil}
APPROXIMATIONS = {"EX2": np.exp2, "LG2": np.log2, "RCP": np.reciprocal, "RSQ": lambda x: 1 / np.sqrt(x)}


def flushed(x):
    return np.where(abs(x) < TINY, x * 0, x)


def rounded_sum(a, b, modifiers):
    """Of two doubles, rounded once to fp32."""
    total = a + b
    part = total - a
    error = np.where(np.isfinite(total), (a - (total - part)) + (b - part), 0)
    # Rounding to odd keeps what the second rounding needs to know.
    is_even = total.view(I64) % 2 == 0
    total = np.where((error != 0) & is_even, np.nextafter(total, np.copysign(np.inf, error)), total)
    result = total.astype(F32)
    for mode, is_beyond, goal in (
        ("RM", result > total, -np.inf),
        ("RP", result < total, np.inf),
        ("RZ", abs(result) > abs(total), 0),
    ):
        if mode in modifiers:
            result = np.where(is_beyond, np.nextafter(result, F32(goal)), result)
    if "SAT" in modifiers:
        result = np.where(result > 0, np.minimum(result, 1), 0)
    return (flushed(result) if "FTZ" in modifiers else result).astype(F32)


def by_table(table, a, b, c):
    result = a & ~a
    for row in range(8):
        if table >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def parts_of(word, bits, is_signed):
    parts = [word.astype(I64) >> shift & (1 << bits) - 1 for shift in range(0, 32, bits)]
    return [part - (part >> bits - 1 << bits) * is_signed for part in parts]


class Threads:
    """Each method in capitals is an instruction, and works on the threads that are at it."""

    def __init__(self, cubin, kernel, architecture, xs, ys):
        self.count = len(xs)
        tables = np.frombuffer(cubin.sections.get(".nv.global.init", b""), U32)
        self.memory = np.concatenate([xs.view(U32), ys.view(U32), np.zeros(self.count, U32), tables])
        parameters = np.zeros(1024, U32)
        parameters[[0, 10]] = self.count, STACK_BYTES
        first = (0x210 if architecture == 90 else 0x160) // 4
        parameters[first : first + 6 : 2] = [0, 4 * self.count, 8 * self.count]
        self.constants = {0: parameters, 4: np.array([12 * self.count, 0], U32)}
        self.constants[2] = np.frombuffer(cubin.sections.get(f".nv.constant2.{kernel}", b""), U32)
        self.stack = np.zeros((self.count, STACK_BYTES // 4), U32)
        self.state = {}
        self.code = cubin.kernels[kernel]
        self.places = np.zeros(self.count, I64)

    def run(self):
        with np.errstate(all="ignore"):
            while (place := self.places.min()) < len(self.code):
                self.here = np.flatnonzero(self.places == place)
                self.places[self.here] += 1
                self.i = self.code[place]
                if self.i.guard:
                    self.here = self.here[self.truth(self.i.guard)]
                if len(self.here) > 0 and self.i.opcode not in NO_EFFECT:
                    getattr(self, self.i.opcode.removeprefix("U"))(*self.i.operands)
        return self.memory[2 * self.count : 3 * self.count].view(F32)

    def has(self, modifier):
        return modifier in self.i.modifiers

    def full(self, value):
        return np.full(len(self.here), value, U32)

    def held(self, name):
        if name not in self.state:
            self.state[name] = np.full(self.count, 0x7FDEAD01, U32)  # a value that no test expects
        return self.state[name]

    def word(self, text, index=0):
        """Without its sign or other modifier. `index` counts the words of a pair."""
        text = text.strip("-~|!")
        if text in ("RZ", "URZ"):
            return self.full(0)
        if match := re.fullmatch(r"(U?R)(\d+)(\.64)?", text):
            return self.held(f"{match[1]}{int(match[2]) + index}")[self.here]
        if match := re.fullmatch(r"c\[(\w+)\]\[(.*)\]", text):
            return self.constants[int(match[1], 16)][self.address(match[2]) + index]
        return self.full(self.i.field(32, 32))

    def is_number(self, text):
        return not re.search(r"R[\dZ]|c\[", text)

    def integer(self, text):
        word = self.word(text).astype(I64)
        return word if self.is_number(text) or text[0] not in "-~" else (~word & 0xFFFFFFFF) + (text[0] == "-")

    def signed(self, text):
        word = self.integer(text).astype(U32)
        return (word if self.has("U32") else word.view(I32)).astype(I64)

    def pair(self, text):
        return self.word(text).astype(U64) | self.word(text, 1).astype(U64) << U64(32)

    def real_bits(self, text):
        word = self.word(text)
        if self.is_number(text):
            return word
        return (word & U32(0x7FFFFFFF) if "|" in text else word) ^ U32((text[0] == "-") << 31)

    def real(self, text):
        value = self.real_bits(text).view(F32)
        return (flushed(value) if self.has("FTZ") else value).astype(F64)

    def truth(self, text):
        name = text.lstrip("!")
        return (self.full(1) if name.endswith("PT") else self.held(name)[self.here]).astype(bool) ^ (text[0] == "!")

    def address(self, text):
        """In words."""
        terms = text.rpartition("[")[2].rstrip("]").split("+")
        return sum(int(term, 16) if "0x" in term else self.word(term).astype(I64) for term in terms) // 4 + self.full(0)

    def put(self, name, value):
        value = np.asarray(value)
        if value.dtype == F32:
            value = np.where(np.isnan(value), U32(0x7FFFFFFF), value.view(U32))
        self.held(name)[self.here] = value.astype(U32)

    def put_pair(self, name, value):
        self.put(name, value.view(U64))
        self.put(re.sub(r"\d+", lambda number: str(int(number[0]) + 1), name), value.view(U64) >> U64(32))

    def put_sum(self, name, operands, add):
        """Predicates before the sources take the carry, and those after them give one."""
        sources = [text for text in operands if "P" not in text]
        total = add(*sources) + sum(self.truth(text) for text in operands[operands.index(sources[0]) :] if "P" in text)
        self.put(name, total)
        if "P" in operands[0]:
            self.put(operands[0], total >> 32 > 0)

    def put_test(self, name, result, other):
        self.put(name, next(how for mode, how in COMBINATIONS.items() if self.has(mode))(result, self.truth(other)))

    def jump(self, places, condition="PT"):
        self.places[self.here] = np.where(self.truth(condition), places, self.places[self.here])

    def BRA(self, *operands):
        self.jump(self.i.target, *operands[:-1])

    CALL = BRA

    def RET(self, operand):
        self.jump(self.word(operand.split()[0]) // 16)

    def BRX(self, operand, *_):
        if self.i.target is not None:
            return self.RET(operand)
        register, distance = operand.split()
        return self.jump(self.places[self.here] + (self.word(register).astype(I64) + int(distance, 16)) // 16)

    def EXIT(self):
        self.jump(len(self.code))

    def MOV(self, d, a):
        self.put(d, self.word(a))

    def HFMA2(self, d, a, b, *number):
        assert (a, b) == ("-RZ", "RZ")
        self.MOV(d, "0")

    def LDC(self, d, a):
        self.put_pair(d, self.pair(a)) if self.has("64") else self.MOV(d, a)

    def S2R(self, d, source):
        self.put(d, self.here if source == "SR_TID.X" else 0)

    S2UR = S2R

    def CS2R(self, d, _):
        self.put_pair(d, self.pair("RZ"))

    def LDG(self, d, address):
        self.put(d, self.memory[self.address(address)])

    def STG(self, address, a):
        self.memory[self.address(address)] = self.word(a)

    def LDL(self, d, address):
        self.put(d, self.stack[self.here, self.address(address)])

    def STL(self, address, a):
        self.stack[self.here, self.address(address)] = self.word(a)

    def FFMA(self, d, a, b, c):
        self.put(d, rounded_sum(self.real(a) * self.real(b), self.real(c), self.i.modifiers))

    def FMUL(self, d, a, b):
        self.put(d, rounded_sum(self.real(a) * self.real(b), -0.0, self.i.modifiers))

    def FADD(self, d, a, b):
        self.put(d, rounded_sum(self.real(a), self.real(b), self.i.modifiers))

    def DMUL(self, d, a, b):
        second = self.word(b).astype(U64) << U64(32) if self.is_number(b) else self.pair(b)
        self.put_pair(d, self.pair(a).view(F64) * second.view(F64))

    def FMNMX(self, d, a, b, least):
        a, b = self.real(a), self.real(b)
        self.put(d, np.where(self.truth(least), np.fmin(a, b), np.fmax(a, b)).astype(F32))

    def IMNMX(self, d, a, b, least):
        a, b = self.signed(a), self.signed(b)
        self.put(d, np.where(self.truth(least), np.minimum(a, b), np.maximum(a, b)))

    VIMNMX = IMNMX

    def VIADDMNMX(self, d, a, b, c, least):
        self.put("R999", self.integer(a) + self.integer(b))
        self.IMNMX(d, "R999", c, least)

    def FSEL(self, d, a, b, first):
        self.put(d, np.where(self.truth(first), self.real_bits(a), self.real_bits(b)))

    SEL = FSEL

    def FSETP(self, p, _, a, b, other):
        a, b, test = self.real(a), self.real(b), self.i.modifiers[0]
        is_unordered = np.isnan(a) | np.isnan(b)
        if test in ("NAN", "NUM"):
            return self.put_test(p, is_unordered == (test == "NAN"), other)
        return self.put_test(p, COMPARISONS[test[:2]](a, b) | is_unordered & test.endswith("U"), other)

    def ISETP(self, p, _, a, b, other):
        self.put_test(p, COMPARISONS[self.i.modifiers[0]](self.signed(a), self.signed(b)), other)

    def FCHK(self, p, a, b):
        """Whether a division needs its slow path. The hardware's own limits are unpublished, and these are narrower."""
        a, b = abs(self.real(a)), abs(self.real(b))
        self.put(p, ~functools.reduce(operator.and_, [(x > 2.0**-100) & (x < 2.0**100) for x in (a, b, a / b)]))

    def MUFU(self, d, a):
        exact = APPROXIMATIONS[self.i.modifiers[0]](flushed(self.real(a)))
        self.put(d, flushed(exact.astype(F32)).view(U32) & ~U32(1))

    def whole(self, a):
        return next((how for mode, how in ROUNDINGS.items() if self.has(mode)), np.rint)(self.real(a))

    def FRND(self, d, a):
        self.put(d, self.whole(a).astype(F32))

    def F2I(self, d, a):
        limits = np.iinfo(U32 if self.has("U32") else I32)
        self.put(d, np.clip(np.nan_to_num(self.whole(a)), limits.min, limits.max).astype(I64))

    def I2F(self, d, a):
        value = self.pair(a).view(I64) if self.has("S64") else self.signed(a)
        self.put_pair(d, value.astype(F64)) if self.has("F64") else self.put(d, value.astype(F32))

    I2FP = I2F

    def F2F(self, d, a):
        assert self.i.modifiers == ["F32", "F64"]
        self.put(d, self.pair(a).view(F64).astype(F32))

    def IADD3(self, d, *operands):
        self.put_sum(d, operands, lambda *sources: sum(map(self.integer, sources)))

    VIADD = IADD3

    def IMAD(self, d, *operands):
        if self.has("WIDE"):
            a, b, c = operands
            return self.put_pair(d, (self.signed(a) * self.signed(b)).view(U64) + self.pair(c))
        assert not self.has("HI")
        return self.put_sum(d, operands, lambda a, b, c: self.integer(a) * self.integer(b) + self.integer(c))

    def LEA(self, d, *operands):
        def add(a, b, *rest):
            low = self.integer(a) & 0xFFFFFFFF
            both = self.signed(a) if self.has("SX32") else low | (self.integer(rest[0]) << 32 if self.has("HI") else 0)
            return (both << int(rest[-1], 16) >> 32 * self.has("HI") & 0xFFFFFFFF) + self.integer(b)

        self.put_sum(d, operands, add)

    def SHF(self, d, low, shift, high):
        both = self.word(low).astype(U64) | self.word(high).astype(U64) << U64(32)
        is_wide = self.has("U64") or self.has("S64")
        shift = self.word(shift) % 32 if self.has("W") else np.minimum(self.word(shift), 63 if is_wide else 32)
        if self.has("L"):
            both <<= shift.astype(U64)
        else:
            both = (
                both.view(I64) >> shift.astype(I64) if self.has("S32") or self.has("S64") else both >> shift.astype(U64)
            )
        self.put(d, both.view(U64) >> U64(32 * self.has("HI")))

    def LOP3(self, *operands):
        *predicate, d, a, b, c, table, _ = operands
        result = by_table(int(table, 16), self.word(a), self.word(b), self.word(c))
        self.put(d, result)
        if predicate:
            self.put(*predicate, result != 0)

    def PLOP3(self, p, _, a, b, c, table, __):
        self.put(p, by_table(int(table, 16), self.truth(a), self.truth(b), self.truth(c)))

    def R2P(self, _, a, mask):
        for bit in range(7):
            if int(mask, 16) >> bit & 1:
                self.put(f"P{bit}", self.word(a) >> bit & 1)

    def FLO(self, d, a):
        self.put(d, np.frexp(self.word(a).astype(F64))[1] - 1)

    def PRMT(self, d, a, selector, b):
        source = parts_of(self.word(a), 8, True) + parts_of(self.word(b), 8, True)
        digits = [int(selector, 16) >> 4 * place & 15 for place in range(4)]
        self.put(d, sum((source[digit & 7] >> (digit & 8) & 255) << 8 * place for place, digit in enumerate(digits)))

    def IDP(self, d, a, b, c):
        of_a, of_b = self.i.modifiers[-2:]
        left = parts_of(self.word(a), int(of_a[1:]), of_a[0] == "S")
        right = parts_of(self.word(b), 8, of_b[0] == "S")[2 * self.has("HI") :]
        self.put(d, sum(x * y for x, y in zip(left, right, strict=False)) + self.integer(c))


def interpret(cubin, kernel, architecture, xs, ys):
    """The kernel takes two arrays of floats and fills a third."""
    return Threads(cubin, kernel, architecture, xs, ys).run()
