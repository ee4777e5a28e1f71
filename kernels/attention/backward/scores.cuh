// One tile of P and dS, from its scores and from dOUT V^T.
//
// In half2 a score's error is the relative error of its weight, and dS cancels where one key holds much of a row. The
// forward pass has found each row's sum, so it shows at once which weights are large enough for either to matter. Both
// of their products are computed again in fp32.
#pragma once

#include "kernels/attention/backward/layout.cuh"

namespace cmpshim::backward {

template <class Policy>
class ScoreTile {
  using T = Stored<Policy>;
  static constexpr bool kHalf2 = kIsHalf2<Policy>;
  static constexpr int kRows = Tile::kThreadRows;
  static constexpr int kCols = Tile::kThreadCols;

 public:
  CMPSHIM_DEVICE ScoreTile(const Piece& piece, int unit, int row_tile, int key_tile)
      : piece_(piece), call_(piece.call), unit_(unit), row_tile_(row_tile), key_tile_(key_tile) {}

  CMPSHIM_DEVICE void run() {
    // ScoreError is for runs of one stage.
    multiply(piece_.q, piece_.k, piece_.chunks.value * kSide, call_.dim, 1, weights_);
    const Word doubtful = soften();
    if (barrier_any(doubtful == kHopeless)) return piece_.give_up(unit_);
    multiply(piece_.d_out, piece_.v, piece_.value_chunks.value * kSide, call_.value_dim, 2, slopes_);
    const float unscale = kHalf2 ? key_fits().second.unscale : 1;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float delta = terms_of(i).delta;
#pragma unroll
      for (int j = 0; j < kCols; ++j) slopes_[i][j] = add(kHalf2 ? mul(slopes_[i][j], unscale) : slopes_[i][j], -delta);
    }
    if constexpr (kHalf2) repair(doubtful);
    if (call_.keys <= kSide) balance();
    store();
  }

 private:
  struct Shared {
    Tile::Stage stages[2];
    float largest[Tile::kWarps][2];
  };

  /// Repairing all of a thread's weights takes longer than fp32 does for the tile.
  static constexpr Word kHopeless = ~Word{0};

  /// A larger weight is repaired whatever its error, since dS cancels.
  static constexpr float kDominant = 0.25F;

  CMPSHIM_DEVICE const TileFits& row_fits() const { return piece_.row_fits[piece_.row_index(unit_, row_tile_)]; }
  CMPSHIM_DEVICE const TileFits& key_fits() const { return piece_.key_fits[piece_.key_index(unit_, key_tile_)]; }
  CMPSHIM_DEVICE int first_key() const { return (piece_.keys.first + key_tile_) * kSide; }

  CMPSHIM_DEVICE const RowTerms& terms_of(int i) const {
    return piece_
        .terms[std::int64_t{piece_.row_index(unit_, row_tile_)} * kSide + Tile::row(opaque(thread_index()), i)];
  }

  CMPSHIM_DEVICE void multiply(const void* of_rows, const void* of_keys, int width, int length, int run_stages,
                               Totals& total) const {
    using Loop = MainLoop<Policy, Tile, MatrixSource<T>, MatrixSource<T>, kHalf2 ? 16 : 8>;
    const int depth = ceil_div(length, Loop::kDepth) * Loop::kDepth;
    const auto a =
        source_in<T>(of_rows, std::int64_t{piece_.row_index(unit_, row_tile_)} * kSide * width, width, depth, true);
    const auto b =
        source_in<T>(of_keys, std::int64_t{piece_.key_index(unit_, key_tile_)} * kSide * width, width, depth, true);
    Loop loop(a, b, shared_memory<Shared>().stages);
    loop.b.set_scale(0);
    loop.run(run_stages);
    for_each_cell<kRows, kCols>([&](int i, int j) { total[i][j] = loop.sums.total[i][j]; });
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
  CMPSHIM_DEVICE Word find_doubtful(float factor) const {
    const float reach = mul(fabsf(factor), key_fits().first.size);
    Word cells = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const RowTerms terms = terms_of(i);
      const float top = terms.log_sum == kInfinity ? 0 : add(terms.log_sum, -terms.shift);
      const float variance = piece_.score_error.variance(mul(reach, terms.size), 0, top);
      if (!(variance < kHopelessVariance)) cells = kHopeless;
      const float least = fminf(mul(least_repaired(variance, piece_.tolerance), kDominant), kDominant);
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
      const float slope = add(mul(product, power_of_two(-exponent_of(terms.unscale))), -terms.whole_delta);
      for_each_cell<kRows, kCols>([&](int i, int j) {
        weights_[i][j] = i * kCols + j == index ? weight : weights_[i][j];
        slopes_[i][j] = i * kCols + j == index ? slope : slopes_[i][j];
      });
    }
  }

  /// A row's delta comes from the rounded output, which shows where one key holds nearly all of the row. Short rows are
  /// often so. They lie whole in the tile, so their weighted slopes can be made to sum to 0 as they should.
  CMPSHIM_DEVICE void balance() {
    const auto along_row = [](float term) { return AttentionShape<8, 1>::along_row(term, Plus()); };
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      float excess = 0;
      float weights = 0;
#pragma unroll
      for (int j = 0; j < kCols; ++j) {
        excess = SplitPolicy::mul_add(weights_[i][j], slopes_[i][j], excess);
        weights = add(weights, weights_[i][j]);
      }
      excess = along_row(excess);
      excess = mul(excess, normaliser(along_row(weights)));
#pragma unroll
      for (int j = 0; j < kCols; ++j) slopes_[i][j] = add(slopes_[i][j], -excess);
    }
  }

  /// dS stays without its row's scale, so that dQ keeps each row whatever its size. P takes the row's share.
  CMPSHIM_DEVICE void store() {
    float largest[2] = {};
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float share = kHalf2 ? terms_of(i).share : 1;
#pragma unroll
      for (int j = 0; j < kCols; ++j) {
        slopes_[i][j] = mul(slopes_[i][j], weights_[i][j]);
        if constexpr (kHalf2) weights_[i][j] = mul(weights_[i][j], share);
        largest[0] = fmaxf(largest[0], weights_[i][j]);
        largest[1] = fmaxf(largest[1], fabsf(slopes_[i][j]));
      }
    }
    if constexpr (kHalf2) block_reduce(largest, shared_memory<Shared>().largest, Larger());
    const int of_weights = fitting_exponent(largest[0], kScoreExponent);
    const int of_slopes = fitting_exponent(largest[1], kScoreExponent);
    write(piece_.weights, weights_, power_of_two(of_weights));
    write(piece_.d_scores, slopes_, power_of_two(of_slopes));
    if (!kHalf2 || thread_index() != 0) return;
    float* const scales = piece_.run_scales_of(unit_, row_tile_, key_tile_);
    const float gradient = row_fits().second.unscale;
    const float slope = power_of_two(-of_slopes);
    scales[kOfValues] = mul(power_of_two(-of_weights), gradient);
    scales[kOfKeys] = mul(mul(slope, mul(call_.scale, row_fits().first.unscale)), gradient);
    scales[kOfQueries] = mul(slope, mul(call_.scale, key_fits().first.unscale));
  }

  CMPSHIM_DEVICE void write(void* matrix, const Totals& values, float scale) const {
    const int thread = opaque(thread_index());
    auto* const corner = static_cast<typename T::Bits*>(matrix) + piece_.score_offset(unit_, row_tile_, key_tile_);
    for_each_cell<kRows, kCols / 4>([&](int i, int quad) {
      float four[4];
#pragma unroll
      for (int e = 0; e < 4; ++e) four[e] = kHalf2 ? mul(values[i][4 * quad + e], scale) : values[i][4 * quad + e];
      store_vector<T>(corner, Tile::row(thread, i) * piece_.keys.count.value * kSide + Tile::col(thread, 4 * quad),
                      four);
    });
  }

  const Piece& piece_;
  const AttentionBackwardCall& call_;
  int unit_, row_tile_, key_tile_;
  Totals weights_;
  Totals slopes_;  ///< dOUT V^T less the row's delta, and in the end dS
};

template <class Policy>
CMPSHIM_KERNEL(kThreads, 3)
void score_tiles(const Piece piece) {
  auto unit = static_cast<int>(block_index());
  const int key_tile = piece.keys.count.take(unit);
  const int row_tile = piece.rows.count.take(unit);
  const bool is_hidden = piece.call.mask_kind == MaskKind::causal &&
                         (piece.keys.first + key_tile) * kSide > piece.row_tile(unit, row_tile).first_query;
  if (!is_hidden && !piece.skips<Policy>(unit)) ScoreTile<Policy>(piece, unit, row_tile, key_tile).run();
}

}  // namespace cmpshim::backward
