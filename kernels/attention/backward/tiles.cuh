// The tiles of 64 by 64 in which the backward pass keeps every matrix, and how the main loop reads them.
//
// A tile is contiguous: [step along its rows][column]. A step is one word, which in half2 holds two rows. So a product
// that sums over rows only copies its stages, and one that sums over columns turns them on the way.
#pragma once

#include "kernels/core/main_loop.cuh"
#include "kernels/core/tiles.cuh"

namespace cmpshim {
namespace backward {

using Tile = Tile64x64;
using Totals = float[Tile::kThreadRows][Tile::kThreadCols];
inline constexpr int kSide = Tile::kRows;
inline constexpr int kThreads = Tile::kThreads;
inline constexpr int kStepChunks = kSide / 4;

template <class Policy>
inline constexpr int kTileChunks = kSide / Policy::kPerWord * kStepChunks;

/// Stores four rows by four columns, from `row` and `col` on. `value(i, j)` gives them.
template <class Policy, class Value>
CMPSHIM_DEVICE void store_square(Chunk* tile, int row, int col, Value value) {
  Chunk* const corner = tile + row / Policy::kPerWord * kStepChunks + col / 4;
#pragma unroll
  for (int i = 0; i < 4; i += Policy::kPerWord) {
    Chunk words;
#pragma unroll
    for (int j = 0; j < 4; ++j)
      words.word[j] = kIsHalf2<Policy> ? half2_from(value(i, j), value(i | 1, j)) : as_word(value(i, j));
    corner[i / Policy::kPerWord * kStepChunks] = words;
  }
}

/// Tiles that follow each other along K.
struct TileLine {
  using Element = void;

  const Chunk* first;
  int step;  ///< from each to the next, in chunks
  int depth;
  bool is_turned;  ///< K runs along their columns
  /// From this k on, so many values of padding are passed over.
  int gap_at = 0;
  int gap = 0;
};

}  // namespace backward

template <class Policy, class Panel, int Threads, ScalingF16 Scaling>
struct TileLoader<Policy, backward::TileLine, Panel, Threads, Scaling> {
  CMPSHIM_DEVICE explicit TileLoader(const backward::TileLine& line) : line_(line) {
    const int thread = thread_index();
    const int pair = thread / kQuads;
    const int quad = thread % kQuads;
    own_ = line.first + (line.is_turned ? 2 * pair * kStep + quad : thread);
    place_ = pinned(line.is_turned ? Panel::offset(4 / Policy::kPerWord * quad, 2 * Policy::kPerWord * pair)
                                   : Panel::offset(thread / kStep, thread % kStep * 4));
  }

  CMPSHIM_DEVICE void fetch(int k) {
    const auto stage = static_cast<unsigned>(k + (k < line_.gap_at ? 0 : line_.gap)) / (4 * kQuads);
    const auto in_tile = static_cast<int>(stage % kStages) * (line_.is_turned ? kQuads : 2 * Threads);
    const Chunk* const from = own_ + (std::int64_t{stage / kStages} * line_.step + in_tile);
    chunks_[0] = load_readonly(from);
    chunks_[1] = load_readonly(from + (line_.is_turned ? kStep : Threads));
  }

  CMPSHIM_DEVICE void arrive() {}

  CMPSHIM_DEVICE void store(Panel& panel) {
    const auto& [upper, lower] = chunks_;
    if (!line_.is_turned) {
      panel.template at<Chunk>(place_, 0, 0) = upper;
      panel.template at<Chunk>(place_, Threads / kStep, 0) = lower;
    } else if constexpr (kIsHalf2<Policy>) {
#pragma unroll
      for (int j = 0; j < 4; j += 2) {
        panel.template at<Chunk>(place_, j / 2, 0) = {
            {low_halves(upper.word[j], upper.word[j + 1]), high_halves(upper.word[j], upper.word[j + 1]),
             low_halves(lower.word[j], lower.word[j + 1]), high_halves(lower.word[j], lower.word[j + 1])}};
      }
    } else {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        panel.template at<Word>(place_, j, 0) = upper.word[j];
        panel.template at<Word>(place_, j, 1) = lower.word[j];
      }
    }
  }

 private:
  static constexpr int kStep = backward::kStepChunks;
  static constexpr int kQuads = Panel::kSteps * Policy::kPerWord / 4;  ///< along K, in a stage
  static constexpr int kStages = kStep / kQuads;                       ///< in a tile
  static_assert(Panel::kSteps * kStep == 2 * Threads);

  const backward::TileLine& line_;
  const Chunk* own_;
  int place_;
  Chunk chunks_[2];
};

}  // namespace cmpshim
