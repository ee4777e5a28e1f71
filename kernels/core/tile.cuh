// The shape of a block's work, and where each part of it lives.
//
// Shared memory holds two stages. Each has a panel of A and a panel of B, whatever their layout in global memory:
//
//              row 0   row 1   row 2  ...
//   step 0   [ word  | word  | word  ...  ]      a word is one float, or the fp16 pair (k, k+1)
//   step 1   [ word  | word  | word  ...  ]
//    ...                                         after every 4 steps comes a gap, so that threads which store
//   step 4      [ word  | word  | word  ...  ]   different k of one row reach different banks
//
// A thread reads 4 neighbouring rows with one instruction, and owns one or two such quads each way.
#pragma once

#include "kernels/core/intrinsics.cuh"

namespace cmpshim {

template <int Rows, int Steps, int Gap = 128 / Steps>
struct alignas(16) Panel {
  static constexpr int kRows = Rows;
  static constexpr int kSteps = Steps;
  static constexpr int kGap = Gap;

  Word words[Steps * Rows + Steps / 4 * kGap];

  /// In bytes. Offsets add, as long as the steps do not carry into another group of 4.
  static CMPSHIM_DEVICE int offset(int step, int row) { return 4 * (step * Rows + (step >> 2) * kGap + row); }

  /// A Word or a Chunk, at a thread's own offset plus one that is known at compile time.
  template <class Unit>
  CMPSHIM_DEVICE Unit& at(int own, int step, int row) {
    return *reinterpret_cast<Unit*>(reinterpret_cast<char*>(words) + own + offset(step, row));
  }
};

/// A block computes Rows x Cols outputs, each thread ThreadRows x ThreadCols of them, over `Steps` words of K a stage.
/// `BlocksPerSm` caps the registers so that this many blocks fit.
template <int Rows, int Cols, int ThreadRows, int ThreadCols, int Steps, int BlocksPerSm, int Unroll = Steps>
struct Tile {
  static constexpr int kRows = Rows;
  static constexpr int kCols = Cols;
  static constexpr int kThreadRows = ThreadRows;
  static constexpr int kThreadCols = ThreadCols;
  static constexpr int kSteps = Steps;
  static constexpr int kUnroll = Unroll;
  static constexpr int kBlocksPerSm = BlocksPerSm;
  static constexpr int kThreads = Rows * Cols / (ThreadRows * ThreadCols);
  static constexpr int kWarps = kThreads / 32;

  /// Whether there are registers to spare for a second level of fp32 sums.
  static constexpr bool kFloatRuns = ThreadRows * ThreadCols <= 16;

  using PanelA = Panel<Rows, Steps>;
  using PanelB = Panel<Cols, Steps>;
  struct Stage {
    PanelA a;
    PanelB b;
  };

  // A warp is 4 x 8 threads. Lane bits 0 and 1 go to different axes: only when a lane shares its address with such a
  // neighbour does a 16-byte read take two passes of shared memory and not four.
  static constexpr int kWarpsAcross = Cols / (8 * ThreadCols);
  static_assert(kWarpsAcross > 0 && Rows % (4 * ThreadRows) == 0);

  /// The row, within the tile, of a thread's i-th row.
  static CMPSHIM_DEVICE int row(int thread, int i) {
    const int lane_row = (thread & 1) | ((thread >> 3) & 2);
    return (thread >> 5) / kWarpsAcross * 4 * ThreadRows + lane_row * 4 + (i >> 2) * 16 + (i & 3);
  }

  static CMPSHIM_DEVICE int col(int thread, int j) {
    return (thread >> 5) % kWarpsAcross * 8 * ThreadCols + ((thread >> 1) & 7) * 4 + (j >> 2) * 32 + (j & 3);
  }
};

/// A tile seen with its rows and columns exchanged.
template <class Tile>
struct TurnedTile {
  static constexpr int kRows = Tile::kCols;
  static constexpr int kCols = Tile::kRows;
  static constexpr int kThreads = Tile::kThreads;
  static constexpr int kThreadRows = Tile::kThreadCols;
  static constexpr int kThreadCols = Tile::kThreadRows;
  static CMPSHIM_DEVICE int row(int thread, int i) { return Tile::col(thread, i); }
  static CMPSHIM_DEVICE int col(int thread, int j) { return Tile::row(thread, j); }
};

/// How a block's threads share the chunks of one panel. A chunk runs along whichever axis is contiguous in memory:
/// along K when `k_major`, and then a thread's chunks are `kRowStep` rows apart; else along the rows, and then they
/// are consecutive in k.
template <int Rows, int Depth, int PerChunk, int Threads>
struct ChunkMap {
  static constexpr int kRows = Rows;
  static constexpr int kDepth = Depth;
  static constexpr int kChunks = Rows * Depth / (PerChunk * Threads);
  static constexpr int kAlongK = Depth / PerChunk;
  static constexpr int kAlongRows = Rows / PerChunk;
  static constexpr int kRowStep = Threads / kAlongK;
  static constexpr int kKStep = 0;
  static constexpr bool kOnlyAlongK = false;
  static_assert(kChunks > 0 && kChunks * PerChunk * Threads == Rows * Depth);
  static_assert(Threads % kAlongK == 0 && Threads % kAlongRows == 0);

  /// Where this thread's first chunk starts.
  static CMPSHIM_DEVICE int row(bool k_major) {
    const unsigned thread = thread_index();
    return static_cast<int>(k_major ? thread / kAlongK : thread % kAlongRows * PerChunk);
  }

  static CMPSHIM_DEVICE int k(bool k_major) {
    const unsigned thread = thread_index();
    return static_cast<int>(k_major ? thread % kAlongK * PerChunk : thread / kAlongRows * kChunks);
  }

  static CMPSHIM_DEVICE int threads_per_row(bool k_major) { return k_major ? kAlongK : Threads / kAlongRows; }
};

/// The same for a source whose rows are costly to find: a thread keeps one row, and its chunks follow each other along
/// K. The threads of a warp have the same k.
template <int Rows, int Depth, int PerChunk, int Threads>
struct RowMap {
  static constexpr int kChunks = Rows * Depth / (PerChunk * Threads);
  static constexpr int kRowStep = 0;
  static constexpr int kKStep = PerChunk;
  static constexpr bool kOnlyAlongK = true;
  static_assert(kChunks > 0 && Threads % Rows == 0 && Rows % 32 == 0);

  static CMPSHIM_DEVICE int row(bool /*k_major*/) {
    return static_cast<int>(static_cast<unsigned>(thread_index()) % Rows);
  }
  static CMPSHIM_DEVICE int k(bool /*k_major*/) {
    return static_cast<int>(static_cast<unsigned>(thread_index()) / Rows) * kChunks * PerChunk;
  }
  static CMPSHIM_DEVICE int threads_per_row(bool /*k_major*/) { return Threads / Rows; }
};

}  // namespace cmpshim
