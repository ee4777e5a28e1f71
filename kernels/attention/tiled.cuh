// Attention over packed operands, with an online softmax.
//
// Weights are taken against the top score of their own tile, so that fp16 loses only those that are 2^-25 of it. Each
// tile's product with V joins the output in fp32.
#pragma once

#include "kernels/attention/sharpness.cuh"
#include "kernels/attention/stages.cuh"
#include "kernels/attention/totals.cuh"

namespace cmpshim {

/// One thread's part of a tile of queries. V has up to `Chunks` chunks of columns.
template <class Policy, class Shape, int Chunks>
class AttentionRows {
 public:
  using Stages = AttentionStages<Policy, Shape>;

  CMPSHIM_DEVICE AttentionRows(const AttentionPiece& piece, const QueryTile& at, int index, int first_tile)
      : piece_(piece),
        call_(piece.call),
        at_(at),
        stages_(shared(), piece.queries + index * piece.template query_tile_words<Shape>(),
                piece.keys + (std::int64_t{at.unit} * piece.key_tiles.value + first_tile) *
                                 piece.template key_tile_words<Shape>()) {
    if constexpr (kHalf2) {
      if (thread_index() < Shape::kRows) {
        const Fit fit = piece.query_fits[std::int64_t{index} * Shape::kRows + thread_index()];
        shared().unscales[thread_index()] = fit.unscale;
        shared().sizes[thread_index()] = fit.size <= kFloatMax ? fit.size : kInfinity;
      }
    }
    running() = RunningSoftmax::empty();
  }

  /// Returns false, on every thread, if the block gives up.
  CMPSHIM_DEVICE bool take_keys(int tile, bool is_last) {
    Fit fits[2] = {{1, 0}, {1, 0}};
    if constexpr (kHalf2) {
      fits[0] = piece_.key_fits[2 * (std::int64_t{at_.unit} * piece_.key_tiles.value + tile)];
      fits[1] = piece_.key_fits[2 * (std::int64_t{at_.unit} * piece_.key_tiles.value + tile) + 1];
    }
    float scores[4][8] = {};
    score(scores);
    stages_.keep_queries(piece_.dim_stages);
    TileWeights weights;
    float sizes[4] = {};
    soften(scores, tile * Shape::kCols, fits[0], weights, sizes);
    bool sound = true;
    if constexpr (kHalf2) sound = sharpen(tile, is_last, fits[0].size, sizes, weights) && fits[1].size <= kFloatMax;
    warp_barrier();
#pragma unroll
    for (float& share : weights.share) share = kHalf2 ? mul(share, fits[1].unscale) : share;
    const bool gives_up = add_values(weights.share, !sound);
    // By a ballot the assembler knows that no warp diverges. That gains 1% for narrow heads, and loses for wide ones.
    return Chunks == 1 ? warp_ballot(gives_up) == 0 : !gives_up;
  }

  CMPSHIM_DEVICE AttentionTotals<Shape, Chunks> totals() { return {output_, running()}; }

 private:
  static constexpr bool kHalf2 = kIsHalf2<Policy>;
  /// Steps in a loop's body, which must stay within the instruction cache.
  static constexpr int kUnroll = kHalf2 ? Shape::kSteps : 8;
  static constexpr int kValueStages = Shape::kKeySteps / Shape::kSteps;

  static CMPSHIM_DEVICE AttentionShared<Shape>& shared() { return shared_memory<AttentionShared<Shape>>(); }

  CMPSHIM_DEVICE RunningSoftmax& running() {
    if constexpr (kSoftmaxIsShared<Shape>) {
      return shared().running[thread_index()];
    } else {
      return running_;
    }
  }

  CMPSHIM_DEVICE void score(float (&scores)[4][8]) {
    typename Stages::Sums sums;
#pragma unroll 1
    for (int stage = 0; stage < piece_.dim_stages; ++stage) {
      stages_.advance(stage + 1 < piece_.dim_stages, stage + 1, [&] {
        const int steps = piece_.dim_steps - stage * Shape::kSteps;
        if constexpr (kHalf2) {
          if (steps > Shape::kSteps - 4) {
            sums = {};
            stages_.template score<kUnroll>(sums, 0);
          } else {
            sums = {};
#pragma unroll 1
            for (int first = 0; first < steps; first += 4) stages_.template score<4>(sums, first);
          }
          for_each_cell<4, 8>([&](int i, int j) { scores[i][j] = add(scores[i][j], sums.value(i, j)); });
        } else {
#pragma unroll 1
          for (int first = 0; first < smaller(steps, Shape::kSteps); first += kUnroll)
            stages_.template score<kUnroll>(sums, first);
        }
      });
      barrier();
    }
    if constexpr (!kHalf2) for_each_cell<4, 8>([&](int i, int j) { scores[i][j] = sums.value(i, j); });
  }

  /// Scales and masks the scores. Rows and keys past the end read the mask's last.
  CMPSHIM_DEVICE void mask(float (&scores)[4][8], int first_key, const float (&factors)[4]) const {
    const QueryTile at = at_.afresh();
    const int thread = opaque(thread_index());
    const int first_query = at.first_query + Shape::row(thread);
    const auto apply = [&](auto term) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        // The branch keeps the rows' loads apart, where there are no registers for all of them.
        if (Chunks > 3 && first_query + i >= call_.queries) continue;
        const std::int64_t row = call_.mask.offset(at.batch, at.head, smaller(first_query + i, call_.queries - 1));
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          const int key = first_key + Shape::key(Shape::lane_col(thread), j);
          const float added =
              term(first_query + i, key, row + smaller(key, call_.keys - 1) * static_cast<int>(call_.mask.col));
          scores[i][j] = masked(mul(scores[i][j], factors[i]), key < call_.keys ? added : -kInfinity);
        }
      }
    };
    if (call_.mask_kind == MaskKind::additive) {
      with_type(call_.mask_type, [&]<class T>(T) {
        apply([&](int, int, std::int64_t place) {
          return to_float<T>(load_readonly(static_cast<const typename T::Bits*>(call_.mask.data) + place));
        });
      });
    } else if (call_.mask_kind == MaskKind::boolean) {
      apply([&](int, int, std::int64_t place) {
        return load_readonly(static_cast<const std::uint8_t*>(call_.mask.data) + place) != 0 ? 0 : -kInfinity;
      });
    } else {
      apply([&](int query, int key, std::int64_t) {
        return call_.mask_kind == MaskKind::causal && key > query ? -kInfinity : 0;
      });
    }
  }

  /// Turns scores into weights in shared memory. Under an additive mask, `sizes` gets the largest before it.
  CMPSHIM_DEVICE void soften(float (&scores)[4][8], int first_key, const Fit& keys, TileWeights& weights,
                             float (&sizes)[4]) {
    float factors[4];
    fill(factors, fabsf(call_.scale));
    if constexpr (kHalf2) {
      const Chunk unscales = stages_.own_rows(shared().unscales);
#pragma unroll
      for (int i = 0; i < 4; ++i) factors[i] = mul(mul(as_float(unscales.word[i]), keys.unscale), factors[i]);
      if (call_.mask_kind == MaskKind::additive) [[unlikely]] {
        for_each_cell<4, 8>([&](int i, int j) { sizes[i] = fmaxf(sizes[i], fabsf(mul(scores[i][j], factors[i]))); });
      }
    }
    const int end = first_key + Shape::kCols;
    if (call_.mask_kind > MaskKind::causal || end > call_.keys ||
        (call_.mask_kind == MaskKind::causal && end > at_.first_query + 1)) [[unlikely]] {
      mask(scores, first_key, factors);
      fill(factors, 1.0F);
    }

    RunningSoftmax now = running();
    float decays[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float top = scores[i][0];
#pragma unroll
      for (int j = 1; j < 8; ++j) top = fmaxf(top, scores[i][j]);
      top = Shape::along_row(top, Larger());
      const float base = exponent_base(top);
      const float slope = mul(factors[i], kLog2E);
      float sum = 0;
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        scores[i][j] = approx_exp2(mul(add(scores[i][j], -base), slope));
        sum = j == 0 ? scores[i][j] : add(sum, scores[i][j]);
      }
      top = mul(top, factors[i]);
      const float highest = fmaxf(now.top[i], top);
      decays[i] = now.top[i] == highest ? 1 : approx_exp(add(now.top[i], -highest));
      weights.top[i] = exponent_base(top);
      weights.share[i] = approx_exp(add(top, -exponent_base(highest)));
      weights.sums[i] = sum;
      now.top[i] = highest;
      now.sums[i] = add(mul(now.sums[i], decays[i]), mul(sum, weights.share[i]));
      now.doubts[i] = kHalf2 ? mul(now.doubts[i], decays[i]) : 0;
    }
    running() = now;
    if (warp_ballot(fminf(fminf(decays[0], decays[1]), fminf(decays[2], decays[3])) != 1) != 0) {
      for_each_cell<4, 8 * Chunks>(
          [&](int i, int j) { output_[j / 8][i][j % 8] = mul(output_[j / 8][i][j % 8], decays[i]); });
    }

#pragma unroll
    for (int j = 0; j < 8; j += Shape::kPerWord) {
      Chunk words;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words.word[i] = kHalf2 ? half2_from(scores[i][j], scores[i][j + Shape::kPerWord - 1]) : as_word(scores[i][j]);
      stages_.own_weights(j) = words;
    }
  }

  /// Sets the variances. Returns whether any row of the warp is beyond the tolerance.
  CMPSHIM_DEVICE bool is_sharp(float key_size, const float (&sizes)[4], TileWeights& weights) const {
    const float unit_spread = mul(key_size, piece_.spread_of_units);
    const Chunk norms = stages_.own_rows(shared().sizes);
    bool sharp = false;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float size = call_.mask_kind == MaskKind::additive ? sizes[i] : weights.top[i];
      const float variance = score_variance(mul(as_float(norms.word[i]), unit_spread), size, piece_.inverse_runs);
      const bool tolerated = variance <= mul(piece_.tolerance, piece_.tolerance);
      weights.variance[i] = tolerated ? 0 : variance;
      sharp |= !tolerated;
    }
    return warp_ballot(sharp) != 0;
  }

  /// A part's notes wait where its totals will go.
  CMPSHIM_DEVICE Note* notes() const {
    using Totals = AttentionTotals<Shape, Chunks>;
    static_assert(2 * Totals::kSavedChunks >= kMostNotes);
    if (piece_.split.computes_part()) return reinterpret_cast<Note*>(Totals::saved_part(piece_.split));
    return reinterpret_cast<Note*>(piece_.notes + std::int64_t{block_index()} * (kMostNotes / 2 * kAttentionThreads) +
                                   opaque(thread_index()));
  }

  /// Returns false if the block must give up.
  CMPSHIM_DEVICE bool sharpen(int tile, bool is_last, float key_size, const float (&sizes)[4], TileWeights& weights) {
    repairs_.earn_a_tiles_rounds();
    if (!is_sharp(key_size, sizes, weights) && !(is_last && warp_ballot(repairs_.count() > 0) != 0)) return true;
    const float all = add(add(weights.variance[0], weights.variance[1]), add(weights.variance[2], weights.variance[3]));
    if (warp_ballot(!(all < kHopelessVariance)) != 0) return false;

    RunningSoftmax now = running();
    Word cells = Repairs<Shape>::find(stages_, weights, piece_.tolerance, now);
    bool sound = true;
    for (bool is_full = true; is_full && sound;) {
      repairs_.note(cells, notes(), stages_, tile, weights, now);
      is_full = warp_ballot(cells != 0) != 0;
      if (is_full || is_last) [[unlikely]]
        sound = warp_ballot(!repairs_.settle(piece_, at_.afresh(), notes(), now, output_)) == 0;
    }
    running() = now;
    return sound;
  }

  /// Returns whether any thread voted.
  CMPSHIM_DEVICE bool add_values(const float (&shares)[4], bool vote) {
    const int chunks = Chunks == 1 ? 1 : piece_.chunks;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const bool narrow = call_.value_dim - chunk * Shape::kCols <= Shape::kCols / 2;
      typename Stages::Sums sums;
#pragma unroll 1
      for (int stage = 0; stage < kValueStages; ++stage) {
        const int key_step = stage * Shape::kSteps;
        stages_.advance(chunk == chunks - 1 && stage == kValueStages - 1, 0, [&] {
          if (narrow) {
#pragma unroll 1
            for (int first = 0; first < Shape::kSteps; first += 8) stages_.template weigh<8, 4>(sums, key_step, first);
          } else {
#pragma unroll 1
            for (int first = 0; first < Shape::kSteps; first += kUnroll)
              stages_.template weigh<kUnroll, 8>(sums, key_step, first);
          }
        });
        if constexpr (kHalf2) {
          vote = barrier_any(vote);
        } else {
          barrier();
        }
      }
#pragma unroll
      for (int c = 0; c < Chunks; ++c) {
        if (Chunks > 1 && opaque(c) != chunk) continue;
        for_each_cell<4, 8>(
            [&](int i, int j) { output_[c][i][j] = add(output_[c][i][j], mul(sums.value(i, j), shares[i])); });
      }
    }
    return vote;
  }

  const AttentionPiece& piece_;
  const AttentionCall& call_;
  const QueryTile& at_;
  Stages stages_;
  float output_[Chunks][4][8] = {};
  RunningSoftmax running_{};
  Repairs<Shape> repairs_;
};

/// The tile of queries that has a place in the grid.
template <class Shape>
struct PlacedTile {
  QueryTile at;
  int index;  ///< in the piece
  int index_in_call;

  /// Blocks that run together share their keys in L2. Under a causal mask the longest of all heads start first.
  CMPSHIM_DEVICE PlacedTile(const AttentionPiece& piece, unsigned place) {
    const AttentionCall& call = piece.call;
    const int heads = piece.units * call.group;
    int unit = static_cast<int>(place);
    int tile = 0;
    if (call.mask_kind == MaskKind::causal) {
      tile = piece.query_tiles.value - 1 - unit / heads;
      unit %= heads;
    } else {
      tile = piece.query_tiles.take(unit);
    }
    index = unit * piece.query_tiles.value + tile;
    index_in_call = index + piece.first_unit * call.group * piece.query_tiles.value;
    const int member = piece.group.take(unit);
    int batch = piece.first_unit + unit;
    const int kv_head = piece.kv_heads.take(batch);
    at = {unit, batch, kv_head, kv_head * call.group + member, tile * Shape::kRows};
  }

  /// Stores the outputs, or leaves them to the float kernel.
  template <int Chunks>
  CMPSHIM_DEVICE void finish(const AttentionPiece& piece, const AttentionTotals<Shape, Chunks>& totals,
                             bool sound) const {
    if (Shape::kHalf2 && sound) sound = !totals.is_too_doubtful(piece.tolerance);
    if (sound) totals.store(piece, at);
    if (Shape::kHalf2 && thread_index() == 0) {
      piece.tile_redone[index_in_call] = sound ? 0 : 1;
      if (!sound) atomic_or(piece.unit_redone + piece.first_unit + at.unit, 1);
    }
  }
};

/// Only half2 shares out the keys of a tile.
template <class Policy, int Lanes, int Chunks, int BlocksPerSm>
CMPSHIM_KERNEL(kAttentionThreads, BlocksPerSm)
void attention_tiled(const AttentionPiece piece) {
  using Shape = AttentionShape<Lanes, Policy::kPerWord>;
  const int keys = piece.key_tiles.value * Shape::kCols;
  const Share share = Shape::kHalf2 ? piece.split.share(keys) : Share{block_index(), 0, keys};
  const PlacedTile<Shape> tile(piece, share.tile);
  if (!Shape::kHalf2 && piece.tile_redone != nullptr && piece.tile_redone[tile.index_in_call] == 0) return;

  const int first = share.first_k / Shape::kCols;
  int end = first + share.depth / Shape::kCols;
  if (piece.call.mask_kind == MaskKind::causal)
    end = smaller(end, ceil_div(tile.at.first_query + Shape::kRows, Shape::kCols));
  AttentionRows<Policy, Shape, Chunks> rows(piece, tile.at, tile.index, first);
  bool sound = true;
#pragma unroll 1
  for (int at = first; at < end && sound; ++at) sound = rows.take_keys(at, at == end - 1) || !Shape::kHalf2;
  if (Shape::kHalf2 && piece.split.computes_part()) return rows.totals().save(piece.split, sound);
  tile.finish(piece, rows.totals(), sound);
}

template <int Lanes, int Chunks>
CMPSHIM_KERNEL(kAttentionThreads, 1)
void attention_join(const AttentionPiece piece) {
  using Shape = AttentionShape<Lanes, Half2Policy::kPerWord>;
  float output[Chunks][4][8] = {};
  AttentionTotals<Shape, Chunks> totals{output, RunningSoftmax::empty()};
  const bool sound = totals.add_parts(piece.split);
  PlacedTile<Shape>(piece, piece.split.share(0).tile).finish(piece, totals, sound);
}

}  // namespace cmpshim
