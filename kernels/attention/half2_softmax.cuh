// Turns a tile's half2 scores into weights, in place, and almost all in fp16.
//
// Weights are taken against the top score of their own tile, so that fp16 loses only those that are 2^-25 of it.
#pragma once

#include "kernels/attention/keeper.cuh"
#include "kernels/attention/mask.cuh"
#include "kernels/attention/stages.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

/// How a keeper's scores lie in shared memory: a score is (stored + offset) * factor * ln 2.
struct ScoreScale {
  float factor;  ///< a power of two that fp16 holds
  float offset;

  CMPSHIM_DEVICE float unit() const { return mul(factor, 1 / kLog2E); }
};

/// What the softmax tells a keeper of its row.
struct TileScores {
  float top;  ///< -Inf if all are hidden
  float sum;  ///< of the weights
  /// Of the stored scores that matter, in the scores' own unit. Only under a mask can they be other than the top's.
  float lowest, highest;
};

class TileSoftmax {
  using Shape = Half2Shape;
  using Stages = AttentionStages<Half2Policy, Shape>;
  static constexpr int kPairs = Shape::kThreadKeys / 2;
  static constexpr float kWindow = 4;           ///< below the top, in which a masked score is taken to matter
  static constexpr Word kHidden = 0xfc00fc00U;  // -Inf

 public:
  CMPSHIM_DEVICE TileSoftmax(const AttentionCall& call, const QueryTile& at, const Stages& stages, int first_key)
      : call_(call), at_(at), stages_(stages), first_key_(first_key) {}

  /// Afterwards all of the warp can read the weights.
  CMPSHIM_DEVICE TileScores run(ScoreScale scale) const {
    const bool has_mask = call_.mask_kind > MaskKind::causal;
    TileScores tile{};
    if (has_mask) [[unlikely]] {
      tile = add_mask(scale);
      scale.factor = 1;
    }
    Chunk pairs[kPairs];
#pragma unroll
    for (int n = 0; n < kPairs; ++n) pairs[n] = stages_.own_weights(2 * n);
    const int end = first_key_ + Shape::kKeys;
    if (end > call_.keys || (call_.mask_kind == MaskKind::causal && end > at_.first_query + 1)) [[unlikely]]
      hide(pairs);

    const float top = has_mask ? 0 : top_of(pairs);
    if (!has_mask) {
      tile.top = mul(add(top, scale.offset), scale.unit());
      tile.lowest = tile.highest = mul(exponent_base(top), scale.unit());
    }
    Word lines[4];  // a slope and an intercept
    from_keepers(half2_from(scale.factor, mul(-exponent_base(top), scale.factor)), lines);
    for_each_cell<kPairs, 4>([&](int n, int i) {
      Word& pair = pairs[n].word[i];
      pair = half2_exp2(half2_mul_add(pair, half2_both_low(lines[i]), half2_both_high(lines[i])));
    });
#pragma unroll
    for (int n = 0; n < kPairs; ++n) stages_.own_weights(2 * n) = pairs[n];

    // Reading them back is cheaper, since the assembler would join each pair's halves again.
    warp_barrier();
#pragma unroll
    for (int n = 0; n < kPairs; ++n) pairs[n] = stages_.own_weights(2 * n);
    float sums[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = half2_total(fold<kPairs>(pairs, i, half2_join));
    tile.sum = to_keepers(sums, Plus());
    return tile;
  }

 private:
  /// A row's words, as a tree.
  template <int Count, class Combine>
  static CMPSHIM_DEVICE Word fold(const Chunk* pairs, int row, Combine combine) {
    if constexpr (Count == 1) {
      return pairs->word[row];
    } else {
      return combine(fold<Count / 2>(pairs, row, combine), fold<Count / 2>(pairs + Count / 2, row, combine));
    }
  }

  /// Of the kept row. Two rows travel in one word.
  static CMPSHIM_DEVICE float top_of(const Chunk (&pairs)[kPairs]) {
    Word tops[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Word first = fold<kPairs>(pairs, 2 * i, half2_max);
      const Word second = fold<kPairs>(pairs, 2 * i + 1, half2_max);
      tops[i] = half2_tops(first, second);
    }
    const bool is_upper = kept_row() >= 2;
    Word top = half2_max(is_upper ? tops[1] : tops[0], half2_across(is_upper ? tops[0] : tops[1], 4));
    top = half2_max(top, half2_across(top, 2));
    top = half2_max(top, half2_across(top, 8));
    return half2_low(top >> (kept_row() % 2 * 16));
  }

  /// The keys past the end, and those that causality hides.
  CMPSHIM_DEVICE void hide(Chunk (&pairs)[kPairs]) const {
    const int thread = opaque(thread_index());
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int query = at_.first_query + Shape::row(thread) + i;
      const int end = call_.mask_kind == MaskKind::causal ? smaller(call_.keys, query + 1) : call_.keys;
      const int seen = end - first_key_ - Shape::key(Shape::lane_col(thread), 0);
#pragma unroll
      for (int n = 0; n < kPairs; ++n) {
        Word& pair = pairs[n].word[i];
        if (seen <= Shape::key(0, 2 * n + 1)) pair = low_halves(pair, kHidden);
        if (seen <= Shape::key(0, 2 * n)) pair = kHidden;
      }
    }
  }

  /// A term may be far beyond fp16, so this works in fp32. It leaves each score less its row's top, in units of ln 2.
  /// Rows and keys past the end read the mask's last.
  CMPSHIM_DEVICE TileScores add_mask(const ScoreScale& scale) const {
    const QueryTile at = at_.afresh();
    const int thread = opaque(thread_index());
    const auto key_of = [&](int j) { return first_key_ + Shape::key(Shape::lane_col(thread), j); };
    TileScores tile{};
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
      const int query = smaller(at.first_query + Shape::row(thread) + i, call_.queries - 1);
      const std::int64_t row = call_.mask.offset(at.batch, at.head, query);
      float scores[Shape::kThreadKeys];
      const auto read = [&]<class Bits>(const Bits* mask, auto term) {
#pragma unroll
        for (int j = 0; j < Shape::kThreadKeys; ++j)
          scores[j] =
              term(load_readonly(mask + row + smaller(key_of(j), call_.keys - 1) * static_cast<int>(call_.mask.col)));
      };
      if (call_.mask_kind == MaskKind::boolean) {
        read(static_cast<const std::uint8_t*>(call_.mask.data), [](auto seen) { return seen != 0 ? 0 : -kInfinity; });
      } else {
        with_type(call_.mask_type, [&]<class T>(T) {
          read(static_cast<const typename T::Bits*>(call_.mask.data), [](auto bits) { return to_float<T>(bits); });
        });
      }

      const float unit = from_keeper(scale.unit(), i);
      const float offset = from_keeper(mul(scale.offset, scale.unit()), i);
      float stored[Shape::kThreadKeys];
      float top = -kInfinity;
#pragma unroll
      for (int j = 0; j < Shape::kThreadKeys; ++j) {
        const Word pair = stages_.own_weights(j / 2 * 2).word[i];
        stored[j] = mul(j % 2 == 0 ? half2_low(pair) : half2_high(pair), unit);
        scores[j] = key_of(j) < call_.keys ? masked(add(stored[j], offset), scores[j]) : -kInfinity;
        top = fmaxf(top, scores[j]);
      }
      top = Shape::along_row(top, Larger());
      float highest = -kInfinity;
      float lowest = kInfinity;
#pragma unroll
      for (int j = 0; j < Shape::kThreadKeys; ++j) {
        if (!(add(scores[j], -top) > -kWindow)) continue;
        highest = fmaxf(highest, stored[j]);
        lowest = fminf(lowest, stored[j]);
      }
      highest = exponent_base(Shape::along_row(highest, Larger()));
      lowest = -exponent_base(Shape::along_row(-lowest, Larger()));
      if (i == kept_row()) tile = {top, 0, lowest, highest};
      const auto below_top = [&](float score) { return mul(add(score, -exponent_base(top)), kLog2E); };
#pragma unroll
      for (int j = 0; j < Shape::kThreadKeys; j += 2)
        stages_.own_weights(j).word[i] = half2_from(below_top(scores[j]), below_top(scores[j + 1]));
    }
    return tile;
  }

  const AttentionCall& call_;
  const QueryTile& at_;
  const Stages& stages_;
  int first_key_;
};

}  // namespace cmpshim
