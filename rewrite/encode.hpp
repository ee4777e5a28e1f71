// The instructions that replace others. Each is unguarded, waits for nothing, and stalls for one cycle.
#pragma once

#include "rewrite/instruction.hpp"

namespace cmpshim::rewrite {

inline Instruction blank(Opcode opcode) {
  Instruction i;
  return i.set(kOpcode, static_cast<std::uint64_t>(opcode))
      .set(kGuard, kAlways)
      .set(kStall, 1)
      .set(kKeepsWarp, 1)
      .set(kBarriers, kNoBarriers);
}

inline Instruction nop() { return blank(Opcode::nop).set(kForm, 4); }

/// `wide` is the second operand. FADD counts it as the third.
inline Instruction with_two_sources(Opcode opcode, Register destination, Operand a, Operand wide) {
  constexpr std::uint64_t kAsSecond[] = {1, 4, 5, 6}, kAsThird[] = {1, 2, 3, 7};
  Instruction i = blank(opcode);
  i.set(kForm, (opcode == Opcode::fadd ? kAsThird : kAsSecond)[static_cast<int>(wide.kind)])
      .set(kDestination, destination)
      .set(kA, a.bits)
      .set(kSignOfA, (a.absolute ? 2 : 0) + (a.negated ? 1 : 0))
      .set(kWide, wide.bits)
      .set(kUsesUniform, wide.kind == Operand::Kind::uniform ? 1 : 0);
  return wide.kind == Operand::Kind::number ? i : i.set({62, 2}, (wide.negated ? 2 : 0) + (wide.absolute ? 1 : 0));
}

inline Instruction mov(Register destination, Operand source) {
  constexpr Field kBytesToMove{72, 4};
  return with_two_sources(Opcode::mov, destination, Operand::of(0), source).set(kBytesToMove, 0xf);
}

/// The product of an FFMA, rounded as it rounds.
inline Instruction fmul_of(const Instruction& ffma, Register product) {
  constexpr Field kScale{84, 3};
  constexpr std::uint64_t kTimesOne = 4;
  return with_two_sources(Opcode::fmul, product, ffma.a(), ffma.b())
      .set(kScale, kTimesOne)
      .set(kRounding, ffma[kRounding])
      .set(kFlushes, ffma[kFlushes]);
}

inline Instruction fadd_of(const Instruction& ffma, Register product) {
  return with_two_sources(Opcode::fadd, ffma.destination(), Operand::of(product), ffma.c())
      .set(kSaturates, ffma[kSaturates])
      .set(kRounding, ffma[kRounding])
      .set(kFlushes, ffma[kFlushes]);
}

/// Each digit of `selector` picks a byte of `source`, or with 4 a zero, or with 8 added that byte's sign.
inline Instruction prmt(Register destination, Register source, std::uint32_t selector) {
  return with_two_sources(Opcode::prmt, destination, Operand::of(source), {Operand::Kind::number, selector})
      .set(kC, kZero);
}

inline constexpr int kIsASigned = 73, kIsBSigned = 74;  // of IDP

/// The low or the high two bytes of a DP4A's first operand, as 16 bits each.
inline Instruction widened_pair(const Instruction& dp4a, bool high, Register destination) {
  constexpr std::uint32_t kSelectors[2][2] = {{0x4140, 0x4342}, {0x9180, 0xb3a2}};
  return prmt(destination, dp4a[kA], kSelectors[dp4a.bit(kIsASigned) ? 1 : 0][high ? 1 : 0]);
}

/// Two halves of `a` by the low or the high two bytes of a DP4A's second operand.
inline Instruction dp2a_of(const Instruction& dp4a, bool high, Register destination, Register a, Register sum) {
  return with_two_sources(Opcode::idp, destination, Operand::of(a), dp4a.b())
      .set(kC, sum)
      .set({kIsASigned, 2}, dp4a[{kIsASigned, 2}])
      .set({76, 2}, high ? 3 : 1);
}

inline Instruction imad(Register destination, Register a, Register b, Register sum) {
  constexpr Field kCarryOut{81, 3};
  constexpr std::uint64_t kNever = 0xf;
  return with_two_sources(Opcode::imad, destination, Operand::of(a), Operand::of(b))
      .set(kC, sum)
      .set({kIsASigned, 1}, 1)
      .set(kCarryOut, kAlways)
      .set(kCondition, kNever);
}

}  // namespace cmpshim::rewrite
