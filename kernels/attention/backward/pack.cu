// Copies a piece's operands into scratch, a tile to a block, and works out what each row's scores share.
//
// For half2, K and V first lose a centre. That changes no gradient, since a row of P sums to 1 and a row of dS to 0.
#include "kernels/attention/backward/layout.cuh"

namespace cmpshim::backward {

template <class Policy>
class TileCopy {
  static constexpr bool kHalf2 = kIsHalf2<Policy>;
  static constexpr int kLanes = 8;  ///< that share a row

 public:
  struct Shared {
    float centres[2][kLargestHead];
    float largest[kSide];
    float scratch[Tile::kWarps][2];
  };

  CMPSHIM_DEVICE TileCopy(const Piece& piece, int unit)
      : piece_(piece), call_(piece.call), unit_(unit), shared_(shared_memory<Shared>()) {
    if constexpr (kHalf2) {
      find_centre(call_.k, call_.dim, shared_.centres[0]);
      find_centre(call_.v, call_.value_dim, shared_.centres[1]);
      barrier();
    }
  }

  CMPSHIM_DEVICE void copy_keys(int tile) {
    const RowTile at = piece_.row_tile(unit_, 0);
    const int first = (piece_.keys.first + tile) * kSide;
    const int index = piece_.key_index(unit_, tile);
#pragma unroll 1
    for (int which = 0; which < 2; ++which) {
      const HeadTensor tensor = which == 0 ? call_.k : call_.v;
      const Rows rows{tensor.data,
                      tensor.offset(at.batch, at.kv_head, first),
                      tensor.row,
                      tensor.col,
                      call_.keys - first,
                      which == 0 ? call_.dim : call_.value_dim,
                      kHalf2 ? shared_.centres[which] : nullptr};
      const int exponent = fit(rows, kOperandReach);
      float size[2] = {};
      for_each_row([&](int row) {
        Moments moments;
        for_each_octet(rows, row, [&](int col, float(&values)[8]) {
          scale(values, power_of_two(exponent));
          for (const float value : values) moments.take(value);
          store(which == 0 ? piece_.k : piece_.v, index, rows, row, col, values);
        });
        if constexpr (kHalf2) size[0] = fmaxf(size[0], moments.squared_size(rows.length, kLanes));
      });
      if constexpr (kHalf2) {
        reduce(size);
        TileFits& fits = piece_.key_fits[index];
        if (thread_index() == 0)
          (which == 0 ? fits.first : fits.second) = Fit{power_of_two(-exponent), root_of(size[0])};
      }
    }
  }

  CMPSHIM_DEVICE void copy_rows(int tile) {
    const RowTile at = piece_.row_tile(unit_, tile);
    const int index = piece_.row_index(unit_, tile);
    const auto rows_of = [&](const HeadTensor& t, int length) {
      return Rows{
          t.data, t.offset(at.batch, at.head, at.first_query), t.row, t.col, call_.queries - at.first_query, length,
          nullptr};
    };
    const Rows q = rows_of(call_.q, call_.dim);
    const Rows d_out = rows_of(call_.d_out, call_.value_dim);
    const int of_q = fit(q, kOperandReach);
    const int of_d_out = fit(d_out, kGradientReach);
    if (kHalf2 && thread_index() == 0)
      piece_.row_fits[index] = {{power_of_two(-of_q), 0}, {power_of_two(-of_d_out), 0}};

    for_each_row([&](int row) {
      const bool is_blank = shared_.largest[row] == 0;
      const int exponent = kHalf2 && !is_blank ? fitting_exponent(shared_.largest[row], kCopyExponent) : of_d_out;
      RowTerms terms{};
      terms.unscale = power_of_two(-exponent);
      terms.share = power_of_two(clamped(of_d_out - exponent, -126, 0));
      copy_gradient(d_out, rows_of(call_.out, call_.value_dim), index, row, power_of_two(exponent), terms);
      copy_query(q, index, row, power_of_two(of_q), terms);
      set_log_sum(at, at.first_query + row, is_blank, terms);
      if (lane() == 0) piece_.terms[std::int64_t{index} * kSide + row] = terms;
    });
  }

 private:
  /// A tile's largest value must be within so many doublings of 1, or products of scales could leave fp32.
  static constexpr int kOperandReach = 40;
  static constexpr int kGradientReach = 70;

  /// From here on, fp32 holds a log-sum-exp too coarsely to give weights that sum to 1. That is so where a mask hides a
  /// whole row by a large number.
  static constexpr float kCoarse = 1024;

  struct Rows {
    const void* data;
    std::int64_t origin, row_step, col_step;
    int count, length;
    const float* centre;
  };

  static CMPSHIM_DEVICE int lane() { return thread_index() % kLanes; }
  static CMPSHIM_DEVICE int width_of(const Rows& rows) { return ceil_div(rows.length, kSide) * kSide; }

  template <class F>
  static CMPSHIM_DEVICE void for_each_row(F f) {
#pragma unroll 1
    for (int row = thread_index() / kLanes; row < kSide; row += kThreads / kLanes) f(row);
  }

  /// What lies past the end reads as zero.
  CMPSHIM_DEVICE void load(const Rows& rows, int row, int col, float (&values)[8]) const {
    const int count = row < rows.count ? rows.length - col : 0;
    with_type(call_.type, [&]<class T>(T) {
      Octet<T> octet;
      octet.load(rows.data, rows.origin + row * rows.row_step + col * rows.col_step, count, rows.col_step);
#pragma unroll
      for (int e = 0; e < 8; ++e) values[e] = octet[e];
    });
    if (rows.centre == nullptr) return;
#pragma unroll
    for (int e = 0; e < 8; ++e) values[e] = e < count ? add(values[e], -rows.centre[col + e]) : 0;
  }

  /// f(col, values), for this lane's part of a padded row.
  template <class F>
  CMPSHIM_DEVICE void for_each_octet(const Rows& rows, int row, F f) const {
#pragma unroll 1
    for (int col = 8 * lane(); col < width_of(rows); col += kSide) {
      float values[8];
      load(rows, row, col, values);
      f(col, values);
    }
  }

  static CMPSHIM_DEVICE void scale(float (&values)[8], float factor) {
    for (float& value : values) value = kHalf2 ? mul(value, factor) : value;
  }

  static CMPSHIM_DEVICE void store(void* to, int tile, const Rows& rows, int row, int col, const float (&values)[8]) {
    store_vector<Stored<Policy>>(to, (std::int64_t{tile} * kSide + row) * width_of(rows) + col, values);
  }

  CMPSHIM_DEVICE void reduce(float (&largest)[2]) const {
    barrier();
    block_reduce(largest, shared_.scratch, LargerOrNan());
  }

  /// The mean of a sample of the keys, which is the same for every block. It is 0 in the padding.
  CMPSHIM_DEVICE void find_centre(const HeadTensor& t, int length, float* centre) const {
    constexpr int kSample = 32;
    const RowTile at = piece_.row_tile(unit_, 0);
#pragma unroll 1
    for (int col = thread_index(); col < ceil_div(length, kSide) * kSide; col += kThreads) {
      float sum = 0;
#pragma unroll 8
      for (int i = 0; i < kSample; ++i) {
        const auto key = static_cast<int>(std::int64_t{call_.keys} * (2 * i + 1) / (2 * kSample));
        const std::int64_t place = t.offset(at.batch, at.kv_head, key) + smaller(col, length - 1) * t.col;
        sum = add(sum, load_element(t.data, call_.type, place));
      }
      centre[col] = col < length ? mul(sum, 1.0F / kSample) : 0;
    }
  }

  /// Notes each row's largest magnitude, and returns the exponent of the tile's scale. Half2 gives up on values that
  /// are not finite, and on rows that are so much smaller than their neighbours that they would be lost beside them.
  CMPSHIM_DEVICE int fit(const Rows& rows, int reach) const {
    float extremes[2] = {0, -kInfinity};  // the largest row, and minus the least that is not zero
    for_each_row([&](int row) {
      float largest = 0;
      for_each_octet(rows, row, [&](int, const float(&values)[8]) {
        for (const float value : values) largest = larger_or_nan(fabsf(value), largest);
      });
      for (int distance = kLanes / 2; distance > 0; distance /= 2)
        largest = larger_or_nan(warp_exchange(largest, distance), largest);
      if (lane() == 0) shared_.largest[row] = largest;
      extremes[0] = larger_or_nan(largest, extremes[0]);
      if (largest > 0) extremes[1] = fmaxf(extremes[1], -largest);
    });
    reduce(extremes);
    if (!kHalf2 || extremes[0] == 0) return 0;
    const int exponent = exponent_of(extremes[0]);
    if (exponent > reach || exponent < -reach || extremes[0] > mul(extremes[1], -0x1p17F)) piece_.give_up(unit_);
    return fitting_exponent(extremes[0], kCopyExponent);
  }

  CMPSHIM_DEVICE void copy_gradient(const Rows& d_out, const Rows& out, int index, int row, float factor,
                                    RowTerms& terms) const {
    for_each_octet(d_out, row, [&](int col, float(&values)[8]) {
      float outputs[8];
      load(out, row, col, outputs);
      scale(values, factor);
      store(piece_.d_out, index, d_out, row, col, values);
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        terms.whole_delta = SplitPolicy::mul_add(values[e], outputs[e], terms.whole_delta);
        if constexpr (kHalf2)
          terms.delta = SplitPolicy::mul_add(values[e], add(outputs[e], -shared_.centres[1][col + e]), terms.delta);
      }
    });
    terms.whole_delta = warp_sum(terms.whole_delta, kLanes);
    terms.delta = kHalf2 ? warp_sum(terms.delta, kLanes) : terms.whole_delta;
  }

  CMPSHIM_DEVICE void copy_query(const Rows& q, int index, int row, float factor, RowTerms& terms) const {
    Moments moments;
    for_each_octet(q, row, [&](int col, float(&values)[8]) {
      if constexpr (kHalf2) {
#pragma unroll
        for (int e = 0; e < 8; ++e) {
          terms.shift = SplitPolicy::mul_add(values[e], shared_.centres[0][col + e], terms.shift);
          moments.take(mul(values[e], factor));
        }
      }
      scale(values, factor);
      store(piece_.q, index, q, row, col, values);
      scale(values, terms.share);
      if constexpr (kHalf2) store(piece_.shared_q, index, q, row, col, values);
    });
    if constexpr (kHalf2) {
      terms.shift = mul(warp_sum(terms.shift, kLanes), call_.scale);
      terms.size = root_of(moments.squared_size(q.length, kLanes));
    }
  }

  /// A row with no gradient needs no weights, but a NaN among them must still show.
  CMPSHIM_DEVICE void set_log_sum(const RowTile& at, int query, bool is_blank, RowTerms& terms) const {
    const float given = query < call_.queries ? call_.log_sum_at(at.batch, at.head, query) : kInfinity;
    terms.log_sum = given == -kInfinity || (is_blank && given == given) ? kInfinity : given;
    const bool is_coarse = fabsf(terms.log_sum) >= kCoarse && terms.log_sum < kInfinity;
    if constexpr (kHalf2) {
      if (is_coarse || given != given || !(fabsf(add(terms.shift, terms.delta)) <= kFloatMax)) piece_.give_up(unit_);
    } else if (warp_ballot(is_coarse) != 0) [[unlikely]] {
      float top = -kFloatMax;
      float sum = 0;
      const auto take = [&](float other_top, float other_sum) {
        const float highest = fmaxf(top, other_top);
        sum = add(mul(sum, approx_exp(add(top, -highest))), mul(other_sum, approx_exp(add(other_top, -highest))));
        top = highest;
      };
#pragma unroll 1
      for (int key = lane(); key < call_.keys && is_coarse; key += kLanes) take(exact_score(call_, at, query, key), 1);
      for (int distance = kLanes / 2; distance > 0; distance /= 2) {
        const float other_top = warp_exchange(top, distance);
        take(other_top, warp_exchange(sum, distance));
      }
      if (is_coarse && sum != 0) {
        terms.log_sum = top;
        terms.excess = approx_log2(sum);
      }
    }
  }

  const Piece& piece_;
  const AttentionBackwardCall& call_;
  int unit_;
  Shared& shared_;
};

/// The tiles of rows come first.
template <class Policy>
CMPSHIM_KERNEL(kThreads, 4)
void copy_tiles(const Piece piece) {
  auto unit = static_cast<int>(block_index());
  const int row_blocks = piece.units * piece.rows.count.value;
  const bool of_rows = unit < row_blocks;
  if (!of_rows) unit -= row_blocks;
  const int tile = of_rows ? piece.rows.count.take(unit) : piece.keys.count.take(unit);
  if (piece.skips<Policy>(unit)) return;
  TileCopy<Policy> copy(piece, unit);
  of_rows ? copy.copy_rows(tile) : copy.copy_keys(tile);
}

template <class Policy>
int queue_copies(const Piece& piece) {
  const std::int64_t blocks = std::int64_t{piece.units} * (piece.rows.count.value + piece.keys.count.value);
  return launch(copy_tiles<Policy>, blocks, kThreads, piece.call.stream, piece);
}

template int queue_copies<Half2Policy>(const Piece&);
template int queue_copies<SplitPolicy>(const Piece&);

}  // namespace cmpshim::backward
