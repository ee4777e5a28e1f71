// Makes the panels that PackedSource reads, from any source, in two launches.
//
// In the first, a block takes some consecutive stages of one tile's rows, and scales them all alike, from a sample.
// The second gives each row its fit. Where the first met outliers, it packs the rows again, each with its own scale.
#pragma once

#include <algorithm>

#include "kernels/core/range_guard.cuh"
#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

/// This thread's part of a sample. Every block of the same rows takes the same, so they all find the same scale.
template <int Rows, class Source>
CMPSHIM_DEVICE typename Source::Bits sampled_element(const Source& source) {
  const auto thread = static_cast<Word>(thread_index());
  const auto k = static_cast<int>(std::uint64_t{thread * 0x9e3779b9U} * source.depth >> 32);
  return source.element(smaller(static_cast<int>(thread % Rows), source.rows - 1), k);
}

/// Scaling fp16 down loses its smallest values. Below 2^8 there is no need: sums against values near 1 stay in range.
template <class T>
CMPSHIM_DEVICE int needed_exponent(int to_one) {
  return kIsF16<T> && to_one < 0 && to_one > -8 ? 0 : to_one;
}

template <class Tile>
struct PackingShared {
  float sample[Tile::kWarps][2];
  float narrowed[Tile::kWarps][1];
};

/// What one block of the first launch packs.
struct PackingJob {
  /// A thread's values of one stage add up to about 100. Beyond this sum a product could overflow, or the rows that
  /// are not outliers would be judged by the exposure of those that are.
  static constexpr float kOutlier = 1024;

  int batch;
  int line;
  int group;

  CMPSHIM_DEVICE explicit PackingJob(const Packing& packing) : batch(static_cast<int>(block_index())) {
    group = packing.groups.take(batch);
    line = packing.lines.take(batch);
  }

  /// `source` has the line's `Rows` rows.
  template <class Tile, int Rows, class Source>
  CMPSHIM_DEVICE void pack(const Source& source, const Packing& packing, PackingShared<Tile>& shared) const {
    using Packed = Panel<Rows, Tile::kSteps, 0>;
    constexpr int kDepth = Tile::kSteps * Half2Policy::kPerWord;
    const int first = group * packing.group_stages;
    const int stages = smaller(packing.group_stages, packing.stages - first);
    const Source rest = source.part(first * kDepth, source.depth - first * kDepth);
    TileLoader<Half2Policy, Source, Packed, Tile::kThreads, ScalingF16::as_other_types> loader(rest);
    Packed* to = reinterpret_cast<Packed*>(packing.panels_of<Tile>(batch, line)) + first;
    const auto sampled = sampled_element<Rows>(source);  // on its way during the fetch
    loader.fetch(0);
    const float size = fabsf(to_float<typename Source::Element>(sampled));
    // A geometric mean follows the bulk of the values, so that outliers stand out.
    float sample[2] = {size != 0 ? static_cast<float>(exponent_of(size)) : 0, size != 0 ? 1.0F : 0.0F};
    block_reduce(sample, shared.sample, Plus());
    const int to_one = clamped(static_cast<int>(mul(-sample[0], approx_reciprocal(fmaxf(sample[1], 1)))), -60, 60);
    const int exponent = needed_exponent<typename Source::Element>(to_one);
    loader.set_scale(exponent);
    bool has_outliers = false;
#pragma unroll 1
    for (int stage = 1; true; ++stage) {
      loader.arrive();
      const float limit = add(loader.narrowed_sum, mul(kOutlier, power_of_two(exponent - to_one)));
      loader.store(*to++);
      has_outliers |= !(loader.narrowed_sum < limit);
      if (stage == stages) break;
      loader.fetch(stage * kDepth);
    }
    float most[1] = {has_outliers ? kInfinity : loader.narrowed_bound()};
    block_reduce(most, shared.narrowed, Larger());
    if (thread_index() == 0) packing.fits_of(batch, line)[group] = {exponent, most[0]};
  }
};

/// The rows that one block of the second launch fits. Its threads are `kRows` across, and a stage's steps deep.
template <class Tile>
struct FittingJob {
  static constexpr int kRows = Tile::kThreads / Tile::kSteps;
  static constexpr int kPerLine = (Tile::kRows > Tile::kCols ? Tile::kRows : Tile::kCols) / kRows;

  struct Shared {
    float sizes[3][Tile::kSteps][kRows];
  };

  int batch = static_cast<int>(block_index() / kPerLine);
  int line;
  int row = static_cast<int>(block_index() % kPerLine) * kRows + thread_index() % kRows;
  int step = thread_index() / kRows;

  CMPSHIM_DEVICE explicit FittingJob(const Packing& packing) : line(packing.lines.take(batch)) {}

  /// `source` has the line's `Rows` rows.
  template <int Rows, class Source>
  CMPSHIM_DEVICE void fit(const Source& source, const Packing& packing, Shared& shared) const {
    if (row >= Rows) return;
    const PanelFit* first = packing.fits_of(batch, line);
    PanelFit fit{first->exponent, 0};
#pragma unroll 1
    for (int group = thread_index() % 32; group < packing.groups.value; group += 32)
      fit.narrowed = add(fit.narrowed, first[group].narrowed);
    fit.narrowed = warp_sum(fit.narrowed);
    if (!(fit.narrowed <= kFloatMax)) {
      fit = fit_of_row(source, shared);
      const float scale = power_of_two(fit.exponent);
      Word* const to = reinterpret_cast<Word*>(packing.panels_of<Tile>(batch, line)) + row;
      for_each_pair(source, [&](int at, float low, float high) {
        to[std::int64_t{at} * Rows] = half2_from(mul(low, scale), mul(high, scale));
      });
    }
    if (step != 0) return;
    RowFits& four = packing.row_fits_of<Tile>(batch, line)[row / 4];
    four.exponent[row % 4] = fit.exponent;
    four.narrowed[row % 4] = fit.narrowed;
  }

 private:
  /// f(step, the values of its two k), for this thread's part of its row.
  template <class Source, class F>
  CMPSHIM_DEVICE void for_each_pair(const Source& source, F f) const {
    constexpr int kAtOnce = 8;
    const int own = smaller(row, source.rows - 1);
#pragma unroll 1
    for (int first = step; 2 * first < source.depth; first += kAtOnce * Tile::kSteps) {
      typename Source::Bits bits[kAtOnce][2];
      const auto k = [&](int i, int half) { return 2 * (first + i * Tile::kSteps) + half; };
      for_each_cell<kAtOnce, 2>(
          [&](int i, int half) { bits[i][half] = source.element(own, smaller(k(i, half), source.depth - 1)); });
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        using T = typename Source::Element;
        if (k(i, 0) < source.depth)
          f(k(i, 0) / 2, to_float<T>(bits[i][0]), k(i, 1) < source.depth ? to_float<T>(bits[i][1]) : 0);
      }
    }
  }

  /// The mean magnitude goes to about 1, unless the largest would then pass 2^11.
  template <class Source>
  CMPSHIM_DEVICE PanelFit fit_of_row(const Source& source, Shared& shared) const {
    float sum = 0;
    float count = 0;
    float largest = 0;
    for_each_pair(source, [&](int, float low, float high) {
      sum = add(sum, add(fabsf(low), fabsf(high)));
      count = add(count, low != 0 || high != 0 ? 2.0F : 0.0F);
      largest = fmaxf(largest, fmaxf(fabsf(low), fabsf(high)));
    });
    shared.sizes[0][step][row % kRows] = sum;
    shared.sizes[1][step][row % kRows] = count;
    shared.sizes[2][step][row % kRows] = largest;
    barrier();
    sum = count = 0;
#pragma unroll 4
    for (int other = 0; other < Tile::kSteps; ++other) {
      sum = add(sum, shared.sizes[0][other][row % kRows]);
      count = add(count, shared.sizes[1][other][row % kRows]);
      largest = fmaxf(largest, shared.sizes[2][other][row % kRows]);
    }
    const int for_mean = needed_exponent<typename Source::Element>(exponent_to_one(sum, count));
    const int exponent = clamped(smaller(for_mean, 10 - exponent_of(largest)), -60, 60);
    // A row that holds Inf or NaN has only such outputs, and those are computed again whatever its bound.
    return {exponent, largest <= kFloatMax && sum == sum ? mul(mul(sum, power_of_two(exponent)), 1.0625F) : 0};
  }
};

/// The host's side, for a batch of products with so many tiles each way. Scratch holds the panels, the rows' fits, the
/// panels' fits, and then the parts of a split K.
template <class Tile>
struct PackingPlan {
  std::int64_t batch, tile_rows, tile_cols, depth;

  /// It has room for a fit for every stage, so that a smaller product never needs more.
  [[nodiscard]] std::size_t bytes() const {
    return sizeof(Chunk) * (panel_chunks() + rows() / 2 + ceil_div<std::int64_t>(lines() * stages(), 2));
  }

  [[nodiscard]] std::int64_t blocks() const { return lines() * groups(); }
  [[nodiscard]] std::int64_t fitting_blocks() const { return lines() * FittingJob<Tile>::kPerLine; }

  [[nodiscard]] Packing in(Scratch scratch) const {
    auto* const panels = static_cast<Chunk*>(scratch.data);
    return {panels,
            reinterpret_cast<RowFits*>(panels + panel_chunks()),
            reinterpret_cast<PanelFit*>(panels + panel_chunks() + rows() / 2),
            static_cast<int>(stages()),
            static_cast<int>(group_stages()),
            static_cast<unsigned>(tile_rows),
            static_cast<unsigned>(tile_cols),
            Divisor(groups()),
            Divisor(tile_rows + tile_cols)};
  }

  [[nodiscard]] Scratch rest_of(Scratch scratch) const {
    return {static_cast<char*>(scratch.data) + bytes(), scratch.bytes - bytes()};
  }

  /// The product's loop only copies. Packing reads and writes each value, at about three quarters of the bandwidth.
  void add_to(Work& work) const {
    const auto values = static_cast<double>(panel_chunks()) * kPerChunk<F16>;
    work.efficiency *= 1.075;
    work.operations[Family::fmul_fadd] += values;
    work.operations[Family::narrow] += values / 2;
    work.bytes_apart += 5.5 * values;
    work.latency += 5e-6;
  }

 private:
  /// An empty sum has a stage of zeros.
  [[nodiscard]] std::int64_t stages() const {
    return ceil_div<std::int64_t>(std::max<std::int64_t>(depth, 1), 2 * Tile::kSteps);
  }
  [[nodiscard]] std::int64_t lines() const { return batch * (tile_rows + tile_cols); }
  [[nodiscard]] std::int64_t groups() const { return ceil_div(stages(), group_stages()); }

  /// Small products need many blocks to hide the latency of their loads, and large ones few samples.
  [[nodiscard]] std::int64_t group_stages() const { return std::clamp<std::int64_t>(lines() * stages() / 512, 1, 8); }

  [[nodiscard]] std::int64_t rows() const { return batch * (tile_rows * Tile::kRows + tile_cols * Tile::kCols); }
  [[nodiscard]] std::int64_t panel_chunks() const { return rows() * stages() * (Tile::kSteps / 4); }
};

}  // namespace cmpshim
