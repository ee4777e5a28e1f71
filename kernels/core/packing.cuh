// Makes the panels that PackedSource reads, from any source. A block takes some consecutive stages of one tile's rows.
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

template <class Tile>
struct PackingShared {
  float sample[Tile::kWarps][2];
  float narrowed[Tile::kWarps][1];
};

/// What one block packs.
struct PackingJob {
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
    float sample[2] = {size, size != 0 ? 1.0F : 0.0F};
    block_reduce(sample, shared.sample, Plus());
    int exponent = exponent_to_one(sample[0], sample[1]);
    // Scaling fp16 down loses its smallest values. Below 2^8 there is no need: runs against values near 1 stay in
    // range.
    if (kIsF16<typename Source::Element> && exponent < 0) exponent = smaller(exponent + 7, 0);
    loader.set_scale(exponent);
#pragma unroll 1
    for (int stage = 1; true; ++stage) {
      loader.arrive();
      loader.store(*to++);
      if (stage == stages) break;
      loader.fetch(stage * kDepth);
    }
    float most[1] = {loader.narrowed_bound()};
    block_reduce(most, shared.narrowed, LargerOrNan());
    if (thread_index() == 0) packing.fits_of(batch, line)[group] = {exponent, most[0]};
  }
};

/// The host's side, for a batch of products with so many tiles each way. Scratch holds the panels, their fits, and then
/// the parts of a split K.
template <class Tile>
struct PackingPlan {
  std::int64_t batch, tile_rows, tile_cols, depth;

  /// It has room for a fit for every stage, so that a smaller product never needs more.
  [[nodiscard]] std::size_t bytes() const {
    return sizeof(Chunk) * (panel_chunks() + ceil_div<std::int64_t>(lines() * stages(), 2));
  }

  [[nodiscard]] std::int64_t blocks() const { return lines() * groups(); }

  [[nodiscard]] Packing in(Scratch scratch) const {
    auto* const panels = static_cast<Chunk*>(scratch.data);
    return {panels,
            reinterpret_cast<PanelFit*>(panels + panel_chunks()),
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

  /// Packing does not overlap with the product. Moving a value costs about as much as 40 instructions.
  void add_to(Work& work) const {
    const auto values = static_cast<double>(panel_chunks()) * kPerChunk<F16>;
    work.efficiency *= 1.05;
    work.operations[Family::hfma2_mma] += 40 * values;
    work.operations[Family::fmul_fadd] += values;
    work.operations[Family::narrow] += values / 2;
    work.bytes += 2 * static_cast<double>(bytes());
    work.latency += 3e-6;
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

  [[nodiscard]] std::int64_t panel_chunks() const {
    return batch * (tile_rows * Tile::kRows + tile_cols * Tile::kCols) * stages() * (Tile::kSteps / 4);
  }
};

}  // namespace cmpshim
