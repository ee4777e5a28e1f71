"""A cubin's kernels as NVIDIA's disassembler reads them. Nothing here shares code with the rewriter."""

import re
from dataclasses import dataclass, field

from elftools.elf.elffile import ELFFile

from machine_code import USAGE, output_of

LINE = re.compile(r"\s+/\*([0-9a-f]{4,})\*/\s+(?:@(\S+) )?([\w.]+)(.*?);[^|]*(?:\| *\d* ([^|]*)\|)?")
TABLE = re.compile(r'"BRANCH_TARGETS ([^"]*)"')
LABEL = re.compile(r"`\((.*?)\)")


@dataclass
class Instruction:
    guard: str | None
    name: str
    operands: list[str]
    bits: int
    reads: set[int] = field(default_factory=set)
    writes: set[int] = field(default_factory=set)
    reused: list[int] = field(default_factory=list)  #: indices of operands
    target: int | None = None  #: the index of the instruction that it names
    table: list[int] = field(default_factory=list)  #: of an indirect branch's targets

    def __post_init__(self):
        self.opcode, *self.modifiers = self.name.split(".")
        self.stall, self.wait = self.field(105, 4), self.field(116, 6)
        self.write_barrier, self.read_barrier = self.field(110, 3), self.field(113, 3)

    def field(self, first, count):
        return self.bits >> first & (1 << count) - 1

    def __str__(self):
        return f"{'@' + self.guard if self.guard else ''} {self.name} {', '.join(self.operands)}".strip()


@dataclass
class Cubin:
    kernels: dict[str, list[Instruction]]
    sections: dict[str, bytes]
    registers: dict[str, int]


def instruction_of(match, code):
    address, guard, name, rest, marks = match.groups()
    operands = [operand.strip() for operand in rest.partition("(*")[0].split(",") if operand.strip()]
    return Instruction(
        guard,
        name,
        [operand.replace(".reuse", "") for operand in operands],
        int.from_bytes(code[int(address, 16) :][:16], "little"),
        {register for register, mark in enumerate(marks or "") if mark in "vx"},
        {register for register, mark in enumerate(marks or "") if mark in "^x"},
        [index for index, operand in enumerate(operands) if ".reuse" in operand],
    )


def read_cubin(path, with_registers=False):
    with open(path, "rb") as file:
        sections = {section.name: section.data() for section in ELFFile(file).iter_sections()}
    options = ["--print-life-ranges", "--life-range-mode", "narrow"] if with_registers else ["--no-dataflow"]
    kernels = {}
    for part in output_of("nvdisasm", "--print-code", *options, path).split("\t.section\t.text.")[1:]:
        name = part.partition(",")[0]
        code, labels, tables = [], {}, {}
        for line in part.splitlines():
            if match := LINE.match(line):
                code.append(instruction_of(match, sections[f".text.{name}"]))
                if table := TABLE.search(line):
                    tables[len(code) - 1] = table[1].split(",")
            elif label := re.match(r"(\S+):", line):
                labels[label[1]] = len(code)
        for instruction in code:
            if instruction.operands and (label := LABEL.search(instruction.operands[-1])) and label[1] in labels:
                instruction.target = labels[label[1]]
                instruction.operands[-1] = LABEL.sub("", instruction.operands[-1]).strip()
        for index, table in tables.items():
            code[index].table = [labels[label] for label in table]
        kernels[name] = code
    usage = USAGE.findall(output_of("cuobjdump", "--dump-resource-usage", path))
    return Cubin(kernels, sections, {name: int(count) for name, count, *_ in usage})
