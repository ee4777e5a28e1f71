// Keeps fp16's narrow range from spoiling a half2 product.
//
// Before the loop, power-of-two scales move the operands to about 1: a sample of each tile, or for packed operands,
// each row that needs it. That is done for speed. Correctness rests on the check afterwards, which holds for any input:
//
// - Overflow leaves Inf or NaN in the fp32 total.
// - Underflow costs at most 2^-25 in each HFMA2, and 2^-25 * |b| for each value of A narrowed to fp16, and likewise
//   for B. An output is sound when all that stays below kUnderflowShare * sum|a*b|, so it is enough to show that
//   sum|a*b| reaches a floor. The total nearly always shows it. Where it has cancelled, the products still in shared
//   memory do, or else the first ones.
//
// The few outputs that stay in doubt are computed again in fp32, one by one. If there are many, the whole tile is.
#pragma once

#include "kernels/core/main_loop.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

inline constexpr float kUnderflowShare = 0x1p-8F;

/// The least sum|a*b| that makes underflow harmless, where `exposure` counts the chances to lose 2^-25. The constant
/// keeps short sums within the typical bound too.
CMPSHIM_DEVICE float underflow_floor(float exposure) { return mul(add(exposure, 256.0F), 0x1p-25F / kUnderflowShare); }

/// The power of two that moves values to about 1, given the sum of `count` magnitudes that are not zero.
CMPSHIM_DEVICE int exponent_to_one(float sum, float count) {
  return count == 0 ? 0 : clamped(-exponent_of(mul(sum, approx_reciprocal(count))), -60, 60);
}

template <class Tile, class SourceA, class SourceB>
struct RangeGuard {
  static constexpr int kRows = Tile::kThreadRows;
  static constexpr int kCols = Tile::kThreadCols;
  static constexpr int kMostRepairs = 2 * Tile::kWarps;
  using Totals = float[kRows][kCols];
  using Cells = std::uint64_t;  ///< bit i * kCols + j stands for a thread's total[i][j]

  struct Shared {
    float sample[Tile::kWarps][5];
    float narrowed[Tile::kWarps][2];
    float doubts[2][Tile::kWarps][1];
    bool blank[Tile::kRows + Tile::kCols];
  };

  const SourceA& a;
  const SourceB& b;
  Shared& shared;
  int exponent = 0;  ///< the loop's totals are 2^exponent times the true ones, unless the operands are packed

  template <class Loop>
  CMPSHIM_DEVICE void choose_scales(Loop& loop) {
    if constexpr (!kIsPacked<SourceA>) sample_scales(loop);
  }

  /// Gives the true totals, or returns false on every thread if the tile must be computed again. A total that reaches
  /// `limit` is not trusted, since its error could carry the output over the top of its type.
  template <class Loop>
  CMPSHIM_DEVICE bool settle(Loop& loop, typename Tile::Stage (&stages)[2], float limit, Totals& total) {
    const Scales scales = scales_of(loop);
    const float floor = underflow_floor(add(static_cast<float>(a.depth), scales.narrowed));
    const float ceiling = fminf(limit, kFloatMax);
    float least = kFloatMax;
    float sum = 0;
    for_each_cell<kRows, kCols>([&](int i, int j) {
      total[i][j] = mul(loop.sums.total[i][j], power_of_two(-scales.of_rows[i] - scales.of_cols[j]));
      least = fminf(least, fabsf(loop.sums.total[i][j]));
      sum = add(sum, fabsf(total[i][j]));
    });

    Cells small = 0;
    Cells large = 0;
    if (!(least >= floor && sum < ceiling)) {
      for_each_cell<kRows, kCols>([&](int i, int j) {
        if (!(fabsf(loop.sums.total[i][j]) >= floor)) small |= cell(i, j);
        if (!(fabsf(total[i][j]) < ceiling)) large |= cell(i, j);
      });
      const Cells real = cells_where([&](int row) { return row < a.rows; }, [&](int col) { return col < b.rows; });
      large &= real;
      small = without_evidence(small & real & ~large, stages, a.depth > Loop::kDepth ? 2 : 1, floor);
    }
    if (!barrier_any((small | large) != 0)) return true;

    if (too_many(small | large, shared.doubts[0])) {
      small &= cells_with_no_blank_operand();
      if constexpr (std::is_base_of_v<MatrixSource<typename SourceB::Element>, SourceB> &&
                    std::is_same_v<SourceA, SourceB>)
        small = without_early_evidence(small, mul(floor, scales.largest_unscale()));
      if (too_many(small | large, shared.doubts[1])) return false;
    }
    repair(small | large, total);
    return true;
  }

 private:
  static CMPSHIM_DEVICE Cells cell(int i, int j) { return Cells{1} << (i * kCols + j); }

  template <class Loop>
  CMPSHIM_DEVICE void sample_scales(Loop& loop) {
    float sample[5] = {};
    int exponents[2] = {};
    loop.a.sample(sample[0], sample[1], exponents[0]);
    loop.b.sample(sample[2], sample[3], exponents[1]);
    sample[4] = static_cast<float>(exponents[0]);
    block_reduce(sample, shared.sample, Plus());
    if constexpr (kIsF16<typename SourceA::Element>) {
      // Only upwards, which is exact. The bulk of the products goes to about 2^-4, which leaves room for outlier
      // channels that the sample has missed; but outlier tokens must not carry their mean past 4. In case A's sample
      // was misleading, B goes past about 4 only for an A as small as gradients are, and never far past 2^7.
      const auto mean = [&](int of, int count) { return mul(sample[of], approx_reciprocal(fmaxf(sample[count], 1))); };
      const float of_a = add(mean(4, 1), 1.1F);
      const float bulk = approx_exp2(fmaxf(of_a, clamped(add(of_a, 3.0F), -11.0F, -6.0F)));
      exponent = smaller(-5 - exponent_of(mul(bulk, mean(2, 3))), 1 - exponent_of(mul(mean(0, 1), mean(2, 3))));
      exponent = sample[3] == 0 ? 0 : clamped(exponent, 0, 15);
      loop.b.set_scale(exponent);
    } else {
      const int to_one_a = exponent_to_one(sample[0], sample[1]);
      const int to_one_b = exponent_to_one(sample[2], sample[3]);
      exponent = to_one_a + to_one_b;
      loop.a.set_scale(to_one_a);
      loop.b.set_scale(to_one_b);
    }
  }

  /// Of a thread's outputs. The loop's total is 2^(of_rows[i] + of_cols[j]) times the true one.
  struct Scales {
    int of_rows[kRows];
    int of_cols[kCols];
    float narrowed;  ///< a bound on the sum of the magnitudes that any of them has had narrowed

    CMPSHIM_DEVICE float largest_unscale() const {
      int least[2] = {of_rows[0], of_cols[0]};
      for_each_cell<1, kRows>([&](int, int i) { least[0] = smaller(least[0], of_rows[i]); });
      for_each_cell<1, kCols>([&](int, int j) { least[1] = smaller(least[1], of_cols[j]); });
      return power_of_two(-least[0] - least[1]);
    }
  };

  /// Returns the largest `narrowed`.
  template <int Count, class Place>
  static CMPSHIM_DEVICE float read_fits(const RowFits* fits, Place place, int (&exponents)[Count]) {
    float most = 0;
#pragma unroll
    for (int first = 0; first < Count; first += 4) {
      const RowFits four = fits[place(opaque(thread_index()), first) >> 2];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        exponents[first + i] = four.exponent[i];
        most = fmaxf(most, four.narrowed[i]);
      }
    }
    return most;
  }

  template <class Loop>
  CMPSHIM_DEVICE Scales scales_of(const Loop& loop) {
    Scales scales{};
    if constexpr (kIsPacked<SourceA>) {
      scales.narrowed = add(read_fits(a.fits, Tile::row, scales.of_rows), read_fits(b.fits, Tile::col, scales.of_cols));
    } else {
      fill(scales.of_rows, exponent);
    }
    if constexpr (decltype(loop.a)::kNarrows) {
      float most[2] = {loop.a.narrowed_bound(), loop.b.narrowed_bound()};
      block_reduce(most, shared.narrowed, LargerOrNan());
      scales.narrowed = add(most[0], most[1]);
    }
    return scales;
  }

  template <class RowTest, class ColTest>
  static CMPSHIM_DEVICE Cells cells_where(RowTest row_test, ColTest col_test) {
    Cells line = 0;
    Cells cells = 0;
#pragma unroll
    for (int j = 0; j < kCols; ++j) line |= col_test(Tile::col(thread_index(), j)) ? cell(0, j) : 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) cells |= row_test(Tile::row(thread_index(), i)) ? line << (i * kCols) : 0;
    return cells;
  }

  /// Those of `cells` whose products in shared memory do not reach `floor`. A few products are mostly enough.
  static CMPSHIM_DEVICE Cells without_evidence(Cells cells, typename Tile::Stage (&stages)[2], int filled,
                                               float floor) {
    for (Cells rest = cells; rest != 0; rest &= rest - 1) {
      const int index = lowest_bit(rest);
      const int row = Tile::row(thread_index(), index / kCols);
      const int col = Tile::col(thread_index(), index % kCols);
      Word sizes = 0;
#pragma unroll 1
      for (int first = 0; first < filled * Tile::kSteps; first += 4) {
        auto& stage = stages[first / Tile::kSteps];
        const int of_a = Tile::PanelA::offset(first % Tile::kSteps, row);
        const int of_b = Tile::PanelB::offset(first % Tile::kSteps, col);
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          sizes = half2_mul_add(half2_abs(stage.a.template at<Word>(of_a, step, 0)),
                                half2_abs(stage.b.template at<Word>(of_b, step, 0)), sizes);
        }
        if (add(half2_low(sizes), half2_high(sizes)) > mul(floor, 1.0625F)) {
          cells &= ~(Cells{1} << index);
          break;
        }
      }
    }
    return cells;
  }

  /// The same from the first products of two matrices, for rows that end in zeros, as causal attention's weights do.
  /// A thread with many cells has more than cancellation to blame, and does not try.
  CMPSHIM_DEVICE Cells without_early_evidence(Cells cells, float true_floor) const {
    constexpr int kProducts = 16;
    if (count_bits(cells) > 8 || !(true_floor >= 0x1p-100F)) return cells;
#pragma unroll 1
    for (Cells rest = cells; rest != 0; rest &= rest - 1) {
      const int index = lowest_bit(rest);
      const int row = Tile::row(opaque(thread_index()), index / kCols);
      const int col = Tile::col(opaque(thread_index()), index % kCols);
      float sizes = 0;
#pragma unroll 1
      for (int k = 0; k < smaller(a.depth, kProducts) && !(sizes > true_floor); ++k)
        sizes = add(sizes, fabsf(mul(afresh(a).at(row, k), afresh(b).at(col, k))));
      if (sizes > true_floor) cells &= ~(Cells{1} << index);
    }
    return cells;
  }

  static CMPSHIM_DEVICE bool too_many(Cells cells, float (&scratch)[Tile::kWarps][1]) {
    float count[1] = {static_cast<float>(count_bits(cells))};
    block_reduce(count, scratch, Plus());
    return count[0] > kMostRepairs;
  }

  /// For a cold loop. The assembler would otherwise hold the layout in a form that suits it, and not the main loop.
  template <class Source>
  static CMPSHIM_DEVICE Source afresh(Source source) {
    if constexpr (requires { source.k_major = true; }) source.k_major = opaque(static_cast<int>(source.k_major)) != 0;
    return source;
  }

  /// Marks those of the first `Rows` rows that are all zeros, or past the end. Each lane has a row, and neighbouring
  /// rows are in different warps. Most show a value at once, and all of a warp then shares the search in the rest.
  template <int Rows, class Source>
  static CMPSHIM_DEVICE void mark_blank(const Source& source, bool* marks) {
    static_assert(Rows <= Tile::kThreads);
    const int lane = thread_index() % 32;
    const auto row_of = [](int of_lane) { return of_lane * Tile::kWarps + thread_index() / 32; };
    Word blank = warp_ballot(row_of(lane) < smaller(source.rows, Rows));
#pragma unroll 1
    for (int k = 0; warp_ballot(blank != 0 && k < source.depth) != 0;) {
      int log2 = 0;
      while (1 << log2 < count_bits(blank)) ++log2;
      Word rest = blank;
      for (int n = lane & ((1 << log2) - 1); n > 0 && (rest & (rest - 1)) != 0; --n) rest &= rest - 1;
      const int owner = lowest_bit(rest);
      Word found = 0;
#pragma unroll 1
      do {
        const Source cold = afresh(source);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          if (cold.at(row_of(owner), smaller(k + 8 * (lane >> log2) + i, source.depth - 1)) != 0) found = 1U << owner;
        }
        k += 8 * 32 >> log2;
      } while (warp_ballot(found != 0 || k >= source.depth) == 0);
#pragma unroll
      for (int distance = 16; distance > 0; distance /= 2) found |= warp_read(found, lane ^ distance);
      blank &= ~found;
    }
    if (row_of(lane) < Rows) marks[row_of(lane)] = row_of(lane) >= source.rows || (blank >> lane & 1) != 0;
  }

  /// Rows of zeros are common (padding, unused tokens), and their outputs are exact.
  CMPSHIM_DEVICE Cells cells_with_no_blank_operand() {
    mark_blank<Tile::kRows>(a, shared.blank);
    mark_blank<Tile::kCols>(b, shared.blank + Tile::kRows);
    barrier();
    return cells_where([&](int row) { return !shared.blank[row]; },
                       [&](int col) { return !shared.blank[Tile::kRows + col]; });
  }

  /// Each warp computes its own doubtful outputs again, with its lanes along K.
  CMPSHIM_DEVICE void repair(Cells cells, Totals& total) {
    const int lane = thread_index() % 32;
    for (Word waiting = warp_ballot(cells != 0); waiting != 0; waiting = warp_ballot(cells != 0)) {
      const int owner = lowest_bit(waiting);
      const int index = static_cast<int>(warp_read(lowest_bit(cells), owner));
      const int row = Tile::row(thread_index() - lane + owner, index / kCols);
      const int col = Tile::col(thread_index() - lane + owner, index % kCols);
      float sum = 0;
#pragma unroll 4
      for (int k = lane; k < a.depth; k += 32) sum = SplitPolicy::mul_add(a.at(row, k), b.at(col, k), sum);
      sum = warp_sum(sum);
      if (lane == owner) {
        for_each_cell<kRows, kCols>([&](int i, int j) { total[i][j] = i * kCols + j == index ? sum : total[i][j]; });
        cells &= cells - 1;
      }
    }
  }
};

}  // namespace cmpshim
