// Attention with one tile of queries, and so many keys that half2 shares them out among several blocks.
#pragma once

#include <fmt/format.h>

#include "kernels/candidates.hpp"
#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {

/// The widest values of each tiled kernel.
inline constexpr std::array kHeadWidths{64, 128, 192, 512};

inline const Candidate& half2_attention(const std::vector<Candidate>& kernels, DType type, int width) {
  return *find_candidate(kernels, fmt::format("{}_attention_half2_{}", name_of(type), width));
}

inline AttentionCall lone_tile(Draw& draw, DType type, int width, MaskKind mask) {
  AttentionCall c;
  c.type = c.mask_type = type;
  c.mask_kind = mask;
  c.queries = draw.between(1, 32);
  c.keys = draw.between(600, 800);
  c.dim = draw.among({24, 64, 72});
  c.value_dim = draw.between(width - 60, width);
  return c;
}

}  // namespace cmpshim::test
