#include "rewrite/decode.hpp"

#include <fmt/format.h>

namespace cmpshim::rewrite {
namespace {

Run run_of(std::uint64_t first, int count) {
  return first == kZero ? Run{} : Run{static_cast<Register>(first), static_cast<std::uint8_t>(count)};
}

Run run_of(const Operand& operand, int count) { return operand.is_register() ? run_of(operand.bits, count) : Run{}; }

/// The number of registers of the destination and of each source.
Access arithmetic(const Instruction& i, int d, int a, int b, int c) {
  return {run_of(i[kDestination], d), {run_of(i.a(), a), run_of(i.b(), b), run_of(i.c(), c)}};
}

/// The same for the fields themselves, where the form means something else.
Access by_fields(const Instruction& i, int d, int a, int b, int c) {
  return {run_of(i[kDestination], d), {run_of(i[kA], a), run_of(i[kB], b), run_of(i[kC], c)}};
}

Access two_sources(const Instruction& i, int d, int each) {
  return {run_of(i[kDestination], d), {run_of(i.a(), each), run_of(i.wide(), each)}};
}

Access prompt(Access access) {
  access.is_prompt = true;
  return access;
}

Access conditional(Access access, bool is_so = true) {
  access.always_writes = !is_so;
  return access;
}

Access to_uniform(Access access) {
  access.writes_uniform = true;
  return access;
}

/// Registers of a load's or a store's data.
int data_size(const Instruction& i) {
  const std::uint64_t size = i[{73, 3}];
  return size < 5 ? 1 : size == 5 ? 2 : 4;
}

/// The same of an atomic operation on integers, or before sm_90 on any type.
int atomic_size(const Instruction& i) {
  constexpr int kSizes[] = {1, 1, 2, 1, 1, 2, 2, 4};
  return kSizes[i[{73, 3}]];
}

int converted_size(const Instruction& i, int first_bit) { return i[{first_bit, 2}] == 3 ? 2 : 1; }

Access hmma(const Instruction& i) {
  require(!i.bit(73), Skip::instruction, "a sparse HMMA");
  const int sums = i.bit(76) ? 4 : 2;
  const int depth = i.bit(75) || i.bit(83) ? 2 : 1;
  return conditional(by_fields(i, sums, 2 * depth, depth, sums));
}

Access imma(const Instruction& i) {
  require(!i.bit(72), Skip::instruction, "a sparse IMMA");
  return conditional(i.bit(86) ? by_fields(i, 4, 4, 2, 4) : by_fields(i, 2, 1, 1, 2));
}

/// Any global address counts as a pair of registers.
Access access_of(const Instruction& i, int architecture) {
  const bool wide_is_register = i[kForm] == 1;
  // clang-format off
  switch (i[kOpcode]) {
    case 0x002: /* MOV */ case 0x013: /* IABS */ case 0x045: /* I2FP */ case 0x038: /* I2I */
      return conditional(prompt(arithmetic(i, 1, 0, 1, 0)), i.opcode() == Opcode::mov && i[{72, 4}] != 0xf);
    case 0x003: /* P2R */ case 0x007: /* SEL */ case 0x008: /* FSEL */ case 0x009: /* FMNMX */ case 0x00a: /* FSET */
    case 0x017: /* IMNMX */ case 0x01a: /* SGXT */ case 0x01b: /* BMSK */ case 0x020: /* FMUL */ case 0x021: /* FADD */
    case 0x048: /* VIMNMX */
      return prompt(two_sources(i, 1, 1));
    case 0x004: /* R2P */ case 0x00b: /* FSETP */ case 0x00c: /* ISETP */
      return prompt(two_sources(i, 0, 1));
    case 0x00f: /* VIMNMX3 */ case 0x010: /* IADD3 */ case 0x011: /* LEA */ case 0x012: /* LOP3 */
    case 0x014: /* VABSDIFF */ case 0x015: /* VABSDIFF4 */ case 0x016: /* PRMT */ case 0x019: /* SHF */
    case 0x023: /* FFMA */ case 0x024: /* IMAD */ case 0x026: /* IDP */ case 0x039: /* I2IP */ case 0x03e: /* F2FP */
    case 0x043: /* F2IP */ case 0x046: /* VIADDMNMX */
      return prompt(arithmetic(i, 1, 1, 1, 1));
    case 0x025: /* IMAD.WIDE */ return prompt(arithmetic(i, 2, 1, 1, 2));
    case 0x027: /* IMAD.HI */ return prompt(arithmetic(i, 1, 1, 1, 2));
    case 0x005: /* CS2R */ return by_fields(i, i.bit(80) ? 2 : 1, 0, 0, 0);
    case 0x006: /* VOTE */ case 0x119: /* S2R */ case 0x11c: /* B2R */ case 0x155: /* BMOV from a barrier */
      return by_fields(i, 1, 0, 0, 0);
    case 0x14e: /* LEPC */ return by_fields(i, 2, 0, 0, 0);

    case 0x028: /* DMUL */ return two_sources(i, 2, 2);
    case 0x029: /* DADD */ return arithmetic(i, 2, 2, 0, 2);
    case 0x02a: /* DSETP */ return two_sources(i, 0, 2);
    case 0x02b: /* DFMA */ return arithmetic(i, 2, 2, 2, 2);
    case 0x030: /* HADD2 */ case 0x032: /* HMUL2 */ case 0x033: /* HSET2 */ case 0x040: /* HMNMX2 */
      return conditional(two_sources(i, 1, 1), architecture <= 75 && i.bit(79));  // it may merge one half
    case 0x031: /* HFMA2 */ case 0x035: /* HFMA2.MMA */
      return conditional(arithmetic(i, 1, 1, 1, 1), architecture <= 75 && i.bit(79));
    case 0x034: /* HSETP2 */ case 0x102: /* FCHK */ return two_sources(i, 0, 1);
    case 0x036: /* VIADD, and before that HMMA.884 */
      return architecture >= 90 ? prompt(two_sources(i, 1, 1)) : conditional(by_fields(i, 2, 2, 2, 2));
    case 0x037: return imma(i);
    case 0x03c: return hmma(i);

    case 0x100: /* FLO */ case 0x101: /* BREV */ case 0x104: /* F2F */ case 0x105: /* F2I */ case 0x106: /* I2F */
    case 0x107: /* FRND */ case 0x108: /* MUFU */ case 0x109: /* POPC */
      return arithmetic(i, 1, 0, 1, 0);
    case 0x110: case 0x111: case 0x112: case 0x113: /* the same conversions, to or from 64 bits */
      return arithmetic(i, converted_size(i, 75), 0, converted_size(i, 84), 0);

    case 0x180: /* LD */ case 0x181: /* LDG */
      return conditional(by_fields(i, data_size(i), 2, 0, 0), i[{64, 4}] != 0);  // a second predicate
    case 0x160: case 0x161: /* TEX */ case 0x166: case 0x167: /* TLD. Their second destination counts as read. */
      return conditional(by_fields(i, 2, 4, 4, 2));
    case 0x182: /* LDC */ case 0x183: /* LDL */ case 0x184: /* LDS */ return by_fields(i, data_size(i), 1, 0, 0);
    case 0x03b: /* LDSM */ return by_fields(i, 1 << i[{72, 2}], 1, 0, 0);
    case 0x03a: /* MOVM */ return by_fields(i, 1, 1, 0, 0);
    case 0x044: /* STSM */ return by_fields(i, 0, 1, 1 << i[{72, 2}], 0);
    case 0x185: /* ST */
      return i.bit(91) ? by_fields(i, 0, 2, data_size(i), 0) : by_fields(i, 0, 2, 0, data_size(i));
    case 0x186: /* STG */ return by_fields(i, 0, 2, data_size(i), 0);
    case 0x187: /* STL */ case 0x188: /* STS */ return by_fields(i, 0, 1, data_size(i), 0);
    case 0x1ae: /* LDGSTS */ return {{}, {run_of(i[kDestination], 1), run_of(i[kA], 2)}};
    case 0x189: /* SHFL */ return by_fields(i, 1, 1, i[kForm] <= 2 ? 1 : 0, i[kForm] == 1 || i[kForm] == 4 ? 1 : 0);
    case 0x18a: /* ATOM */ case 0x1a8: /* ATOMG */ return by_fields(i, atomic_size(i), 2, atomic_size(i), 0);
    case 0x18b: case 0x1a9: /* their CAS */ return by_fields(i, atomic_size(i), 2, atomic_size(i), atomic_size(i));
    case 0x18c: /* ATOMS */ return by_fields(i, atomic_size(i), 1, wide_is_register || i[kForm] == 4 ? atomic_size(i) : 0, 0);
    case 0x18d: /* ATOMS.CAS */ return conditional(by_fields(i, atomic_size(i), 1, atomic_size(i), atomic_size(i)));
    case 0x1a2: case 0x1a3: /* ATOM and ATOMG on floats */ return conditional(by_fields(i, 4, 2, 4, 0));
    case 0x18e: /* RED */ return by_fields(i, 0, 2, atomic_size(i), 0);
    case 0x1a6: /* REDG on floats */ return by_fields(i, 0, 2, 4, 0);
    case 0x1a1: /* MATCH */ case 0x1aa: /* QSPC */ return by_fields(i, 1, 2, 0, 0);
    case 0x18f: /* CCTL */ case 0x149: /* BRX */ case 0x150: /* RET */ return by_fields(i, 0, 2, 0, 0);
    case 0x143: /* CALL.ABS */ return by_fields(i, 0, wide_is_register ? 2 : 0, 0, 0);
    case 0x11d: /* BAR */ case 0x156: /* BMOV to a barrier */ case 0x15d: /* NANOSLEEP */
      return by_fields(i, 0, 0, i[kForm] <= 2 || (i[kOpcode] == 0x11d && i[kForm] == 4) ? 1 : 0, 0);
    case 0x148: /* WARPSYNC */
      return !wide_is_register ? Access{} : architecture >= 90 ? by_fields(i, 0, 1, 0, 0) : by_fields(i, 0, 0, 1, 0);

    case 0x0ca: case 0x1c2: /* R2UR */ case 0x1c4: /* REDUX */ return to_uniform(by_fields(i, 0, 1, 0, 0));
    case 0x082: /* UMOV */ case 0x083: /* UP2UR */ case 0x086: /* VOTEU */ case 0x087: /* USEL */
    case 0x090: case 0x097: /* UIADD3 */ case 0x091: /* ULEA */ case 0x092: /* ULOP3 */ case 0x096: /* UPRMT */
    case 0x099: /* USHF */ case 0x09a: /* USGXT */ case 0x09b: /* UBMSK */ case 0x0a4: case 0x0a5: /* UIMAD */
    case 0x0b9: case 0x0bb: /* ULDC */ case 0x0bd: /* UFLO */ case 0x0be: /* UBREV */ case 0x0bf: /* UPOPC */
    case 0x1c3: /* S2UR */
      return to_uniform({});
    case 0x01c: /* PLOP3 */ case 0x08c: /* UISETP */ case 0x09c: /* UPLOP3 */ case 0x02d: /* PREEXIT */
    case 0x02e: /* ACQBULK */ case 0x118: /* NOP */ case 0x11a: /* DEPBAR */ case 0x11b: /* ENDCOLLECTIVE */
    case 0x141: /* BSYNC */ case 0x142: /* BREAK */ case 0x144: /* CALL.REL */ case 0x145: /* BSSY */
    case 0x146: /* YIELD */ case 0x147: /* BRA */ case 0x14d: /* EXIT */ case 0x15c: /* BPT */
    case 0x158: /* BRXU */
    case 0x192: /* MEMBAR */ case 0x1ab: /* ERRBAR */ case 0x1af: /* LDGDEPBAR */ case 0x1c6: /* FENCE */
      return {};
    default:
      throw NotUnderstood(Skip::instruction, fmt::format("an instruction of opcode {:#x}", i[kOpcode]));
  }
  // clang-format on
}

}  // namespace

[[gnu::flatten]] Access decode(const Instruction& instruction, int architecture) {
  Access access = access_of(instruction, architecture);
  access.always_writes = access.always_writes && !instruction.is_guarded();
  access.is_prompt = access.is_prompt && instruction[kBarriers] == kNoBarriers;
  return access;
}

}  // namespace cmpshim::rewrite
