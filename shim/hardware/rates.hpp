// How fast a card issues each family of instructions, and the time that this predicts for a piece of work.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <initializer_list>
#include <string>

#include "shim/types.hpp"

namespace cmpshim {

/// One operation of a family is one thread's instruction, except where noted.
enum class Family : std::uint8_t {
  ffma,
  fmul_fadd,  ///< either of the two
  hfma2,      ///< with an operand selector, so never HFMA2.MMA
  hfma2_mma,  ///< as the compiler issues it when free to: half of it as HFMA2.MMA on sm_80 and sm_90
  widen,      ///< HADD2.F32: one fp16 to fp32
  narrow,     ///< F2F or F2FP: two fp32 to a pair of fp16
  tensor,     ///< one fp16 multiply-add of HMMA
  dp4a,       ///< IDP.4A: four products of bytes
  dp2a,       ///< IDP.2A: two products of 16 bits by 8
  imma,       ///< one int8 multiply-add of IMMA
};

template <>
inline constexpr auto kNames<Family> =
    names("ffma", "fmul_fadd", "hfma2", "hfma2_mma", "widen", "narrow", "tensor", "dp4a", "dp2a", "imma");

struct PerFamily {
  std::array<double, kCount<Family>> values{};
  double& operator[](Family family) { return values[index_of(family)]; }
  double operator[](Family family) const { return values[index_of(family)]; }
};

using FamilySet = std::bitset<kCount<Family>>;

constexpr FamilySet families(std::initializer_list<Family> list) {
  unsigned long long bits = 0;
  for (const Family family : list) bits |= 1ULL << index_of(family);
  return bits;
}

inline constexpr FamilySet kIntegerFamilies = families({Family::dp4a, Family::dp2a, Family::imma});

/// A card's SMs, as far as they decide how many blocks run at once.
struct Sms {
  int count = 1;
  int shared_bytes = 64 << 10;  ///< of each

  /// The blocks that one holds at once, of which its registers hold `most`. On Turing, shared memory often holds fewer.
  [[nodiscard]] int resident(int block_bytes, int most) const {
    return std::clamp(shared_bytes / block_bytes, 1, most);
  }

  /// The same for all of them.
  [[nodiscard]] std::int64_t wave(int block_bytes, int most) const {
    return std::int64_t{count} * resident(block_bytes, most);
  }
};

struct Rates {
  PerFamily per_sm;  ///< operations a second on one SM
  FamilySet throttled;
  double bytes_per_second = 0;
  int sms = 0;
  int compute_capability = 0;  ///< 75 for 7.5

  [[nodiscard]] Sms multiprocessors() const {
    const bool is_for_servers = compute_capability % 10 == 0 && compute_capability < 120;
    return {sms, (compute_capability < 80 ? 64 : is_for_servers ? 164 : 100) << 10};
  }

  /// For our operations, which use none of the integer families.
  [[nodiscard]] bool is_healthy() const { return (throttled & ~kIntegerFamilies).none(); }
};

/// What a kernel does for one call.
struct Work {
  PerFamily operations;
  double bytes = 0;
  double efficiency = 1;   ///< the share of the card's arithmetic that it can keep busy
  double latency = 3e-6;   ///< seconds that its launches take, however fast the card
  double bytes_apart = 0;  ///< that other launches move, such as packing, and that no arithmetic hides
};

/// Of one family of instructions.
inline Work work_on(Family family, double operations, double bytes, double efficiency = 1) {
  Work work{{}, bytes, efficiency};
  work.operations[family] = operations;
  return work;
}

double predicted_seconds(const Work& work, const Rates& rates);

/// The families whose measured operations per clock on one SM are far below those of any healthy card.
FamilySet throttled_families(const PerFamily& per_clock);

/// "healthy", or the throttled families joined by '+'. It names tables, so it leaves out the integer families.
std::string describe_throttle(const FamilySet& throttled);

}  // namespace cmpshim
