// How attention's backward pass shares out its work, and what it keeps in scratch.
//
// A unit is a head of K and V. Its rows are the queries of all the heads that share it, in tiles of 64: the first tile
// of each head, then the second of each, and so on. A piece is some units, or some rows and keys of one, and takes
// three launches:
//
//   pack.cu         copies Q, K, V and dOUT into padded tiles
//   scores.cuh      computes P and dS, a tile to a block, and stores them
//   gradients.cuh   multiplies those by the copies
//
// Every output has one block that sums it, in a fixed order. Where a unit takes several pieces, sums wait in fp32.
//
// In half2 all of these matrices are fp16. Each tile has a power-of-two scale of its own, from its largest value, and
// so has each row of dOUT. No fp16 sum reaches beyond a tile, so none can overflow, and the size of a gradient does not
// matter. A unit that does not fit is marked, and the fp32 kernels compute it afterwards.
#pragma once

#include "kernels/attention/backward/tiles.cuh"
#include "kernels/attention/layout.cuh"
#include "kernels/attention/mask.cuh"
#include "kernels/core/vectors.cuh"
#include "shim/ops/attention_backward.hpp"

namespace cmpshim::backward {

/// A tile's copies stay below 2 to the first, and its P and dS below 2 to the second. 64 products then fit fp16.
inline constexpr int kCopyExponent = 4;
inline constexpr int kScoreExponent = 5;

/// What a row's weights sum to in fixed point, where the order of the terms does not matter.
inline constexpr float kWholeWeight = 0x1p28F;

template <class Policy>
using Stored = std::conditional_t<kIsHalf2<Policy>, F16, F32>;

/// What the scores of one row share. In fp32 nothing is centred or scaled.
struct alignas(16) RowTerms {
  float log_sum;      ///< +Inf if its weights do not count
  float excess;       ///< log2 of the sum of the weights that `log_sum` gives
  float shift;        ///< what centring K has taken off its scores
  float delta;        ///< of the scaled row of dOUT, times the output less V's centre
  float whole_delta;  ///< the same, times the output itself
  float unscale;      ///< of its row of dOUT
  float share;        ///< that over the largest in its tile
  float size;         ///< of its scaled query, as a Fit has it
};

/// Of a tile of rows: Q and dOUT. Of a tile of keys: K and V.
struct alignas(16) TileFits {
  Fit first, second;
};

enum Gradient : std::uint8_t { kOfKeys, kOfValues, kOfQueries, kGradients };

/// Consecutive tiles.
struct TileRange {
  int first;
  Divisor count;
  bool is_last;
};

/// A tile of rows, in the call.
struct RowTile {
  int batch, kv_head, head, first_query;
};

struct Piece {
  AttentionBackwardCall call;
  Divisor kv_heads, group;
  int first_unit, units;
  TileRange rows, keys;
  Divisor chunks, value_chunks;  ///< the tiles across a copy of Q or K, and of dOUT or V

  /// For each tile of rows: those of Q and of dOUT, and in half2 of Q again, with each row times its share. For each
  /// tile of keys: those of K and of V.
  Chunk *row_copies, *key_copies;
  int row_tiles_across, key_tiles_across;
  Chunk *weights, *d_scores;
  RowTerms* terms;
  Word* weight_sums;  ///< in half2, for each row, over all the keys so far
  TileFits *row_fits, *key_fits;
  float* run_scales;  ///< for each tile of scores and each Gradient: what its fp16 sums are multiplied by

  /// Each thread's own sums. Those of dK and dV are for all of the unit's keys.
  Chunk *query_sums, *key_sums, *value_sums;

  /// For each unit of the call, whether half2 gave up. Where there are these, the fp32 kernels compute only such units.
  Word* redone;
  ScoreError score_error;
  float tolerance;

  /// All of the block must call it.
  template <class Policy>
  CMPSHIM_DEVICE bool skips(int unit) const {
    if constexpr (kIsHalf2<Policy>) return barrier_any(redone[first_unit + unit] != 0);
    return redone != nullptr && redone[first_unit + unit] == 0;
  }

  CMPSHIM_DEVICE void give_up(int unit) const { redone[first_unit + unit] = 1; }

  /// `tile` counts from the piece's first.
  CMPSHIM_DEVICE RowTile row_tile(int unit, int tile) const {
    int batch = first_unit + unit;
    const int kv_head = kv_heads.take(batch);
    tile += rows.first;
    const int member = group.take(tile);
    return {batch, kv_head, kv_head * call.group + member, tile * kSide};
  }

  /// How many the call has, from one of the piece's tiles on.
  CMPSHIM_DEVICE int keys_from(int tile) const { return call.keys - (keys.first + tile) * kSide; }

  CMPSHIM_DEVICE int row_index(int unit, int tile) const { return unit * rows.count.value + tile; }
  CMPSHIM_DEVICE int key_index(int unit, int tile) const { return unit * keys.count.value + tile; }

  /// Of a tile in `weights` and `d_scores`.
  CMPSHIM_DEVICE std::int64_t score_index(int unit, int row_tile, int key_tile) const {
    return std::int64_t{row_index(unit, row_tile)} * keys.count.value + key_tile;
  }

  CMPSHIM_DEVICE float* run_scales_of(int unit, int row_tile, int key_tile) const {
    return run_scales + score_index(unit, row_tile, key_tile) * kGradients;
  }

  template <class Policy>
  CMPSHIM_DEVICE Chunk* row_copy(int unit, int tile, int across) const {
    return row_copies + (std::int64_t{row_index(unit, tile)} * row_tiles_across + across) * kTileChunks<Policy>;
  }

  template <class Policy>
  CMPSHIM_DEVICE Chunk* key_copy(int unit, int tile, int across) const {
    return key_copies + (std::int64_t{key_index(unit, tile)} * key_tiles_across + across) * kTileChunks<Policy>;
  }
};

/// The power of two that brings `largest` below 2^exponent.
CMPSHIM_DEVICE int fitting_exponent(float largest, int exponent) {
  return clamped(exponent - 1 - exponent_of(largest), -120, 120);
}

/// Of two of the caller's rows, summed in the order of the fp32 main loop.
CMPSHIM_DEVICE float exact_product(DType type, const HeadTensor& a, std::int64_t row_a, const HeadTensor& b,
                                   std::int64_t row_b, int length) {
  float sum = 0;
  with_type(type, [&]<class T>(T) {
    const auto* x = static_cast<const typename T::Bits*>(a.data) + row_a;
    const auto* y = static_cast<const typename T::Bits*>(b.data) + row_b;
    int first = 0;
    if (a.col == 1 && b.col == 1 && is_aligned(x, 0, sizeof(Chunk)) && is_aligned(y, 0, sizeof(Chunk))) {
#pragma unroll 2
      for (; first + kPerChunk<T> <= length; first += kPerChunk<T>) {
        const Chunk of_x = load_readonly(reinterpret_cast<const Chunk*>(x + first));
        const Chunk of_y = load_readonly(reinterpret_cast<const Chunk*>(y + first));
#pragma unroll
        for (int e = 0; e < kPerChunk<T>; ++e)
          sum = SplitPolicy::mul_add(element_of<T>(of_x, e), element_of<T>(of_y, e), sum);
      }
    }
#pragma unroll 1
    for (; first < length; ++first)
      sum = SplitPolicy::mul_add(to_float<T>(x[first * a.col]), to_float<T>(y[first * b.col]), sum);
  });
  return sum;
}

/// With its mask's term.
CMPSHIM_DEVICE float exact_score(const AttentionCall& c, const RowTile& at, int query, int key) {
  const float product = exact_product(c.type, c.q, c.q.offset(at.batch, at.head, query), c.k,
                                      c.k.offset(at.batch, at.kv_head, key), c.dim);
  return masked(mul(product, c.scale), mask_term(c, at.batch, at.head, query, key));
}

/// log2 of a score's weight. A score that has been rounded in another way than in the forward pass gets no more than 1.
CMPSHIM_DEVICE float log_weight(float score, float log_sum, float excess) {
  const float below = add(score, -log_sum);
  return add(mul(below > 0 ? 0 : below, kLog2E), -excess);
}

/// Fills a piece's copies, terms and fits. It is in pack.cu.
template <class Policy>
int queue_copies(const Piece& piece);

}  // namespace cmpshim::backward
