// An operand that an earlier kernel has scaled, narrowed to fp16 and laid out as the very panels that a block reads.
//
// The main loop then only copies, whatever the operand's type, layout and alignment. Each value is converted once, and
// not once for each tile that uses it.
#pragma once

#include "kernels/core/divisor.cuh"
#include "kernels/core/math.cuh"

namespace cmpshim {

template <class Tile>
struct PackingPlan;

/// How some consecutive panels of the same rows were first fitted into fp16.
struct alignas(8) PanelFit {
  int exponent;    ///< of the scale; the same along all of K
  float narrowed;  ///< a bound on the sum of any one row's scaled magnitudes, or Inf if some are too large
};

/// How each of four neighbouring rows was fitted in the end, over all of K.
struct alignas(16) RowFits {
  int exponent[4];
  float narrowed[4];
};

/// The range guard still reads the original.
template <class Source>
struct PackedSource : Source {
  const Chunk* panels;  ///< one for each stage, with no gaps, and zeros past the end of K
  const RowFits* fits;
};

template <bool Packed, class Source>
using PackedIf = std::conditional_t<Packed, PackedSource<Source>, Source>;

/// Where packed operands lie. Each product of the batch has a line of panels for each tile's rows of A, and then one
/// for each tile's rows of B. A line has one fit for each group of stages.
struct Packing {
  Chunk* panels;
  RowFits* row_fits;
  PanelFit* fits;
  int stages;
  int group_stages;
  unsigned tile_rows, tile_cols;
  Divisor groups, lines;

  template <class Tile>
  CMPSHIM_DEVICE std::int64_t rows_before(std::int64_t batch, unsigned line) const {
    const std::int64_t of_a = batch * tile_rows + smaller(line, tile_rows);
    const std::int64_t of_b = batch * tile_cols + line - smaller(line, tile_rows);
    return of_a * Tile::kRows + of_b * Tile::kCols;
  }

  template <class Tile>
  CMPSHIM_DEVICE Chunk* panels_of(std::int64_t batch, unsigned line) const {
    return panels + rows_before<Tile>(batch, line) * stages * (Tile::kSteps / 4);
  }

  template <class Tile>
  CMPSHIM_DEVICE RowFits* row_fits_of(std::int64_t batch, unsigned line) const {
    return row_fits + (rows_before<Tile>(batch, line) >> 2);
  }

  CMPSHIM_DEVICE PanelFit* fits_of(std::int64_t batch, unsigned line) const {
    return fits + (batch * lines.value + line) * groups.value;
  }

  /// A block's share of the line of panels that has `Rows` rows of `original`.
  template <class Tile, int Rows, class Source>
  CMPSHIM_DEVICE PackedSource<Source> source(const Source& original, unsigned batch, unsigned line, int first_k) const {
    return {original, panels_of<Tile>(batch, line) + std::int64_t{first_k} * (Rows / 8),
            row_fits_of<Tile>(batch, line)};
  }
};

template <class Source>
inline constexpr bool kIsPacked = false;
template <class Source>
inline constexpr bool kIsPacked<PackedSource<Source>> = true;

/// Takes a TileLoader's place.
template <class Panel, int Threads>
class PackedTileLoader {
 public:
  static constexpr bool kNarrows = false;

  template <class Source>
  CMPSHIM_DEVICE explicit PackedTileLoader(const Source& source)
      : next_(source.panels + thread_index()),
        place_(pinned(Panel::offset(thread_index() / kPerStep, thread_index() % kPerStep * 4))) {}

  CMPSHIM_DEVICE void fetch(int /*k*/) {
#pragma unroll
    for (int c = 0; c < kChunks; ++c) chunks_[c] = load_readonly(next_ + c * Threads);
    next_ += kChunks * Threads;
  }

  CMPSHIM_DEVICE void arrive() {}

  CMPSHIM_DEVICE void store(Panel& panel) {
#pragma unroll
    for (int c = 0; c < kChunks; ++c) panel.template at<Chunk>(place_, c * Threads / kPerStep, 0) = chunks_[c];
  }

 private:
  static constexpr int kPerStep = Panel::kRows / 4;
  static constexpr int kChunks = Panel::kSteps * kPerStep / Threads;
  static_assert(Threads % (4 * kPerStep) == 0 && kChunks * Threads == Panel::kSteps * kPerStep);

  const Chunk* next_;
  int place_;
  Chunk chunks_[kChunks];
};

}  // namespace cmpshim
