// Attention in fp32 over packed operands, with an online softmax.
#pragma once

#include "kernels/attention/mask.cuh"
#include "kernels/attention/store.cuh"

namespace cmpshim {

/// One thread's part of a tile of queries. V has up to `Chunks` chunks of columns.
template <class Policy, class Shape, int Chunks>
class FloatRows {
 public:
  using Stages = AttentionStages<Policy, Shape>;

  CMPSHIM_DEVICE FloatRows(const AttentionPiece& piece, const PlacedTile<Shape>& tile)
      : piece_(piece), call_(piece.call), at_(tile.at), stages_(piece, tile, 0) {
    running() = RunningSoftmax::empty();
  }

  CMPSHIM_DEVICE void take_keys(int tile) {
    float scores[4][8];
    score(scores);
    float shares[4];
    soften(scores, tile * Shape::kCols, shares);
    warp_barrier();
    add_values(shares);
  }

  CMPSHIM_DEVICE void store() {
    const RunningSoftmax softmax = running();
    float scales[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float sum = Shape::along_row(softmax.sums[i], Plus());
      const int query = at_.first_query + Shape::row(thread_index()) + i;
      scales[i] = normaliser(sum);
      if (call_.log_sums != nullptr && query < call_.queries && Shape::lane_col(thread_index()) == 0)
        *call_.log_sum_of(at_.batch, at_.head, query) = log_sum(softmax.top[i], sum);
    }
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk) store_chunk<Shape>(call_, at_, chunk, output_[chunk], scales);
  }

 private:
  /// Steps in a loop's body, which must stay within the instruction cache.
  static constexpr int kUnroll = 8;
  static constexpr int kValueStages = Shape::kKeySteps / Shape::kSteps;

  CMPSHIM_DEVICE RunningSoftmax& running() {
    if constexpr (kSoftmaxIsShared<Shape>) {
      return shared_memory<AttentionShared<Shape>>().running[thread_index()];
    } else {
      return running_;
    }
  }

  CMPSHIM_DEVICE void score(float (&scores)[4][8]) {
    typename Stages::Sums sums;
#pragma unroll 1
    for (int stage = 0; stage < piece_.dim_stages; ++stage) {
      stages_.advance_with_queries(1, stage + 1 < piece_.dim_stages ? stage + 1 : 0, [&] {
        const int steps = piece_.dim_steps - stage * Shape::kSteps;
#pragma unroll 1
        for (int first = 0; first < smaller(steps, Shape::kSteps); first += kUnroll)
          stages_.template score<kUnroll>(sums, first);
      });
      barrier();
    }
    for_each_cell<4, 8>([&](int i, int j) { scores[i][j] = sums.value(i, j); });
  }

  /// Scales and masks the scores. Rows and keys past the end read the mask's last.
  CMPSHIM_DEVICE void mask(float (&scores)[4][8], int first_key, float factor) const {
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
          scores[i][j] = masked(mul(scores[i][j], factor), key < call_.keys ? added : -kInfinity);
        }
      }
    };
    with_mask_terms(call_, apply);
  }

  /// Turns scores into weights in shared memory, against the tile's own top. `shares` gets the weight of that.
  CMPSHIM_DEVICE void soften(float (&scores)[4][8], int first_key, float (&shares)[4]) {
    float factor = fabsf(call_.scale);
    const int end = first_key + Shape::kCols;
    if (call_.mask_kind > MaskKind::causal || end > call_.keys ||
        (call_.mask_kind == MaskKind::causal && end > at_.first_query + 1)) [[unlikely]] {
      mask(scores, first_key, factor);
      factor = 1;
    }

    RunningSoftmax now = running();
    const float slope = mul(factor, kLog2E);
    float decays[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float top = scores[i][0];
#pragma unroll
      for (int j = 1; j < 8; ++j) top = fmaxf(top, scores[i][j]);
      top = Shape::along_row(top, Larger());
      const float base = exponent_base(top);
      float sum = 0;
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        scores[i][j] = approx_exp2(mul(add(scores[i][j], -base), slope));
        sum = j == 0 ? scores[i][j] : add(sum, scores[i][j]);
      }
      top = mul(top, factor);
      const float highest = fmaxf(now.top[i], top);
      decays[i] = now.top[i] == highest ? 1 : approx_exp(add(now.top[i], -highest));
      shares[i] = approx_exp(add(top, -exponent_base(highest)));
      now.top[i] = highest;
      now.sums[i] = add(mul(now.sums[i], decays[i]), mul(sum, shares[i]));
    }
    running() = now;
    if (warp_ballot(fminf(fminf(decays[0], decays[1]), fminf(decays[2], decays[3])) != 1) != 0) {
      for_each_cell<4, 8 * Chunks>(
          [&](int i, int j) { output_[j / 8][i][j % 8] = mul(output_[j / 8][i][j % 8], decays[i]); });
    }

#pragma unroll
    for (int j = 0; j < 8; ++j)
      stages_.own_weights(j) = {
          {as_word(scores[0][j]), as_word(scores[1][j]), as_word(scores[2][j]), as_word(scores[3][j])}};
  }

  CMPSHIM_DEVICE void add_values(const float (&shares)[4]) {
    const int chunks = Chunks == 1 ? 1 : piece_.chunks;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const bool narrow = call_.value_dim - chunk * Shape::kCols <= Shape::kCols / 2;
      typename Stages::Sums sums;
#pragma unroll 1
      for (int stage = 0; stage < kValueStages; ++stage) {
        const int key_step = stage * Shape::kSteps;
        stages_.advance(1, [&] {
          if (narrow) {
#pragma unroll 1
            for (int first = 0; first < Shape::kSteps; first += 8) stages_.template weigh<8, 4>(sums, key_step, first);
          } else {
#pragma unroll 1
            for (int first = 0; first < Shape::kSteps; first += kUnroll)
              stages_.template weigh<kUnroll, 8>(sums, key_step, first);
          }
        });
        barrier();
      }
#pragma unroll
      for (int c = 0; c < Chunks; ++c) {
        if (Chunks > 1 && opaque(c) != chunk) continue;
        for_each_cell<4, 8>(
            [&](int i, int j) { output_[c][i][j] = add(output_[c][i][j], mul(sums.value(i, j), shares[i])); });
      }
    }
  }

  const AttentionPiece& piece_;
  const AttentionCall& call_;
  const QueryTile& at_;
  Stages stages_;
  float output_[Chunks][4][8] = {};
  RunningSoftmax running_{};
};

template <class Policy, int Lanes, int Chunks, int BlocksPerSm>
CMPSHIM_KERNEL(kAttentionThreads, BlocksPerSm)
void attention_tiled(const AttentionPiece piece) {
  using Shape = AttentionShape<Lanes, 1>;
  const PlacedTile<Shape> tile(piece, block_index());
  if (piece.tile_redone != nullptr && *piece.tile_redone_of(tile.at) == 0) return;
  const int end = ceil_div(tile.keys_seen(piece.call), Shape::kCols);
  FloatRows<Policy, Shape, Chunks> rows(piece, tile);
#pragma unroll 1
  for (int at = 0; at < end; ++at) rows.take_keys(at);
  rows.store();
}

}  // namespace cmpshim
