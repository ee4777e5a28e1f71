// Copies a piece's operands into scratch, a tile to a block, and works out what each row's scores share.
//
// For half2, K and V first lose a centre. That changes no gradient, since a row of P sums to 1 and a row of dS to 0.
// Where the call has only a part of a row's keys they do not, and gradients.cuh gives the unit up.
#include "kernels/attention/backward/layout.cuh"
#include "kernels/core/streaming.cuh"

namespace cmpshim::backward {

/// Eight lanes share four rows, and each takes eight channels of every 64. A block runs its code only once, so
/// code for other types and layouts would cost more in fetching than the copy itself. `T` is therefore the type of a
/// call that has whole octets, or void for any call.
template <class Policy, class T>
class TileCopy {
  static constexpr bool kHalf2 = kIsHalf2<Policy>;
  static constexpr int kLanes = 8;
  using Values = float[4][8];

 public:
  CMPSHIM_DEVICE TileCopy(const Piece& piece, int unit)
      : piece_(piece), call_(piece.call), unit_(unit), shared_(shared_memory<Shared>()) {
    if constexpr (kHalf2) find_centres();
  }

  CMPSHIM_DEVICE void copy_keys(int tile) const {
    const RowTile at = piece_.row_tile(unit_, 0);
    const int first = (piece_.keys.first + tile) * kSide;
#pragma unroll 1
    for (int which = 0; which < 2; ++which) {
      const HeadTensor tensor = which == 0 ? call_.k : call_.v;
      const Rows rows{tensor.data,
                      tensor.offset(at.batch, at.kv_head, first),
                      tensor.row,
                      tensor.col,
                      piece_.keys_from(tile),
                      which == 0 ? call_.dim : call_.value_dim,
                      kHalf2 ? centre(which) : nullptr};
      float largest[4];
      const int exponent = kHalf2 ? fit(rows, kOperandReach, largest) : 0;
      Moments moments[4];
      for_each_chunk(rows, [&](int chunk, Values& values) {
        scale(values, [&](int) { return power_of_two(exponent); });
        if (kHalf2 && which == 0) for_each_cell<4, 8>([&](int i, int e) { moments[i].take(values[i][e]); });
        store(piece_.key_copy<Policy>(unit_, tile, which * piece_.chunks.value + chunk), values);
      });
      if constexpr (kHalf2) {
        float size[2] = {};
        if (which == 0) {
#pragma unroll
          for (const Moments& of_row : moments) size[0] = fmaxf(size[0], of_row.squared_size(rows.length, kLanes));
          reduce(size);
        }
        TileFits& fits = piece_.key_fits[piece_.key_index(unit_, tile)];
        if (thread_index() == 0)
          (which == 0 ? fits.first : fits.second) = Fit{power_of_two(-exponent), root_of(size[0])};
      }
    }
  }

  CMPSHIM_DEVICE void copy_rows(int tile) const {
    const RowTile at = piece_.row_tile(unit_, tile);
    const int index = piece_.row_index(unit_, tile);
    const auto rows_of = [&](const HeadTensor& t, int length) {
      return Rows{
          t.data, t.offset(at.batch, at.head, at.first_query), t.row, t.col, call_.queries - at.first_query, length,
          nullptr};
    };
    const int query = at.first_query + first_row();
    RowTerms terms[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      terms[i].log_sum = query + i < call_.queries ? call_.log_sum_at(at.batch, at.head, query + i) : kInfinity;
    const Rows q = rows_of(call_.q, call_.dim);
    const Rows d_out = rows_of(call_.d_out, call_.value_dim);
    float largest[4];
    const int of_q = kHalf2 ? fit(q, kOperandReach, largest) : 0;
    const int of_d_out = fit(d_out, kGradientReach, largest);
    if (kHalf2 && thread_index() == 0)
      piece_.row_fits[index] = {{power_of_two(-of_q), 0}, {power_of_two(-of_d_out), 0}};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int exponent = kHalf2 && largest[i] != 0 ? fitting_exponent(largest[i], kCopyExponent) : of_d_out;
      terms[i].unscale = power_of_two(-exponent);
      terms[i].share = power_of_two(clamped(of_d_out - exponent, -126, 0));
    }
    copy_gradient(d_out, rows_of(call_.out, call_.value_dim), tile, terms);
    copy_queries(q, tile, power_of_two(of_q), terms);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      check_log_sum(at, query + i, largest[i] == 0, terms[i]);
      const std::int64_t row = std::int64_t{index} * kSide + first_row() + i;
      if (lane() == 0) piece_.terms[row] = terms[i];
      if (kHalf2 && lane() == 0 && piece_.keys.first == 0) piece_.weight_sums[row] = 0;
    }
  }

 private:
  struct Shared {
    alignas(16) float centres[2 * kLargestHead];
    float scratch[Tile::kWarps][2];
  };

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
  static CMPSHIM_DEVICE int first_row() { return thread_index() / kLanes * 4; }
  static CMPSHIM_DEVICE int first_col(int chunk) { return chunk * kSide + 8 * lane(); }

  /// Of K, or of V.
  CMPSHIM_DEVICE const float* centre(int which) const { return shared_.centres + which * piece_.chunks.value * kSide; }

  template <class F>
  CMPSHIM_DEVICE void with_element(F f) const {
    if constexpr (std::is_void_v<T>) {
      with_type(call_.type, f);
    } else {
      f(T{});
    }
  }

  /// What lies past the end reads as zero.
  CMPSHIM_DEVICE void load(const Rows& rows, int chunk, Values& values) const {
    const int col = first_col(chunk);
    const std::int64_t corner = rows.origin + first_row() * rows.row_step;
    const auto exists = [&](int i) { return first_row() + i < rows.count; };
    with_element([&]<class E>(E) {
      Octet<E> octets[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        octets[i].load(std::bool_constant<!std::is_void_v<T>>(), rows.data, corner + i * rows.row_step, col,
                       exists(i) ? rows.length : 0, rows.col_step);
      }
      for_each_cell<4, 8>([&](int i, int e) { values[i][e] = octets[i][e]; });
    });
    if (rows.centre == nullptr) return;
    for_each_cell<4, 8>([&](int i, int e) { values[i][e] = exists(i) ? add(values[i][e], -rows.centre[col + e]) : 0; });
  }

  /// f(chunk, this thread's values)
  template <class F>
  CMPSHIM_DEVICE void for_each_chunk(const Rows& rows, F f) const {
#pragma unroll 1
    for (int chunk = 0; chunk * kSide < rows.length; ++chunk) {
      Values values;
      load(rows, chunk, values);
      f(chunk, values);
    }
  }

  template <class Factor>
  static CMPSHIM_DEVICE void scale(Values& values, Factor of_row) {
    if constexpr (kHalf2) for_each_cell<4, 8>([&](int i, int e) { values[i][e] = mul(values[i][e], of_row(i)); });
  }

  static CMPSHIM_DEVICE void store(Chunk* tile, const Values& values) {
#pragma unroll
    for (int first = 0; first < 8; first += 4)
      store_square<Policy>(tile, first_row(), first_col(0) + first, [&](int i, int j) { return values[i][first + j]; });
  }

  CMPSHIM_DEVICE void reduce(float (&largest)[2]) const {
    barrier();
    block_reduce(largest, shared_.scratch, LargerOrNan());
  }

  /// The means of a sample of K and of V, which are the same for every block. They are 0 in the padding.
  CMPSHIM_DEVICE void find_centres() const {
    constexpr int kLog2Sample = 5;
    const int log2 = smaller(exponent_of(static_cast<float>(call_.keys)), +kLog2Sample);
    const int between = call_.keys >> log2;
    const int first_key = (call_.keys - (between << log2) + between) / 2;
    const RowTile at = piece_.row_tile(unit_, 0);
    const int width = piece_.chunks.value * kSide;
#pragma unroll 1
    for (int place = thread_index(); place < piece_.key_tiles_across * kSide; place += kThreads) {
      const HeadTensor t = place < width ? call_.k : call_.v;
      const int col = place < width ? place : place - width;
      float sum = 0;
      if (col < (place < width ? call_.dim : call_.value_dim)) {
        with_element([&]<class E>(E) {
          const auto* from =
              static_cast<const typename E::Bits*>(t.data) + t.offset(at.batch, at.kv_head, first_key) + col * t.col;
          typename E::Bits sample[1 << kLog2Sample];
#pragma unroll
          for (int i = 0; i < 1 << kLog2Sample; ++i, from += between * t.row)
            sample[i] = i < 1 << log2 ? load_readonly(from) : 0;
#pragma unroll
          for (const auto bits : sample) sum = add(sum, to_float<E>(bits));
        });
      }
      shared_.centres[place] = mul(sum, power_of_two(-log2));
    }
    barrier();
  }

  /// Gives each row's largest magnitude, and returns the exponent of the tile's scale. Half2 gives up on values that
  /// are not finite, and on rows that are so much smaller than their neighbours that they would be lost beside them.
  CMPSHIM_DEVICE int fit(const Rows& rows, int reach, float (&largest)[4]) const {
    // Magnitudes compare as integers, and a NaN's is then the largest.
    Word sizes[4] = {};
    for_each_chunk(rows, [&](int, const Values& values) {
      for_each_cell<4, 8>([&](int i, int e) { sizes[i] = std::max(sizes[i], as_word(values[i][e]) & 0x7fffffffU); });
    });
    float extremes[2] = {0, -kInfinity};  // the largest row, and minus the least that is not zero
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      for (int distance = kLanes / 2; distance > 0; distance /= 2)
        sizes[i] = std::max(sizes[i], as_word(warp_exchange(as_float(sizes[i]), distance)));
      largest[i] = as_float(sizes[i]);
      extremes[0] = larger_or_nan(largest[i], extremes[0]);
      if (largest[i] > 0) extremes[1] = fmaxf(extremes[1], -largest[i]);
    }
    if constexpr (kHalf2) reduce(extremes);
    if (!kHalf2 || extremes[0] == 0) return 0;
    const int exponent = exponent_of(extremes[0]);
    if (exponent > reach || exponent < -reach || extremes[0] > mul(extremes[1], -0x1p17F)) piece_.give_up(unit_);
    return fitting_exponent(extremes[0], kCopyExponent);
  }

  CMPSHIM_DEVICE void copy_gradient(const Rows& d_out, const Rows& out, int tile, RowTerms (&terms)[4]) const {
    for_each_chunk(d_out, [&](int chunk, Values& values) {
      Values outputs;
      load(out, chunk, outputs);
      scale(values, [&](int i) { return power_of_two(-exponent_of(terms[i].unscale)); });
      store(piece_.row_copy<Policy>(unit_, tile, piece_.chunks.value + chunk), values);
#pragma unroll
      for (int e = 0; e < 8; ++e) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          terms[i].whole_delta = SplitPolicy::mul_add(values[i][e], outputs[i][e], terms[i].whole_delta);
          if constexpr (kHalf2) {
            const float centred = add(outputs[i][e], -centre(1)[first_col(chunk) + e]);
            terms[i].delta = SplitPolicy::mul_add(values[i][e], centred, terms[i].delta);
          }
        }
      }
    });
#pragma unroll
    for (RowTerms& of_row : terms) {
      of_row.whole_delta = warp_sum(of_row.whole_delta, kLanes);
      of_row.delta = kHalf2 ? warp_sum(of_row.delta, kLanes) : of_row.whole_delta;
    }
  }

  CMPSHIM_DEVICE void copy_queries(const Rows& q, int tile, float factor, RowTerms (&terms)[4]) const {
    Moments moments[4];
    for_each_chunk(q, [&](int chunk, Values& values) {
      if constexpr (kHalf2) {
        for_each_cell<4, 8>([&](int i, int e) {
          terms[i].shift = SplitPolicy::mul_add(values[i][e], centre(0)[first_col(chunk) + e], terms[i].shift);
          moments[i].take(mul(values[i][e], factor));
        });
      }
      scale(values, [&](int) { return factor; });
      store(piece_.row_copy<Policy>(unit_, tile, chunk), values);
      scale(values, [&](int i) { return terms[i].share; });
      if constexpr (kHalf2) store(piece_.row_copy<Policy>(unit_, tile, piece_.key_tiles_across + chunk), values);
    });
#pragma unroll
    for (int i = 0; i < 4 && kHalf2; ++i) {
      terms[i].shift = mul(warp_sum(terms[i].shift, kLanes), call_.scale);
      terms[i].size = root_of(moments[i].squared_size(q.length, kLanes));
    }
  }

  /// A row with no gradient needs no weights, but a NaN among them must still show.
  CMPSHIM_DEVICE void check_log_sum(const RowTile& at, int query, bool is_blank, RowTerms& terms) const {
    const float given = terms.log_sum;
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
      if (is_coarse && sum != 0 && !outweighs(given, log_sum(top, sum), call_.most_missing(false))) {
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
template <class Policy, class T>
CMPSHIM_KERNEL(kThreads, std::is_void_v<T> ? 3 : 4)
void copy_tiles(const Piece piece) {
  auto unit = static_cast<int>(block_index());
  const int row_blocks = piece.units * piece.rows.count.value;
  const bool of_rows = unit < row_blocks;
  if (!of_rows) unit -= row_blocks;
  const int tile = of_rows ? piece.rows.count.take(unit) : piece.keys.count.take(unit);
  if (piece.skips<Policy>(unit)) return;
  const TileCopy<Policy, T> copy(piece, unit);
  of_rows ? copy.copy_rows(tile) : copy.copy_keys(tile);
}

template <class Policy>
int queue_copies(const Piece& piece) {
  const std::int64_t blocks = std::int64_t{piece.units} * (piece.rows.count.value + piece.keys.count.value);
  const AttentionBackwardCall& c = piece.call;
  const bool is_plain = c.has_whole_octets() && c.d_out.has_whole_octets(c.value_dim);
  return for_type(c.type, [&]<class T>(T) {
    using Usual = std::conditional_t<kIsHalf2<Policy> != kIsF32<T>, T, void>;
    return launch(is_plain ? copy_tiles<Policy, Usual> : copy_tiles<Policy, void>, blocks, kThreads, c.stream, piece);
  });
}

template int queue_copies<Half2Policy>(const Piece&);
template int queue_copies<SplitPolicy>(const Piece&);

}  // namespace cmpshim::backward
