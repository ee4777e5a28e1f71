"""Compares a rewritten cubin with its original, both as NVIDIA's disassembler reads them.

A kernel is cut at each branch target and around each instruction that is not arithmetic. Old and new must have the same
pieces. Each piece must leave the same values in every register that is read later, and nothing may be used sooner than
the hardware allows.
"""

import itertools
import re
import struct
from collections import defaultdict

from .listing import read_cubin
from .symbolic import differing_registers, is_arithmetic

NO_BARRIER = 7
LONGEST_LATENCY = 15
ON_ALU = ("PRMT", "MOV")
#: All but the stall, the flags for reuse, and the fields in which a branch or a MOV has an address.
FIXED_BITS = ~(0xF << 105 | 0xF << 122)
ADDRESS_BITS = 0xFF << 16 | (1 << 50) - 1 << 32


class Code:
    def __init__(self, code):
        # What pads the end is never reached.
        self.code = code[: max(at for at, i in enumerate(code) if i.name != "NOP") + 1]
        for i in self.code:
            if i.opcode == "CALL" and i.target is not None:  # the disassembler gives it all that the callee uses
                i.reads, i.writes = set(), set()
        others = [at for at, i in enumerate(self.code) if not is_arithmetic(i)]
        targets = [target for i in self.code for target in (i.target, *i.table) if target is not None]
        self.cuts = sorted({0, *others, *(at + 1 for at in others), *targets})
        self.piece_at = {at: piece for piece, at in enumerate(self.cuts)}
        self.pieces = [self.code[start:end] for start, end in itertools.pairwise(self.cuts)]
        #: Each piece that follows a call, with the piece that is called.
        self.returns = {
            self.piece_at[at + 1]: self.piece_at[i.target]
            for at, i in enumerate(self.code)
            if i.opcode == "CALL" and i.target
        }

    def successors(self, piece):
        last = self.pieces[piece][-1]
        leaves = last.opcode in ("BRA", "BRX", "BRXU", "EXIT", "RET") and not last.guard and len(last.operands) < 2
        leaves = leaves or (last.opcode == "CALL" and last.target is not None and not last.guard)
        targets = last.table or ([] if last.target is None or last.opcode in ("BSSY", "RET", "LEPC") else [last.target])
        found = [self.piece_at[at] for at in targets]
        if last.opcode == "RET":
            entry = max(called for called in self.returns.values() if called <= piece)
            found += [after for after, called in self.returns.items() if called == entry]
        return [other for other in found + ([] if leaves else [piece + 1]) if other < len(self.pieces)]

    def flow(self, step, backwards=False):
        """What reaches each piece, once `step(piece, what reaches it)` changes nothing more."""
        edges, reaching = defaultdict(list), [frozenset()] * len(self.pieces)
        for piece in range(len(self.pieces)):
            for other in self.successors(piece):
                edges[other if backwards else piece].append(piece if backwards else other)
        pending = list(range(len(self.pieces)))[:: 1 if backwards else -1]
        while pending:
            piece = pending.pop()
            leaving = step(piece, reaching[piece])
            for other in edges[piece]:
                if not leaving <= reaching[other]:
                    reaching[other] |= leaving
                    pending.append(other)
        return reaching

    def live_after(self):
        def step(piece, live):
            for i in reversed(self.pieces[piece]):
                live = (live if i.guard else live - i.writes) | i.reads
            return live

        return self.flow(step, backwards=True)

    def unawaited(self):
        """The pieces and registers where arithmetic touches what a slow instruction may still be working on."""
        found = set()

        def step(piece, pending):
            for i in self.pieces[piece]:
                waits = i.wait | (1 << int(i.operands[0][2]) if i.opcode == "DEPBAR" else 0)
                pending = {use for use in pending if not use[1] & waits}
                touched = {use for use in pending if use[0] in i.writes or (use[2] and use[0] in i.reads)}
                found.update((piece, register) for register, *_ in touched if is_arithmetic(i))
                pending -= touched
                written, read = (
                    0 if barrier == NO_BARRIER else 1 << barrier for barrier in (i.write_barrier, i.read_barrier)
                )
                pending |= {(register, written, True) for register in i.writes if written}
                pending |= {(register, written | read, False) for register in i.reads if read}
            return frozenset(pending)

        self.flow(step)
        return found

    def distances(self):
        """Cycles from a write to its first read. `pairs` has those between arithmetic, less what the pipes need."""
        time, writers, pairs, others = 0, {}, {}, {}
        for piece, code in enumerate(self.pieces):
            for i in code:
                for name in i.reads | ({i.guard.lstrip("!")} if i.guard else set()):
                    since, source, writer = writers.get(name, (-LONGEST_LATENCY, None, i))
                    if time - since >= LONGEST_LATENCY or writer.write_barrier != NO_BARRIER:
                        continue
                    if is_arithmetic(i) and is_arithmetic(writer):
                        needed = 4 if (i.opcode in ON_ALU) == (writer.opcode in ON_ALU) else 5
                        pairs[piece, name] = min(pairs.get((piece, name), 0), time - since - needed)
                    else:
                        others.setdefault(
                            (source, piece, name), time - since - (i.opcode == "PRMT" and writer.opcode == "IMAD")
                        )
                predicates = [text for text in i.operands[:3] if re.fullmatch(r"P\d", text)]
                writers |= dict.fromkeys([*i.writes, *predicates], (time, piece, i))
                time += max(i.stall, 1)
            if piece + 1 not in self.successors(piece):
                writers = {}
        return pairs, others

    def stale_operands(self):
        """The pieces and registers where a copy is kept at hand, and the register is overwritten before it is used."""
        found, kept = set(), set()
        for piece, code in enumerate(self.pieces):
            for i in code:
                kept = (kept - i.reads) | {int(re.search(r"\d+", i.operands[index])[0]) for index in i.reused}
                found |= {(piece, register) for register in kept & i.writes}
                kept -= i.writes
        return found


def faults_of_other(old, new, piece):
    """Of an instruction that must have stayed as it was."""
    (before,), after = old.pieces[piece], new.pieces[piece][0]
    places = [
        [code.piece_at[at] for at in (i.target, *i.table) if at is not None]
        for code, i in ((old, before), (new, after))
    ]
    if places[0] != places[1]:
        yield f"{before} leads elsewhere"
    if after.stall < before.stall:
        yield f"{before} stalls less"
    changed = (before.bits ^ after.bits) & FIXED_BITS
    if before.name == "MOV" and before.operands[1].startswith("0x"):
        offset = int(before.operands[1], 16)
        returned_to = old.piece_at.get(offset / 16)
        is_address = returned_to in old.returns and (changed or 0 < returned_to - piece < 4)
        if int(after.operands[1], 16) != (16 * new.cuts[returned_to] if is_address else offset):
            yield f"{before} has become {after}"
    elif not places[0] and changed:
        yield f"{before} has become {after}"
    if changed & ~ADDRESS_BITS:
        yield f"{before} has other modifiers"


def faults_of_kernel(old, new):
    if [is_arithmetic(piece[0]) for piece in old.pieces] != [is_arithmetic(piece[0]) for piece in new.pieces]:
        yield "it has other pieces"
        return
    for piece, live in enumerate(old.live_after()):
        if not is_arithmetic(old.pieces[piece][0]):
            yield from faults_of_other(old, new, piece)
        elif list(map(str, old.pieces[piece])) != list(map(str, new.pieces[piece])):
            for register in differing_registers(old.pieces[piece], new.pieces[piece]) & live:
                yield f"R{register} has another value before {16 * new.cuts[piece + 1]:#x}"
    (old_pairs, old_others), (new_pairs, new_others) = old.distances(), new.distances()
    early = {place for place, margin in new_pairs.items() if margin < old_pairs.get(place, 0)}
    early |= {key[1:] for key, cycles in new_others.items() if cycles < old_others.get(key, LONGEST_LATENCY)}
    for fault, places in (
        ("is read too early", early),
        ("has not been waited for", new.unawaited() - old.unawaited()),
        ("is kept at hand and overwritten", new.stale_operands() - old.stale_operands()),
    ):
        for piece, register in places:
            yield f"R{register} {fault} after {16 * new.cuts[piece]:#x}"


def attributes(section):
    at = 0
    while at < len(section):
        form, kind, size = struct.unpack_from("BBH", section, at)
        size = size if form == 4 else 0
        yield kind, struct.unpack_from(f"{size // 4}I", section, at + 4)
        at += 4 + size


def faults_of_attributes(name, cubins, codes):
    """Any word that has changed is the offset of the same piece, and every exit is still listed."""
    exits = 0x1C
    old, new = codes
    for (kind, before), (_, after) in zip(
        *(attributes(cubin.sections[f".nv.info.{name}"]) for cubin in cubins), strict=True
    ):
        for first, second in zip(before, after, strict=True):
            if (kind == exits or first != second) and old.piece_at.get(first / 16) != new.piece_at.get(second / 16):
                yield f"the attribute {kind:#x} has {second:#x} for {first:#x}"
    highest = max(register for i in new.code for register in i.writes)
    if highest > max(register for i in old.code for register in i.writes) and highest + 3 > cubins[1].registers[name]:
        yield f"R{highest} is beyond its registers"


def compare(old, new):
    """The faults, and the number of kernels that have changed."""
    faults, changed = [], 0
    for name, code in old.kernels.items():
        if [i.bits for i in code] == [i.bits for i in new.kernels[name]]:
            continue
        codes = Code(code), Code(new.kernels[name])
        found = list(faults_of_kernel(*codes)) or list(faults_of_attributes(name, (old, new), codes))
        faults += [f"{name}: {fault}" for fault in found]
        changed += 1
    return faults, changed


def compare_files(old, new):
    return compare(read_cubin(old, with_registers=True), read_cubin(new, with_registers=True))
