// How far a half2 score is off, and which weights that spoils.
//
// A score's error grows with the norms of its query and key, and with its own size. It becomes the relative error of a
// weight. But where scores are large, few keys carry a row, so only those need computing again in fp32.
#pragma once

#include "kernels/core/math.cuh"
#include "kernels/core/pairs.cuh"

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

/// The same moments, of values over 16, as the two halves of a word. Those of a row's parts add up. A value above 256
/// makes them infinite, and no row seems much shorter than 1.
struct Half2Moments {
  static CMPSHIM_DEVICE Word of(const Chunk& values) {
    Word squares = 0;
    Word fourths = 0;
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const Word square = half2_mul(half2_mul(values.word[w], half2_power_of_two(-8)), values.word[w]);
      squares = w == 0 ? square : half2_join(square, squares);
      fourths = half2_mul_add(square, square, fourths);
    }
    return half2_totals(squares, fourths);
  }

  static CMPSHIM_DEVICE float squared_size(Word moments, int length) {
    const auto count = static_cast<float>(length);
    const float fourths = add(half2_high(moments), mul(count, 0x1p-25F));  // with what may have underflowed
    return mul(larger_or_nan(half2_low(moments), root_of(mul(fourths, mul(count, 1.0F / 3)))), 256.0F);
  }
};

/// A score is summed in runs of up to 16 steps, each in two lanes. So many runs are joined before their lanes are.
inline constexpr int kRunsAtOnce = 4;

/// The expected square of a score's error, from the sum of the variances of its roundings.
struct ScoreError {
  float of_norms;  ///< of the part of each partial sum that is random
  float of_runs;   ///< of the part that grows evenly along a run
  float of_end;    ///< the same, and along the joins

  /// The runs are joined in fp32, but for the two lanes of each.
  static ScoreError in_float(int dim, int runs, float scale) {
    const float of_end = 1.5e-7F / static_cast<float>(runs);
    return {4.1e-7F * scale * scale / static_cast<float>(dim), of_end, of_end};
  }

  /// Of up to 64 channels, whose runs and lanes are all joined in fp16.
  static ScoreError of_two_runs(int dim, float scale) {
    ScoreError error = in_float(dim, dim > 32 ? 2 : 1, scale);
    if (dim > 32) error.of_end += 5.4e-8F;
    error.of_norms *= dim > 32 ? 1.15F : 1;
    return error;
  }

  /// All joins are in fp16. Q and K have been rounded once, and their norms give scores in units of ln 2.
  static ScoreError in_half2(int dim, int runs) {
    constexpr double kOfRounding = 4.3e-8;  // over the square of its result
    const double of_runs = 2.92 / runs;
    double random = 8.5 + 2;
    double of_joins = 0;
    const auto count_join = [&](double share, int lanes) {
      random += share;
      of_joins += share * share / lanes;
    };
    for (int run = 1; run <= runs; ++run) {
      const double in_group = (run - 1) % kRunsAtOnce + 1;
      if (in_group > 1) count_join(in_group / runs, 2);
      if (in_group < kRunsAtOnce && run < runs) continue;
      count_join(in_group / runs, 1);
      if (run > kRunsAtOnce) count_join(1.0 * run / runs, 1);
    }
    return {static_cast<float>(kOfRounding * random / (kLog2E * kLog2E * static_cast<float>(dim))),
            static_cast<float>(kOfRounding * of_runs), static_cast<float>(kOfRounding * (of_runs + of_joins))};
  }

  /// `norms` is the product of the query's and the key's. Together the runs go from `-start` to `end`.
  CMPSHIM_DEVICE float variance(float norms, float start, float end) const {
    return add(add(mul(mul(of_norms, norms), norms), mul(mul(of_runs, start), add(start, -end))),
               mul(mul(of_end, end), end));
  }
};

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
