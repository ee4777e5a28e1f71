// What is to become of each FFMA of a kernel.
#pragma once

#include <cstdint>
#include <vector>

namespace cmpshim::rewrite {

/// An FFMA's second factor may be a number. That can be cut into pieces of so few significant bits that their products
/// are exact. Each piece takes an FMUL and an FADD, the largest first.
using PieceBits = std::uint8_t;

inline constexpr PieceBits kKept = 0, kWhole = 24;

/// Such pieces are exact with any factor. Only four are cut, and the small rest stays whole.
inline constexpr PieceBits kPowersOfTwo = 1;
inline constexpr int kMostPowersOfTwo = 4;

/// By place. Empty unless FFMAs are replaced.
using Splits = std::vector<PieceBits>;

}  // namespace cmpshim::rewrite
