// Keeps the error of half2 scores out of the weights.
//
// A score's error grows with the norms of its query and key, and with its own size. It becomes the relative error of a
// weight. But where scores are large, few keys carry a row, so only those are computed again, in fp32 from the caller's
// tensors. A block gives up, and leaves its tile to the float kernel, if that would be the slower way.
#pragma once

#include "kernels/attention/mask.cuh"
#include "kernels/attention/stages.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

/// The expected square of a score's error, in runs of up to 16 steps. `spread` is the deviation that scores of such
/// norms have when they are random. Both factors follow from adding the variances of a run's roundings.
CMPSHIM_DEVICE float score_variance(float spread, float size, float inverse_runs) {
  return add(mul(4.1e-7F, mul(spread, spread)), mul(mul(1.5e-7F, inverse_runs), mul(size, size)));
}

/// Beyond it, half2 cannot even tell which keys matter.
inline constexpr float kHopelessVariance = 0x1p-6F;

/// The rounds of repair that a warp may spend. One costs about a 24th of what fp32 would add to a tile of 64 by 64.
inline constexpr int kRepairsAtFirst = 64;
inline constexpr int kRepairsPerTile = 24;

/// Where a block's rows lie in the call.
struct QueryTile {
  int unit, batch, kv_head, head, first_query;

  /// For a cold path, whose addresses should not be worked out ahead of the loop and held in registers.
  CMPSHIM_DEVICE QueryTile afresh() const {
    return {opaque(unit), opaque(batch), opaque(kv_head), opaque(head), opaque(first_query)};
  }
};

/// The score of a query and a centred key. The threads of a row share the work, and all of the warp must call it.
template <class Shape>
CMPSHIM_DEVICE float exact_score(const AttentionPiece& piece, const QueryTile& at, int thread, int query, int key,
                                 bool wanted) {
  const AttentionCall& call = piece.call;
  const float* centre = piece.centres + std::int64_t{at.unit} * piece.dim_stages * 2 * Shape::kSteps;
  float sum = 0;
  with_type(call.type, [&]<class T>(T) {
#pragma unroll 1
    for (int first = 8 * Shape::lane_col(thread); wanted && first < call.dim; first += Shape::kCols) {
      Octet<T> q;
      Octet<T> k;
      Octet<F32> offset;
      q.load(call.q.data, call.q.offset(at.batch, at.head, query) + first * call.q.col, call.dim - first, call.q.col);
      k.load(call.k.data, call.k.offset(at.batch, at.kv_head, key) + first * call.k.col, call.dim - first, call.k.col);
      offset.chunks[0] = load_readonly(reinterpret_cast<const Chunk*>(centre + first));
      offset.chunks[1] = load_readonly(reinterpret_cast<const Chunk*>(centre + first) + 1);
#pragma unroll
      for (int i = 0; i < 8; ++i) sum = SplitPolicy::mul_add(q[i], add(k[i], -offset[i]), sum);
    }
  });
  return mul(Shape::along_row(sum, Plus()), call.scale);
}

/// One tile's weights, as the softmax leaves them for each of a thread's rows.
struct TileWeights {
  float top[4];      ///< the score whose weight is 1 in this tile
  float share[4];    ///< what that weight is against the row's largest so far
  float urgency[4];  ///< a weight is repaired if it is above the inverse of this
  float error[4];    ///< what a weight of 1 adds to the row's doubt if it is not
};

/// Replaces the weights that matter, and mends their sums. Returns false if the block must give up.
template <class Shape, class Stages>
CMPSHIM_DEVICE bool repair_weights(const AttentionPiece& piece, const QueryTile& at, int first_key,
                                   const Stages& stages, const TileWeights& tile, RunningSoftmax& running,
                                   int& rounds_left) {
  const int thread = opaque(thread_index());
  const int lane = thread & 31;
  float left[4] = {};
  Word cells = 0;  // bit 8 * i + j
#pragma unroll
  for (int j = 0; j < 8; j += 2) {
    const Chunk pairs = stages.own_weights(j);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float both[2] = {half2_low(pairs.word[i]), half2_high(pairs.word[i])};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const bool urgent = mul(both[half], tile.urgency[i]) > 1;
        cells |= urgent ? 1U << (8 * i + j + half) : 0;
        left[i] = urgent ? left[i] : add(left[i], both[half]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) running.doubts[i] = add(running.doubts[i], mul(left[i], tile.error[i]));

  bool sound = true;
  for (Word waiting = warp_ballot(cells != 0); waiting != 0; waiting = warp_ballot(cells != 0)) {
    if (--rounds_left < 0) return false;
    waiting &= Shape::row_mates(lane);
    const int owner = waiting != 0 ? lowest_bit(waiting) : lane;
    const int cell = static_cast<int>(warp_read(lowest_bit(cells), owner)) & 31;
    const int query = at.first_query + Shape::row(thread) + cell / 8;
    const int key = Shape::key(Shape::lane_col(owner), cell % 8);
    const float score = exact_score<Shape>(piece, at, thread, query, first_key + key, waiting != 0);
    if (waiting == 0 || lane != owner) continue;

    cells &= cells - 1;
    float top = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) top = i == cell / 8 ? tile.top[i] : top;
    const float weight =
        approx_exp(add(add(score, mask_term(piece.call, at.batch, at.head, query, first_key + key)), -top));
    sound = sound && weight < 1.5F;
    Word& pair = stages.weights(key / 2).word[cell / 8];
    const float change = add(weight, -(key % 2 == 0 ? half2_low(pair) : half2_high(pair)));
    pair = key % 2 == 0 ? half2_from(weight, half2_high(pair)) : half2_from(half2_low(pair), weight);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      running.sums[i] = add(running.sums[i], i == cell / 8 ? mul(change, tile.share[i]) : 0.0F);
  }
  return sound;
}

}  // namespace cmpshim
