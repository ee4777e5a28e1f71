#pragma once

#include "kernels/core/math.cuh"
#include "shim/ops/attention.hpp"

namespace cmpshim {

/// What the mask adds to one score: -Inf hides it.
CMPSHIM_DEVICE float mask_term(const AttentionCall& c, int batch, int head, int query, int key) {
  if (c.mask_kind == MaskKind::none) return 0;
  if (c.mask_kind == MaskKind::causal) return key <= query ? 0 : -kInfinity;
  const std::int64_t at = c.mask.offset(batch, head, query) + key * c.mask.col;
  if (c.mask_kind == MaskKind::additive) return load_element(c.mask.data, c.mask_type, at);
  return static_cast<const std::uint8_t*>(c.mask.data)[at] != 0 ? 0 : -kInfinity;
}

/// For unrolled loops. Calls `f` with the same as a function of the query, the key and the offset in the mask.
template <class F>
CMPSHIM_DEVICE void with_mask_terms(const AttentionCall& c, F f) {
  if (c.mask_kind == MaskKind::additive) {
    with_type(c.mask_type, [&]<class T>(T) {
      f([&](int, int, std::int64_t place) {
        return to_float<T>(load_readonly(static_cast<const typename T::Bits*>(c.mask.data) + place));
      });
    });
  } else if (c.mask_kind == MaskKind::boolean) {
    f([&](int, int, std::int64_t place) {
      return load_readonly(static_cast<const std::uint8_t*>(c.mask.data) + place) != 0 ? 0 : -kInfinity;
    });
  } else {
    f([&](int query, int key, std::int64_t) {
      return c.mask_kind == MaskKind::causal && key > query ? -kInfinity : 0;
    });
  }
}

/// A hidden score stays hidden even if it is not finite.
CMPSHIM_DEVICE float masked(float score, float term) { return term == -kInfinity ? term : add(score, term); }

/// By which to multiply a row whose weights have this sum.
CMPSHIM_DEVICE float normaliser(float sum) { return sum == 0 ? 0 : approx_reciprocal(sum); }

/// Of a row whose weights, taken against the score `top`, have this sum.
CMPSHIM_DEVICE float log_sum(float top, float sum) { return add(top, mul(approx_log2(sum), 1 / kLog2E)); }

/// Whether one log-sum-exp holds more weight than another, by over that share. fp32 holds a large one coarsely.
CMPSHIM_DEVICE bool outweighs(float first, float second, float share) {
  return add(first, -second) > add(share, mul(fabsf(second), 0x1p-18F));
}

}  // namespace cmpshim
