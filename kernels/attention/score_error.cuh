// How far a half2 score is off, and which weights that spoils.
//
// A score's error grows with the norms of its query and key, and with its own size. It becomes the relative error of a
// weight. But where scores are large, few keys carry a row, so only those need computing again in fp32.
#pragma once

#include "kernels/core/math.cuh"

namespace cmpshim {

/// Of twice the type's typical bound, what the roundings of the weights, their sums and the output leave.
constexpr float score_tolerance(DType type) { return type == DType::f16 ? 2e-3F : 4.5e-3F; }

/// Of a row of Q or K.
struct Moments {
  float squares = 0;
  float fourths = 0;

  CMPSHIM_DEVICE void take(float value) {
    const float square = mul(value, value);
    squares = add(squares, square);
    fourths = add(fourths, mul(square, square));
  }

  /// The norm squared, of a row of `length` that so many neighbouring lanes share; or more, where a few channels hold
  /// much of it. Their products make a score's partial sums, and so its error, larger than the norms alone suggest.
  /// Both measures agree on normal values.
  CMPSHIM_DEVICE float squared_size(int length, int lanes) const {
    const float scaled = mul(warp_sum(fourths, lanes), mul(static_cast<float>(length), 1.0F / 3));
    return larger_or_nan(warp_sum(squares, lanes), scaled < 0x1p-100F ? 0 : mul(scaled, approx_inverse_root(scaled)));
  }
};

/// Squares that underflow are taken as larger than they are.
CMPSHIM_DEVICE float root_of(float square) {
  square = larger_or_nan(square, 0x1p-100F);
  return mul(square, approx_inverse_root(square));
}

inline constexpr int kScoreRunSteps = 16;

/// The expected square of a score's error, in runs of up to so many steps. `spread` is the deviation that scores of
/// such norms have when they are random. Both factors follow from adding the variances of a run's roundings.
CMPSHIM_DEVICE float score_variance(float spread, float size, float inverse_runs) {
  return add(mul(4.1e-7F, mul(spread, spread)), mul(mul(1.5e-7F, inverse_runs), mul(size, size)));
}

/// Beyond it, half2 cannot even tell which keys matter.
inline constexpr float kHopelessVariance = 0x1p-4F;

/// A weight is repaired if it is above this share of its row's largest. Of weights that fall off exponentially, the
/// rest then add less than the tolerance.
CMPSHIM_DEVICE float least_repaired(float variance, float tolerance) {
  return mul(mul(mul(tolerance, tolerance), 1 / 1.4F), approx_reciprocal(variance));
}

/// Keys that are the same share their error, so many small weights can together spoil a row. They do if this is above
/// 0. `doubts` sums each weight times the error that is left in it.
CMPSHIM_DEVICE float excess_doubt(float doubts, float weights, float tolerance) {
  return add(doubts, mul(mul(-1.75F, tolerance), weights));
}

}  // namespace cmpshim
