#pragma once

#include <algorithm>
#include <cstdlib>

#include "shim/ops/conv.hpp"

namespace cmpshim {

/// The sums of a filter's gradient mostly cancel. Of so few, all may, and then it has half2's worst error.
inline constexpr int kLeastHalf2Weights = 32;

/// What every convolution kernel assumes: pixels, channels and positions in 32 bits, and a bounded number of launches.
inline bool is_within_limits(const ConvProblem& p) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 30;
  constexpr std::int64_t kMostPhases = 1024;
  for (const ConvAxis& a : p.axis) {
    const std::int64_t reach = std::int64_t{std::max(a.in, a.out)} * a.stride + std::int64_t{a.filter} * a.dilation;
    if (reach + std::abs(a.pad) > kLargest) return false;
  }
  return p.pixels() <= kLargest && p.depth() <= kLargest && phase_count(p) <= kMostPhases;
}

}  // namespace cmpshim
