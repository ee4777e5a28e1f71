// One tile of P and dS, from its scores and from dOUT V^T.
//
// In half2 a score's error is the relative error of its weight, and dS cancels where one key holds much of a row. The
// forward pass has found each row's sum, so it shows at once which weights are large enough for either to matter. Both
// of their products are computed again in fp32.
#pragma once

#include "kernels/attention/backward/layout.cuh"
#include "kernels/attention/keeper.cuh"

namespace cmpshim::backward {

/// Sums two products that follow each other along K, a stage to a call of `end_run`. In half2 a run of the first is one
/// stage, as ScoreError has it, and of the second two.
template <class Policy>
struct TwoProducts {
  static constexpr int kPerWord = Policy::kPerWord;

  template <int R, int C, bool>
  struct Sums : Policy::template Sums<R, C, false> {
    float first[R][C] = {};
    int stages_left = 0;  ///< of the first

    CMPSHIM_DEVICE void end_run() {
      --stages_left;
      if constexpr (kIsHalf2<Policy>) {
        if (stages_left >= 0) {
          for_each_cell<R, C>([&](int i, int j) {
            first[i][j] = add(first[i][j], half2_total(this->run[i][j]));
            this->run[i][j] = 0;
          });
        } else if (stages_left % 2 == 0) {
          this->finish();
        }
      } else if (stages_left == 0) {
        for_each_cell<R, C>([&](int i, int j) {
          first[i][j] = this->total[i][j];
          this->total[i][j] = 0;
        });
      }
    }
  };
};

struct ScoreShared {
  Tile::Stage stages[2];
  union {
    RowTerms terms[kSide];
    Chunk term_chunks[kThreads];
  };
  TileFits row_fits, key_fits;
  float largest[Tile::kWarps][2];
  bool is_given_up;
};

/// Each thread keeps the first four of its columns, which together are the first 32.
struct LeftHalf : Tile {
  static constexpr int kThreadCols = 4;
};

/// `Computed` is the tile, or the part of it that has keys.
template <class Policy, class Computed>
class ScoreTile {
  static constexpr bool kHalf2 = kIsHalf2<Policy>;
  static constexpr int kRows = Tile::kThreadRows;
  static constexpr int kCols = Computed::kThreadCols;
  using Cells = float[kRows][kCols];

 public:
  CMPSHIM_DEVICE ScoreTile(const Piece& piece, int unit, int row_tile, int key_tile)
      : piece_(piece), call_(piece.call), unit_(unit), row_tile_(row_tile), key_tile_(key_tile) {}

  CMPSHIM_DEVICE void run() {
    multiply();
    if (kHalf2 && shared().is_given_up) return;
    const Word doubtful = soften();
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float delta = mul(terms_of(i).delta, value_scale());
#pragma unroll
      for (int j = 0; j < kCols; ++j) slopes_[i][j] = add(slopes_[i][j], -delta);
    }
    if (doubtful == kHopeless) {
      piece_.give_up(unit_);
    } else if constexpr (kHalf2) {
      repair(doubtful);
    }
    if constexpr (kHalf2) count_weights();
    if (call_.keys <= kSide) balance();
    store();
  }

 private:
  /// Repairing all of a thread's weights takes longer than fp32 does for the tile.
  static constexpr Word kHopeless = ~Word{0};

  /// A larger weight is repaired whatever its error, since dS cancels.
  static constexpr float kDominant = 0.25F;

  static CMPSHIM_DEVICE ScoreShared& shared() { return shared_memory<ScoreShared>(); }
  static CMPSHIM_DEVICE const TileFits& row_fits() { return shared().row_fits; }
  static CMPSHIM_DEVICE const TileFits& key_fits() { return shared().key_fits; }
  static CMPSHIM_DEVICE const RowTerms& terms_of(int i) { return shared().terms[Tile::row(thread_index(), 0) + i]; }
  CMPSHIM_DEVICE int first_key() const { return (piece_.keys.first + key_tile_) * kSide; }

  /// Of the copy of V, and so of the slopes.
  static CMPSHIM_DEVICE float value_scale() {
    return kHalf2 ? power_of_two(-exponent_of(key_fits().second.unscale)) : 1;
  }

  /// All that the block needs later is fetched with the first stage.
  CMPSHIM_DEVICE void multiply() {
    using Loop = MainLoop<TwoProducts<Policy>, Computed, TileLine, TileLine, kHalf2 ? 16 : 8>;
    const int stages = ceil_div(call_.dim, Loop::kDepth);
    const int length = stages * Loop::kDepth;
    const auto line = [&](const Chunk* first) {
      return TileLine{
          first, kTileChunks<Policy>, length + call_.value_dim, true, length, piece_.chunks.value * kSide - length};
    };
    const TileLine a = line(piece_.row_copy<Policy>(unit_, row_tile_, 0));
    const TileLine b = line(piece_.key_copy<Policy>(unit_, key_tile_, 0));
    Loop loop(a, b, shared().stages);

    static_assert(kSide * sizeof(RowTerms) == kThreads * sizeof(Chunk));
    const int index = piece_.row_index(unit_, row_tile_);
    const Chunk terms =
        load_readonly(reinterpret_cast<const Chunk*>(piece_.terms + std::int64_t{index} * kSide) + thread_index());
    if (kHalf2 && thread_index() == 0) {
      const TileFits fits[2] = {piece_.row_fits[index], piece_.key_fits[piece_.key_index(unit_, key_tile_)]};
      shared().is_given_up = piece_.redone[piece_.first_unit + unit_] != 0;
      shared().row_fits = fits[0];
      shared().key_fits = fits[1];
    }
    shared().term_chunks[thread_index()] = terms;

    loop.sums.stages_left = stages;
    loop.run(1);
    for_each_cell<kRows, kCols>([&](int i, int j) {
      weights_[i][j] = loop.sums.first[i][j];
      slopes_[i][j] = loop.sums.total[i][j];
    });
  }

  /// Turns products into weights. Returns those to repair, as bits.
  CMPSHIM_DEVICE Word soften() {
    const float factor =
        kHalf2 ? mul(call_.scale, mul(row_fits().first.unscale, key_fits().first.unscale)) : call_.scale;
    const RowTile at = piece_.row_tile(opaque(unit_), row_tile_);
    const int end = first_key() + kSide;
    if (!kHalf2 || call_.mask_kind > MaskKind::causal || end > call_.keys ||
        (call_.mask_kind == MaskKind::causal && end > at.first_query)) {
      mask(at, factor);
    } else {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const float intercept = mul(add(terms_of(i).shift, -terms_of(i).log_sum), kLog2E);
#pragma unroll
        for (int j = 0; j < kCols; ++j) weights_[i][j] = add(mul(weights_[i][j], mul(factor, kLog2E)), intercept);
      }
    }
    for_each_cell<kRows, kCols>([&](int i, int j) { weights_[i][j] = approx_exp2(weights_[i][j]); });
    return kHalf2 ? find_doubtful(factor) : 0;
  }

  /// Leaves log2 of each weight. Rows and keys past the end read the mask's last.
  CMPSHIM_DEVICE void mask(const RowTile& at, float factor) {
    const int thread = opaque(thread_index());
    with_mask_terms(call_, [&](auto term) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const int query = at.first_query + Tile::row(thread, i);
        const std::int64_t row = call_.mask.offset(at.batch, at.head, smaller(query, call_.queries - 1));
        const float shift = kHalf2 ? terms_of(i).shift : 0;
#pragma unroll
        for (int j = 0; j < kCols; ++j) {
          const int key = first_key() + Tile::col(thread, j);
          const float added = term(query, key, row + smaller(key, call_.keys - 1) * static_cast<int>(call_.mask.col));
          const float score = mul(weights_[i][j], factor);
          weights_[i][j] = masked(kHalf2 ? add(score, shift) : score,
                                  key < call_.keys && query < call_.queries ? added : -kInfinity);
        }
      }
    });
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float log_sum = terms_of(i).log_sum;
      const float excess = kHalf2 ? 0 : terms_of(i).excess;
#pragma unroll
      for (int j = 0; j < kCols; ++j) weights_[i][j] = log_weight(weights_[i][j], log_sum, excess);
    }
  }

  /// The scores that matter lie near the row's log-sum-exp.
  CMPSHIM_DEVICE Word find_doubtful(float factor) {
    const float reach = mul(fabsf(factor), key_fits().first.size);
    Word cells = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const RowTerms terms = terms_of(i);
      const float top = terms.log_sum == kInfinity ? 0 : add(terms.log_sum, -terms.shift);
      const float variance = piece_.score_error.variance(mul(reach, terms.size), 0, top);
      if (!(variance < kHopelessVariance)) cells = kHopeless;
      const float least = fminf(mul(least_repaired(variance, piece_.tolerance), kDominant), kDominant);
      tops_[i] = weights_[i][0];
#pragma unroll
      for (int j = 1; j < kCols; ++j) tops_[i] = fmaxf(tops_[i], weights_[i][j]);
      if (warp_ballot(tops_[i] > least) == 0) continue;
#pragma unroll
      for (int j = 0; j < kCols; ++j) cells |= weights_[i][j] > least ? 1U << (i * kCols + j) : 0;
    }
    return cells;
  }

  /// Each lane takes its own.
  CMPSHIM_DEVICE void repair(Word cells) {
#pragma unroll 1
    for (; cells != 0; cells &= cells - 1) {
      const int index = lowest_bit(cells);
      const RowTile at = piece_.row_tile(opaque(unit_), row_tile_);
      const int query = at.first_query + Tile::row(thread_index(), index / kCols);
      const int key = first_key() + Tile::col(thread_index(), index % kCols);
      const RowTerms& terms = terms_of(index / kCols);
      const float weight = approx_exp2(log_weight(exact_score(call_, at, query, key), terms.log_sum, 0));
      const float product = exact_product(call_.type, call_.d_out, call_.d_out.offset(at.batch, at.head, query),
                                          call_.v, call_.v.offset(at.batch, at.kv_head, key), call_.value_dim);
      const float slope =
          mul(add(mul(product, power_of_two(-exponent_of(terms.unscale))), -terms.whole_delta), value_scale());
#pragma unroll
      for (int i = 0; i < kRows; ++i) tops_[i] = fmaxf(tops_[i], i == index / kCols ? weight : 0);
      for_each_cell<kRows, kCols>([&](int i, int j) {
        weights_[i][j] = i * kCols + j == index ? weight : weights_[i][j];
        slopes_[i][j] = i * kCols + j == index ? slope : slopes_[i][j];
      });
    }
  }

  /// All of the warp must call it. Weights too small for the fixed point still leave a trace.
  CMPSHIM_DEVICE void count_weights() const {
    const float own = fminf(to_keepers(weights_, Plus()), 2);
    const Word sum = static_cast<Word>(mul(own, kWholeWeight)) + (own > 0 ? 1 : 0);
    const int thread = opaque(thread_index());
    const std::int64_t row =
        std::int64_t{piece_.row_index(unit_, row_tile_)} * kSide + Tile::row(thread, 0) + kept_row();
    if (Half2Shape::lane_col(thread) < kRows) atomic_add(piece_.weight_sums + row, sum);
  }

  /// A row's delta comes from the rounded output, which shows where one key holds nearly all of the row. Short rows are
  /// often so. Where they lie whole in the tile, their weighted slopes can be made to sum to 0 as they should.
  CMPSHIM_DEVICE void balance() {
    const auto along_row = [](float term) { return AttentionShape<8, 1>::along_row(term, Plus()); };
    float excesses[kRows];
    bool misses_keys = false;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      float excess = 0;
      float weights = 0;
#pragma unroll
      for (int j = 0; j < kCols; ++j) {
        excess = SplitPolicy::mul_add(weights_[i][j], slopes_[i][j], excess);
        weights = add(weights, weights_[i][j]);
      }
      weights = along_row(weights);
      excesses[i] = mul(along_row(excess), normaliser(weights));
      misses_keys |= weights > 0 && add(weights, call_.most_missing(kHalf2)) < 1;
    }
    if (warp_ballot(misses_keys) != 0) return;
    for_each_cell<kRows, kCols>([&](int i, int j) { slopes_[i][j] = add(slopes_[i][j], -excesses[i]); });
  }

  /// dS stays without its row's scale, so that dQ keeps each row whatever its size. P takes the row's share.
  CMPSHIM_DEVICE void store() {
    float largest[2] = {};
    float shares[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      shares[i] = kHalf2 ? terms_of(i).share : 1;
      if constexpr (kHalf2) largest[0] = fmaxf(largest[0], mul(tops_[i], shares[i]));
#pragma unroll
      for (int j = 0; j < kCols; ++j) {
        slopes_[i][j] = mul(slopes_[i][j], weights_[i][j]);
        largest[1] = fmaxf(largest[1], fabsf(slopes_[i][j]));
      }
    }
    if constexpr (kHalf2) block_reduce(largest, shared().largest, Larger());
    const int of_weights = fitting_exponent(largest[0], kScoreExponent);
    const int of_slopes = fitting_exponent(largest[1], kScoreExponent);
    write(piece_.weights, weights_, [&](int i) { return mul(shares[i], power_of_two(of_weights)); });
    write(piece_.d_scores, slopes_, [&](int) { return power_of_two(of_slopes); });
    if (!kHalf2 || thread_index() != 0) return;
    float* const scales = piece_.run_scales_of(unit_, row_tile_, key_tile_);
    const float gradient = row_fits().second.unscale;
    const float slope = mul(power_of_two(-of_slopes), key_fits().second.unscale);
    scales[kOfValues] = mul(power_of_two(-of_weights), gradient);
    scales[kOfKeys] = mul(mul(slope, mul(call_.scale, row_fits().first.unscale)), gradient);
    scales[kOfQueries] = mul(slope, mul(call_.scale, key_fits().first.unscale));
  }

  template <class Scale>
  CMPSHIM_DEVICE void write(Chunk* tiles, const Cells& values, Scale scale_of_row) const {
    const int thread = opaque(thread_index());
    Chunk* const tile = tiles + piece_.score_index(unit_, row_tile_, key_tile_) * kTileChunks<Policy>;
#pragma unroll
    for (int first = 0; first < Tile::kThreadCols; first += 4) {
      store_square<Policy>(tile, Tile::row(thread, 0), Tile::col(thread, first), [&](int i, int j) {
        const float value = first < kCols ? values[i][first % kCols + j] : 0;
        return kHalf2 && first < kCols ? mul(value, scale_of_row(i)) : value;
      });
    }
  }

  const Piece& piece_;
  const AttentionBackwardCall& call_;
  int unit_, row_tile_, key_tile_;
  Cells weights_;
  Cells slopes_;       ///< dOUT V^T less the row's delta, and in the end dS
  float tops_[kRows];  ///< in half2, at least this thread's largest weight of each row
};

template <class Policy>
CMPSHIM_KERNEL(kThreads, 3)
void score_tiles(const Piece piece) {
  auto unit = static_cast<int>(block_index());
  const int key_tile = piece.keys.count.take(unit);
  const int row_tile = piece.rows.count.take(unit);
  const bool is_hidden = piece.call.mask_kind == MaskKind::causal &&
                         (piece.keys.first + key_tile) * kSide > piece.row_tile(unit, row_tile).first_query;
  if (is_hidden || (!kIsHalf2<Policy> && piece.skips<Policy>(unit))) return;
  if constexpr (kIsHalf2<Policy>) {
    if (piece.keys_from(key_tile) <= kSide / 2)
      return ScoreTile<Policy, LeftHalf>(piece, unit, row_tile, key_tile).run();
  }
  ScoreTile<Policy, Tile>(piece, unit, row_tile, key_tile).run();
}

}  // namespace cmpshim::backward
