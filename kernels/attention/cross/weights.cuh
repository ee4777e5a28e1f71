// The softmax of a warp's rows, from half2 scores. K is centred as in pack.cu, but nothing is scaled. Where half2 does
// not do, scores are computed again in fp32.
#pragma once

#include "kernels/attention/cross/products.cuh"
#include "kernels/attention/keeper.cuh"
#include "kernels/attention/mask.cuh"

namespace cmpshim::cross {

/// The spare chunks of K's lines hold its centre as floats, and then each warp's largest moments of a key. Those of the
/// queries' lines hold the warp's list of repairs.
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
    Word largest = 0;
#pragma unroll
    for (const Chunk& key : part.keys) largest = half2_max(along_row(Half2Moments::of(key), half2_join), largest);
    largest = across_rows(largest, half2_max);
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
    Dots sums;
    for_each_cell<4, kOwnKeys>([&](int i, int j) { sums.sums[i][j] = is_real(j) ? 0 : 0xfc00U; });  // -Inf
    int first = 0;
#pragma unroll 1
    do {
      Dots run;
      add_dots<1, Unrolled ? kRun : 1>(run, rows_ + tile_.row, keys_ + tile_.col, first, first + kRun);
      for_each_cell<4, kOwnKeys>([&](int i, int j) { sums.sums[i][j] = half2_join(run.sums[i][j], sums.sums[i][j]); });
    } while (8 * (first += kRun) < call_.dim);
    for_each_cell<4, kOwnKeys>([&](int i, int j) { weights[i][j] = sums.value(i, j); });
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
      const float query = element_of<F16>(rows_[tile_.row + i].octets[tile_.col], e);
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
  static constexpr int kLongestList = Shape::kWarpRows * kPerChunk<F16>;
  /// Of a warp's scores. Beyond so many, computing them all again at once is faster.
  static constexpr int kMostRepairs = 3 * kLongestList;

  CMPSHIM_DEVICE Chunk& key_moments() const { return keys_[kWidest / 4].spare; }
  CMPSHIM_DEVICE bool is_real(int j) const { return tile_.own_key(j) < call_.keys; }

  CMPSHIM_DEVICE F16::Bits& listed(int place) const {
    return reinterpret_cast<F16::Bits*>(&rows_[place >> 3].spare)[place & 7];
  }

  /// The weight of a score that is so far above its row's top. A scale of 0 must leave the padding hidden.
  CMPSHIM_DEVICE float weight_of(float above) const {
    return approx_exp2(mul(above, larger_or_nan(mul(fabsf(call_.scale), kLog2E), 0x1p-126F)));
  }

  CMPSHIM_DEVICE void to_weights() {
    top_ = to_keepers(weights, Larger());
    float tops[4];
    from_keepers(exponent_base(top_), tops);
    for_each_cell<4, kOwnKeys>([&](int i, int j) { weights[i][j] = weight_of(add(weights[i][j], -tops[i])); });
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
    for_each_cell<4, kOwnKeys>([&](int i, int j) { keys[i] |= weights[i][j] > least[i] ? 1U << j : 0; });

    const int lane = thread_index() % 32;
    int count = 0;
#pragma unroll
    for (const Word of_row : keys) count += count_bits(of_row);
    int end = count;  // with those of the lanes before
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const auto before = static_cast<int>(warp_read(end, (lane - distance) & 31));
      end += lane >= distance ? before : 0;
    }
    if (warp_ballot(end > kMostRepairs) != 0) return false;
    // Each time, as many more lanes as the list holds the weights of.
#pragma unroll 1
    while (warp_ballot(end > 0) != 0) {
      const bool fits = end <= kLongestList;
      const auto all = static_cast<int>(warp_read(end, count_bits(warp_ballot(fits)) - 1));
      const Word taken = fits && end > 0 ? ~0U : 0;
      repair({keys[0] & taken, keys[1] & taken, keys[2] & taken, keys[3] & taken}, end - count, all);
      end -= all;
    }
    return true;
  }

  /// The weight above which those of the kept row are repaired. Where the small ones together would spoil the row, far
  /// smaller ones count.
  CMPSHIM_DEVICE float least_doubtful(float variance, float strictness) const {
    const float error = root_of(variance);
    const float usual = mul(least_repaired(variance, kTolerance), strictness);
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
    if (variance <= kTolerance * kTolerance) return kInfinity;
    return is_crowded ? fminf(mul(kTolerance / kMostKeys, approx_reciprocal(error)), usual) : usual;
  }

  /// From the caller's K, and not yet scaled.
  CMPSHIM_DEVICE float exact_score(int row, int key) const {
    constexpr int kOctets = kWidest / 8;
    Chunk of_key[kOctets];
    tile_.load_keys(of_key, call_.k, call_.dim, [&](int n) { return Tile::Place{key, 8 * n}; });
    float sums[2] = {};
#pragma unroll
    for (int n = 0; n < kOctets; ++n) {
      const Chunk query = rows_[row].octets[n];
      const Chunk centre[2] = {keys_[2 * n].spare, keys_[2 * n + 1].spare};
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const float centred = add(element_of<F16>(of_key[n], e), -as_float(centre[e / 4].word[e % 4]));
        sums[e % 2] = SplitPolicy::mul_add(element_of<F16>(query, e), centred, sums[e % 2]);
      }
    }
    return add(sums[0], sums[1]);
  }

  /// The warp lists its `all` doubtful weights, this thread's from `first` on, and each lane computes every 32nd.
  CMPSHIM_DEVICE void repair(const Word (&keys)[4], int first, int all) {
    int own = first;
    warp_barrier();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll 1
      for (Word left = keys[i]; left != 0; left &= left - 1)
        listed(own++) = tile_.own_key(lowest_bit(left)) * Shape::kWarpRows + tile_.row + i;
    }
    warp_barrier();
#pragma unroll 1
    for (int place = thread_index() % 32; warp_ballot(place < all) != 0; place += 32) {
      const int cell = place < all ? listed(place) : 0;
      const int row = cell % Shape::kWarpRows;
      const int keeper = (row >> 2 & 1) | (row & 3) << 1 | (row & 8) << 1;
      const float top = as_float(warp_read(as_word(top_), keeper));
      const float weight = weight_of(add(exact_score(row, cell / Shape::kWarpRows), -top));
      if (place < all) listed(place) = from_float<F16>(weight);
    }
    warp_barrier();
    own = first;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int j = 0; j < kOwnKeys; ++j) {
        if ((keys[i] >> j & 1) != 0) weights[i][j] = to_float<F16>(listed(own++));
      }
    }
    warp_barrier();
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
