// Which instructions of other programs' kernels are worth replacing on a card.
#pragma once

#include "shim/hardware/rates.hpp"

namespace cmpshim {

struct Replacements {
  enum class Dp4a : std::uint8_t { kept, by_dp2a, by_imad };

  bool ffma = false;  ///< by FMUL and FADD
  Dp4a dp4a = Dp4a::kept;

  [[nodiscard]] bool any() const { return ffma || dp4a != Dp4a::kept; }
  bool operator==(const Replacements&) const = default;
};

/// Splitting an FFMA adds a rounding, so `exact` forbids it. No card throttles IMAD.
inline Replacements replacements_for(const FamilySet& throttled, Precision precision) {
  const auto is_slow = [&](Family family) { return throttled[index_of(family)]; };
  return {is_slow(Family::ffma) && !is_slow(Family::fmul_fadd) && precision != Precision::exact,
          !is_slow(Family::dp4a)  ? Replacements::Dp4a::kept
          : is_slow(Family::dp2a) ? Replacements::Dp4a::by_imad
                                  : Replacements::Dp4a::by_dp2a};
}

}  // namespace cmpshim
