// One instruction of sm_75 to sm_90, as its 128 bits.
//
//   0    9     12     16    24   32        64   72         105    109    110        116    122
//   | op | form | guard | dest | a | b ...   | c | modifiers | stall | yield | barriers | wait | reuse |
//
// The form says whether the wide field at bit 32 holds a register, a number, a constant or a uniform register, and
// whether that is the second operand or the third. The other one is then the register at bit 64.
#pragma once

#include <bitset>
#include <cstdint>

namespace cmpshim::rewrite {

using Register = std::uint8_t;
using RegisterSet = std::bitset<256>;

/// RZ: it reads as zero, and forgets what is written.
inline constexpr Register kZero = 255;
inline constexpr std::uint64_t kAlways = 7;  ///< the predicate PT

inline constexpr std::uint32_t kSignBit = 0x80000000;

struct Field {
  int first, bits;
};

inline constexpr Field kOpcode{0, 9}, kForm{9, 3}, kGuard{12, 4}, kDestination{16, 8};
inline constexpr Field kA{24, 8}, kB{32, 8}, kWide{32, 32}, kC{64, 8};
inline constexpr Field kCondition{87, 4}, kUsesUniform{91, 1};
inline constexpr Field kStall{105, 4}, kKeepsWarp{109, 1}, kBarriers{110, 6}, kWait{116, 6}, kReuse{122, 4};
inline constexpr std::uint64_t kNoBarriers = 0x3f;

/// Of floating-point arithmetic.
inline constexpr Field kSignOfA{72, 2}, kSignOfC{74, 2}, kZeroTimesAny{76, 1}, kSaturates{77, 1}, kRounding{78, 2},
    kFlushes{80, 1};

/// Those that the passes name. The decoder knows many more.
enum class Opcode : std::uint16_t {
  mov = 0x002,
  sel = 0x007,
  fsel = 0x008,
  fmnmx = 0x009,
  fsetp = 0x00b,
  lop3 = 0x012,
  prmt = 0x016,
  fmul = 0x020,
  fadd = 0x021,
  ffma = 0x023,
  imad = 0x024,
  idp = 0x026,
  hadd2 = 0x030,
  hfma2 = 0x031,
  hmul2 = 0x032,
  hfma2_mma = 0x035,
  umov = 0x082,
  uldc = 0x0b9,
  uldc_indexed = 0x0bb,
  mufu = 0x108,
  nop = 0x118,
  call_absolute = 0x143,
  call = 0x144,
  bssy = 0x145,
  bra = 0x147,
  warpsync = 0x148,
  brx = 0x149,
  exit = 0x14d,
  lepc = 0x14e,
  ret = 0x150,
  brx_uniform = 0x158,
  trap = 0x15c,
  ldc = 0x182,
  ldl = 0x183,
  shfl = 0x189,
  membar = 0x192,
};

/// A source of an arithmetic instruction.
struct Operand {
  enum class Kind : std::uint8_t { reg, number, constant, uniform };

  Kind kind = Kind::reg;
  std::uint32_t bits = kZero;  ///< the register, the number, or the constant's bank and address
  bool negated = false;
  bool absolute = false;

  static Operand of(Register reg) { return {Kind::reg, reg}; }
  [[nodiscard]] bool is_register() const { return kind == Kind::reg && bits != kZero; }
};

struct Instruction {
  __extension__ using Bits = unsigned __int128;

  std::uint64_t low = 0, high = 0;

  [[nodiscard]] std::uint64_t operator[](Field field) const {
    return static_cast<std::uint64_t>((Bits{high} << 64 | low) >> field.first) & ((std::uint64_t{1} << field.bits) - 1);
  }

  Instruction& set(Field field, std::uint64_t value) {
    const Bits change = Bits{((*this)[field] ^ value) & ((std::uint64_t{1} << field.bits) - 1)} << field.first;
    low ^= static_cast<std::uint64_t>(change);
    high ^= static_cast<std::uint64_t>(change >> 64);
    return *this;
  }

  [[nodiscard]] bool bit(int index) const { return (*this)[{index, 1}] != 0; }
  [[nodiscard]] Opcode opcode() const { return static_cast<Opcode>(low & 0x1ff); }
  [[nodiscard]] bool is_guarded() const { return (*this)[kGuard] != kAlways; }
  [[nodiscard]] Register destination() const { return (*this)[kDestination]; }
  [[nodiscard]] bool is_dp4a() const { return opcode() == Opcode::idp && !bit(76); }

  [[nodiscard]] Operand a() const { return {Operand::Kind::reg, static_cast<Register>((*this)[kA]), bit(72), bit(73)}; }
  [[nodiscard]] Operand b() const { return is_wide_field_third() ? narrow() : wide(); }
  [[nodiscard]] Operand c() const { return is_wide_field_third() ? wide() : narrow(); }

  /// The operand in the wide field, which is the second of an instruction that has two.
  [[nodiscard, gnu::always_inline]] Operand wide() const {
    using enum Operand::Kind;
    static constexpr Operand::Kind kKinds[] = {reg, reg, number, constant, number, constant, uniform, uniform};
    static constexpr std::uint32_t kMasks[] = {0xff, ~0U, 0x7ffffff, 0x3f};
    const Operand::Kind kind = kKinds[(*this)[kForm]];
    const auto bits = static_cast<std::uint32_t>((*this)[kWide]) & kMasks[static_cast<int>(kind)];
    return {kind, bits, kind != number && bit(63), kind != number && bit(62)};
  }

 private:
  [[nodiscard]] bool is_wide_field_third() const { return (0b10001100 >> (*this)[kForm] & 1) != 0; }
  [[nodiscard]] Operand narrow() const {
    return {Operand::Kind::reg, static_cast<Register>((*this)[kC]), bit(75), bit(74)};
  }
};

inline constexpr std::uint32_t kInstructionSize = sizeof(Instruction);

}  // namespace cmpshim::rewrite
