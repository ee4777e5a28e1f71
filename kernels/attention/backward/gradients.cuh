// The three products of the backward pass, in one launch. A block takes 64 rows by 64 columns of one gradient.
#pragma once

#include "kernels/attention/backward/layout.cuh"
#include "kernels/core/epilogue.cuh"

namespace cmpshim::backward {

/// Half2 whose runs each have a scale of their own.
struct ScaledRunsPolicy {
  static constexpr int kPerWord = Half2Policy::kPerWord;

  template <int R, int C, bool>
  struct Sums : Half2Policy::Sums<R, C, false> {
    const float* scales = nullptr;
    int stride = 0;
    float scale = 0;

    CMPSHIM_DEVICE void start(const float* first, int step_between) {
      scales = first;
      stride = step_between;
      scale = load_readonly(scales);
    }

    CMPSHIM_DEVICE void end_run() {
      finish();
      start(scales + stride, stride);
    }

    CMPSHIM_DEVICE void finish() {
      for_each_cell<R, C>([&](int i, int j) {
        this->total[i][j] = SplitPolicy::mul_add(half2_total(this->run[i][j]), scale, this->total[i][j]);
        this->run[i][j] = 0;
      });
    }
  };
};

/// How many tiles a unit has across each gradient, and along it.
CMPSHIM_DEVICE int chunks_of(const Piece& piece, int gradient) {
  return gradient == kOfValues ? piece.value_chunks.value : piece.chunks.value;
}

CMPSHIM_DEVICE int tiles_of(const Piece& piece, int gradient) {
  return gradient == kOfQueries ? piece.rows.count.value : piece.keys.count.value;
}

template <class Policy>
class GradientTile {
  static constexpr bool kHalf2 = kIsHalf2<Policy>;
  static constexpr int kQuads = Tile::kThreadCols / 4;

 public:
  /// The gradients follow each other in the grid. In each, the blocks that read the same scores are neighbours.
  CMPSHIM_DEVICE explicit GradientTile(const Piece& piece) : piece_(piece), call_(piece.call) {
    const auto blocks = [&] { return piece.units * tiles_of(piece, gradient_) * chunks_of(piece, gradient_); };
    for (unit_ = static_cast<int>(block_index()); unit_ >= blocks(); ++gradient_) unit_ -= blocks();
    chunk_ = gradient_ == kOfValues ? piece.value_chunks.take(unit_) : piece.chunks.take(unit_);
    tile_ = of_queries() ? piece.rows.count.take(unit_) : piece.keys.count.take(unit_);
  }

  CMPSHIM_DEVICE void run() const {
    if (piece_.skips<Policy>(unit_)) return;
    Totals total = {};
    multiply(total);

    const TileRange summed = of_queries() ? piece_.keys : piece_.rows;
    const std::int64_t place =
        std::int64_t{of_queries() ? tile_ : piece_.keys.first + tile_} * chunks_of(piece_, gradient_);
    Chunk* const sums = (of_queries()           ? piece_.query_sums
                         : gradient_ == kOfKeys ? piece_.key_sums
                                                : piece_.value_sums) +
                        (place + chunk_) * (kSide * kSide / 4) + thread_index();
    if (summed.first > 0) {
      for_each_cell<Tile::kThreadRows, kQuads>([&](int i, int quad) {
        const Chunk earlier = sums[(i * kQuads + quad) * kThreads];
#pragma unroll
        for (int e = 0; e < 4; ++e) total[i][4 * quad + e] = add(total[i][4 * quad + e], as_float(earlier.word[e]));
      });
    }
    if (summed.is_last) return store(total);
    for_each_cell<Tile::kThreadRows, kQuads>(
        [&](int i, int quad) { sums[(i * kQuads + quad) * kThreads] = chunk_of(&total[i][4 * quad]); });
  }

 private:
  CMPSHIM_DEVICE bool of_queries() const { return gradient_ == kOfQueries; }

  /// Over the piece's tiles of scores that no causal mask hides.
  CMPSHIM_DEVICE void multiply(Totals& total) const {
    int first = 0;
    int end = of_queries() ? piece_.keys.count.value : piece_.rows.count.value;
    if (call_.mask_kind == MaskKind::causal && of_queries()) {
      end = smaller(end, piece_.group.quotient(piece_.rows.first + tile_) + 1 - piece_.keys.first);
    } else if (call_.mask_kind == MaskKind::causal) {
      const std::int64_t diagonal = std::int64_t{piece_.keys.first + tile_} * call_.group - piece_.rows.first;
      first = static_cast<int>(clamped<std::int64_t>(diagonal, 0, end));
    }
    if (first >= end) return;

    const int row_tile = of_queries() ? tile_ : first;
    const int key_tile = of_queries() ? 0 : tile_;
    const int depth = of_queries() ? smaller(end * kSide, piece_.keys_from(0)) : (end - first) * kSide;
    constexpr int kTile = kTileChunks<Policy>;
    const Chunk* const scores = gradient_ == kOfValues ? piece_.weights : piece_.d_scores;
    const TileLine a{scores + piece_.score_index(unit_, row_tile, key_tile) * kTile,
                     (of_queries() ? 1 : piece_.keys.count.value) * kTile, depth, of_queries()};
    const int in_row = gradient_ == kOfValues ? piece_.chunks.value : kHalf2 ? piece_.key_tiles_across : 0;
    const TileLine b{of_queries() ? piece_.key_copy<Policy>(unit_, 0, chunk_)
                                  : piece_.row_copy<Policy>(unit_, first, in_row + chunk_),
                     (of_queries() ? piece_.key_tiles_across : piece_.row_tiles_across) * kTile, depth, false};
    using Loop = MainLoop<std::conditional_t<kHalf2, ScaledRunsPolicy, Policy>, Tile, TileLine, TileLine>;
    Loop loop(a, b, shared_memory<Tile::Stage[2]>());
    if constexpr (kHalf2) {
      loop.sums.start(piece_.run_scales_of(unit_, row_tile, key_tile) + gradient_,
                      (of_queries() ? 1 : piece_.keys.count.value) * kGradients);
    }
    loop.run(kHalf2 ? kSide / Loop::kDepth : depth);
    for_each_cell<Tile::kThreadRows, Tile::kThreadCols>([&](int i, int j) { total[i][j] = loop.sums.total[i][j]; });
  }

  /// Whether this thread's row has weight on keys that are not the call's. With none on the call's, it has no gradient.
  CMPSHIM_DEVICE bool misses_keys() const {
    const Word sum = piece_.weight_sums[std::int64_t{piece_.row_index(unit_, tile_)} * kSide + thread_index() % kSide];
    return sum != 0 && static_cast<float>(sum) < mul(add(1.0F, -call_.most_missing(true)), kWholeWeight);
  }

  /// Half2 leaves to fp32 what comes near the top of the type, so that only a real overflow gives Inf.
  CMPSHIM_DEVICE void store(const Totals& total) const {
    const RowTile at = piece_.row_tile(unit_, of_queries() ? tile_ : 0);
    const HeadTensor to = of_queries() ? call_.d_q : gradient_ == kOfKeys ? call_.d_k : call_.d_v;
    const int first = of_queries() ? at.first_query : (piece_.keys.first + tile_) * kSide;
    const int rows = (of_queries() ? call_.queries : call_.keys) - first;
    const int cols = (gradient_ == kOfValues ? call_.value_dim : call_.dim) - chunk_ * kSide;
    const std::int64_t corner = to.offset(at.batch, of_queries() ? at.head : at.kv_head, first) + chunk_ * kSide;
    const float limit = mul(1.75F, trusted_limit(call_.type, 1));
    bool is_trusted = !kHalf2 || !of_queries() || !misses_keys();
#pragma unroll
    for (int i = 0; i < Tile::kThreadRows; ++i) {
      const int row = Tile::row(thread_index(), i);
      float factor = kHalf2 || gradient_ == kOfValues ? 1 : call_.scale;
      if (kHalf2 && of_queries())
        factor = piece_.terms[std::int64_t{piece_.row_index(unit_, tile_)} * kSide + row].unscale;
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        const int col = Tile::col(thread_index(), 4 * quad);
        float four[4];
#pragma unroll
        for (int e = 0; e < 4; ++e) {
          four[e] = mul(total[i][4 * quad + e], factor);
          is_trusted &= fabsf(four[e]) < limit;
        }
        if (row >= rows || col >= cols) continue;
        with_type(call_.type,
                  [&]<class Out>(Out) { store_some<Out>(to.data, corner + row * to.row + col, cols - col, four); });
      }
    }
    if (kHalf2 && !is_trusted) piece_.give_up(unit_);
  }

  const Piece& piece_;
  const AttentionBackwardCall& call_;
  int gradient_ = 0;
  int unit_, tile_, chunk_;
};

template <class Policy>
CMPSHIM_KERNEL(kThreads, kForTuring ? 3 : 4)
void gradient_tiles(const Piece piece) { GradientTile<Policy>(piece).run(); }

}  // namespace cmpshim::backward
