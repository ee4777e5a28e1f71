// The softmax of a warp's rows, from half2 scores. K is centred as in half2_pack.cu, but nothing is scaled. Where half2
// does not do, scores are computed again in fp32.
#pragma once

#include "kernels/attention/cross/repairs.cuh"
#include "kernels/attention/keeper.cuh"
#include "kernels/attention/mask.cuh"

namespace cmpshim::cross {

/// The spare chunks of K's lines hold its centre as floats, and then each warp's largest moments of a key.
class Softmax {
 public:
  /// `rows` are the warp's own lines.
  CMPSHIM_DEVICE Softmax(const Tile& tile, Line* keys, Line* rows)
      : tile_(tile), call_(tile.call), keys_(keys), rows_(rows) {}

  /// Leaves the part centred, and returns this thread's channels of the centre. A barrier must follow.
  CMPSHIM_DEVICE Chunk stage_keys(KeyPart& part) const {
    const Chunk centre = tile_.centre(part);
    tile_.stage_part(part, keys_);
    if (tile_.warp + tile_.row == 0) {
#pragma unroll
      for (int e = 0; e < 8; ++e) keys_[2 * tile_.col + e / 4].spare.word[e % 4] = as_word(element_of<F16>(centre, e));
    }
    static_assert(KeyPart::kCount == 5);
    const auto of = [&](int n) { return Half2Moments::of(part.keys[n]); };
    Word largest = half2_max(to_keepers({of(0), of(1), of(2), of(3)}), along_row(of(4), half2_join));
    largest = half2_max(largest, half2_across(largest, 2));
    largest = across_rows(half2_max(largest, half2_across(largest, 4)), half2_max);
    if (thread_index() % 32 == 0) key_moments().word[tile_.warp] = largest;
    return centre;
  }

  /// They take in the sign of the scale.
  CMPSHIM_DEVICE void stage_queries(const Rows& queries) {
    Rows turned;
    const Word sign = call_.scale < 0 ? 0x80008000U : 0;
    for_each_cell<4, 4>([&](int i, int w) { turned[i].word[w] = queries[i].word[w] ^ sign; });
    tile_.stage_rows(turned, rows_);
    Word moments[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) moments[i] = Half2Moments::of(queries[i]);
    query_moments_ = to_keepers(moments);
  }

  template <bool Unrolled>
  CMPSHIM_DEVICE void score() {
    constexpr int kRun = 4;  // octets
    const auto add_run = [&](Dots& dots, int first) {
      add_dots<1, Unrolled ? kRun : 1>(dots, rows_ + tile_.row, keys_ + tile_.col, first, first + kRun);
    };
    Dots dots;
    for_each_cell<4, kOwnKeys>([&](int i, int j) { dots.sums[i][j] = is_real(j) ? 0 : 0xfc00U; });  // -Inf
    add_run(dots, 0);
    if (call_.dim > 8 * kRun) {
      Dots run;
      add_run(run, kRun);
      for_each_cell<4, kOwnKeys>([&](int i, int j) { dots.sums[i][j] = half2_join(run.sums[i][j], dots.sums[i][j]); });
    }
    widen(dots, weights);
  }

  /// After `score`. A weight is repaired if it is above `strictness` times the usual share of its row's largest.
  CMPSHIM_DEVICE void soften(float strictness) {
    to_weights();
    if (!sharpen(strictness)) [[unlikely]]
      soften_in_float();
    sum_up();
  }

  /// In place of both.
  CMPSHIM_DEVICE void score_and_soften_in_float() {
    soften_in_float();
    sum_up();
  }

  /// Of the kept row.
  CMPSHIM_DEVICE float log_sum_exp() const {
    float taken[4] = {};
    for_each_cell<4, 8>([&](int i, int e) {
      const float query = element_of<F16>(rows_[tile_.row + i].row_octet(tile_.col), e);
      taken[i] = SplitPolicy::mul_add(query, as_float(keys_[2 * tile_.col + e / 4].spare.word[e % 4]), taken[i]);
    });
    const float with_centre = to_keepers(taken, Plus());
    return log_sum(mul(add(top_, is_centred_ ? with_centre : 0), fabsf(call_.scale)), sum_);
  }

  /// The same without the centre's part, or NaN if the scores have no centre.
  CMPSHIM_DEVICE float centred_log_sum_exp() const {
    return is_centred_ ? log_sum(mul(top_, fabsf(call_.scale)), sum_) : as_float(~0U);
  }

  /// By which to multiply each row's weights, for a sum of `wanted`.
  CMPSHIM_DEVICE void normalisers(float wanted, float (&scales)[4]) const {
    from_keepers(mul(normaliser(sum_), wanted), scales);
  }

  Cells weights;  ///< against their row's largest

 private:
  static constexpr float kTolerance = score_tolerance(DType::f16);

  CMPSHIM_DEVICE Chunk& key_moments() const { return keys_[kWidest / 4].spare; }
  CMPSHIM_DEVICE bool is_real(int j) const { return tile_.own_key(j) < call_.keys; }

  CMPSHIM_DEVICE void to_weights() {
    top_ = to_keepers(weights, Larger());
    float tops[4];
    from_keepers(exponent_base(top_), tops);
    for_each_cell<4, kOwnKeys>([&](int i, int j) { weights[i][j] = weight_of(call_, add(weights[i][j], -tops[i])); });
  }

  CMPSHIM_DEVICE void sum_up() { sum_ = to_keepers(weights, Plus()); }

  /// With no centre, which would give the scores of an infinite query both signs.
  CMPSHIM_DEVICE void soften_in_float() {
    is_centred_ = false;
    dots_in_float(tile_, rows_, call_.k, call_.dim, weights);
    const float factor = call_.scale == 0 ? 0 : 1;  // so that an infinite product then gives NaN
    for_each_cell<4, kOwnKeys>(
        [&](int i, int j) { weights[i][j] = is_real(j) ? mul(weights[i][j], factor) : -kInfinity; });
    to_weights();
  }

  /// Of the kept row's scores.
  CMPSHIM_DEVICE float score_variance() const {
    const Chunk of_warps = key_moments();
    const Word of_keys =
        half2_max(half2_max(of_warps.word[0], of_warps.word[1]), half2_max(of_warps.word[2], of_warps.word[3]));
    const float size = root_of(
        mul(Half2Moments::squared_size(query_moments_, call_.dim), Half2Moments::squared_size(of_keys, call_.dim)));
    // Below these no sum overflows, and the scale does not bring out what underflows.
    if (!(size < 6e4F && fabsf(call_.scale) <= 64)) return kInfinity;
    return tile_.plan.score_error.variance(size, 0, mul(top_, call_.scale));
  }

  /// Computes again the weights that half2 has spoiled. Returns false, on all of the warp, if all of them must be.
  CMPSHIM_DEVICE bool sharpen(float strictness) {
    const float variance = score_variance();
    if (warp_ballot(!(variance <= kTolerance * kTolerance)) == 0) return true;
    if (warp_ballot(!(variance < kHopelessVariance)) != 0) return false;

    Word keys[4] = {};
    float least[4];
    from_keepers(least_doubtful(variance, strictness), least);
    for_each_cell<kOwnKeys, 4>(
        [&](int j, int i) { keys[i] = keys[i] << 1 | as_word(add(least[i], -weights[i][kOwnKeys - 1 - j])) >> 31; });

    return Repairs(tile_, keys_, rows_, top_, weights).make(keys);
  }

  /// The weight above which those of the kept row are repaired. Where the small ones together would spoil the row, far
  /// smaller ones count.
  CMPSHIM_DEVICE float least_doubtful(float variance, float strictness) const {
    const float usual = variance <= kTolerance * kTolerance ? 2 : mul(least_repaired(variance, kTolerance), strictness);
    const float error = root_of(variance);
    if (warp_ballot(excess_doubt(error, 1, kTolerance) > 0) == 0) return usual;

    float least[4];
    from_keepers(usual, least);
    float small[4] = {};
    float all[4] = {};
    for_each_cell<4, kOwnKeys>([&](int i, int j) {
      if (weights[i][j] <= least[i]) small[i] = add(small[i], weights[i][j]);
      all[i] = add(all[i], weights[i][j]);
    });
    const float doubts = mul(to_keepers(small, Plus()), error);
    const bool is_crowded = excess_doubt(doubts, to_keepers(all, Plus()), kTolerance) > 0;
    return is_crowded ? fminf(mul(kTolerance / kMostKeys, approx_reciprocal(error)), usual) : usual;
  }

  const Tile& tile_;
  const AttentionCall& call_;
  Line* keys_;
  Line* rows_;
  bool is_centred_ = true;

  // Of the kept row
  Word query_moments_ = 0;
  float top_ = 0;  ///< not yet scaled
  float sum_ = 0;
};

}  // namespace cmpshim::cross
