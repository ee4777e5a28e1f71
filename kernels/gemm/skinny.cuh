// The memory-bound GEMM, for a few rows of A. It reads B once, straight into registers.
//
// A team of threads shares a group of columns, and splits K. Neighbouring threads follow B's contiguous axis:
//
//   B contiguous along K                       B contiguous along N
//        k -->                                      n -->
//   n  [ t0 | t1 | t2 | t3 | t0 ...  team 0    k  [ t0 | t1 ]     t0, t2, ... are team 0
//   |  [ t4 | t5 | t6 | t7 | t4 ...  team 1    |  [ t2 | t3 ]     t1, t3, ... are team 1
#pragma once

#include <algorithm>

#include "kernels/core/range_guard.cuh"
#include "kernels/gemm/operands.cuh"

namespace cmpshim {

/// Under half2, a thread ends its run after this many chunks of K.
inline constexpr int kSkinnyRunChunks = 8;

struct SkinnyParams {
  GemmCall call;
  int team_log2;
  unsigned row_blocks, col_blocks;
};

template <class T, int Rows, bool KMajor>
struct Skinny {
  using Bits = typename T::Bits;
  static constexpr bool kKMajor = KMajor;
  static constexpr int kRows = Rows;
  static constexpr int kCols = KMajor ? 4 : kPerChunk<T>;
  static constexpr int kCells = Rows * kCols;
  static constexpr int kThreads = !KMajor && Rows == 1 && !kIsF32<T> ? 256 : 128;
  static constexpr int kBlocksPerSm = !KMajor || Rows > 4 ? 2 : Rows > 1 ? 3 : 6;
  static_assert(kThreads <= 32 * kCells, "the threads that sum one output must fit a warp");

  /// Each thread's share of each of its team's outputs. The odd width spreads a column over the banks.
  struct Partials {
    float value[kCells][kThreads + 1];
  };

  const GemmCall& call;
  Partials& partials;
  int team_log2;
  unsigned batch;
  int row0, col0;

  /// Fills `partials`, and ends on a barrier.
  template <class Policy>
  CMPSHIM_DEVICE void multiply() {
    const GemmProblem& p = call.problem;
    const int thread = thread_index();
    const int teams = kThreads >> team_log2;
    const int member = KMajor ? thread & ((1 << team_log2) - 1) : thread / teams;
    const int col = col0 + (KMajor ? thread >> team_log2 : thread & (teams - 1)) * kCols;
    const int rows = static_cast<int>(p.m) - row0;
    const int cols = static_cast<int>(p.n) - col;
    const int depth = cols > 0 ? static_cast<int>(p.k) : 0;
    const Bits* a = input_of<T>(call, call.a, p.a, batch) + row0 * p.a.row;
    const Bits* b = input_of<T>(call, call.b, p.b, batch) + col * p.b.row;
    const std::int64_t b_stride = KMajor ? p.b.row : p.b.col;
    const bool a_wide = p.a.col == 1 && is_aligned(a, rows > 1 ? p.a.row : 0, sizeof(Chunk));
    const bool a_turned = Rows > 1 && p.a.row == 1 && rows >= Rows && is_aligned(a, p.a.col, alignof(Column));
    const bool b_wide = cols >= kCols && is_aligned(b, b_stride, sizeof(Chunk));

    typename Policy::template Sums<Rows, kCols, false> sums;
    int chunks_done = 0;
#pragma unroll 1
    for (int k = member * kPerChunk<T>; k < depth; k += kPerChunk<T> << team_log2) {
      const int k_left = depth - k;
      const Bits* b_at = b + k * (KMajor ? 1 : b_stride);
      Chunk b_chunks[kCols];
      if (b_wide && k_left >= kPerChunk<T>) {
#pragma unroll
        for (int c = 0; c < kCols; ++c)
          b_chunks[c] = load_streaming(reinterpret_cast<const Chunk*>(b_at + c * b_stride));
      } else {
#pragma unroll
        for (int c = 0; c < kCols; ++c, b_at = opaque(b_at) + b_stride) {
          b_chunks[c] = gather_chunk<T>(b_at, KMajor ? (c < cols ? k_left : 0) : (c < k_left ? cols : 0));
        }
      }
      Chunk a_chunks[Rows] = {};
      if (a_wide && k_left >= kPerChunk<T>) {
#pragma unroll
        for (int i = 0; i < Rows; ++i) {
          if (i < rows) a_chunks[i] = load_readonly(reinterpret_cast<const Chunk*>(a + i * p.a.row + k));
        }
      } else if (a_turned && k_left >= kPerChunk<T>) {
        if constexpr (Rows > 1) load_turned(a + k * p.a.col, p.a.col, a_chunks);
      } else {
        const Bits* a_at = opaque(a) + k * p.a.col;
#pragma unroll
        for (int i = 0; i < Rows; ++i, a_at = opaque(a_at) + p.a.row) {
          a_chunks[i] = gather_chunk<T>(a_at, i < rows ? k_left : 0, p.a.col);
        }
      }
      accumulate<Policy>(a_chunks, b_chunks, sums);
      if (kIsHalf2<Policy> && ++chunks_done % kSkinnyRunChunks == 0) sums.end_run();
    }
    sums.finish();
    for_each_cell<Rows, kCols>([&](int i, int j) { partials.value[i * kCols + j][thread] = sums.total[i][j]; });
    barrier();
  }

  /// Calls f(row, col, total, size) on one thread for each output. `size` sums the magnitudes of the team's shares.
  template <class F>
  CMPSHIM_DEVICE void for_each_output(F f) const {
    const int team_size = 1 << team_log2;
    const int teams = kThreads >> team_log2;
    const int helpers = team_size > kCells ? team_size / kCells : 1;
#pragma unroll 1
    for (int item = thread_index(); item < teams * kCells * helpers; item += kThreads) {
      const int output = item / helpers;
      const int j = output % kCols;
      const int team = output / kCols & (teams - 1);
      const int i = output / kCols / teams;
      float total = 0;
      float size = 0;
#pragma unroll 4
      for (int member = item & (helpers - 1); member < team_size; member += helpers) {
        const float share = partials.value[i * kCols + j][KMajor ? team * team_size + member : member * teams + team];
        total = add(total, share);
        size = add(size, fabsf(share));
      }
      total = warp_sum(total, helpers);
      size = warp_sum(size, helpers);
      const int row = row0 + i;
      const int col = col0 + team * kCols + j;
      if ((item & (helpers - 1)) == 0 && row < call.problem.m && col < call.problem.n) f(row, col, total, size);
    }
  }

  /// Whether any row of A that some thread names has a value other than 0. A row of zeros is exact as it stands.
  CMPSHIM_DEVICE bool any_is_nonzero(Word rows) const {
    const GemmProblem& p = call.problem;
    bool nonzero = false;
#pragma unroll 1
    for (int i = 0; i < Rows; ++i) {
      if (!barrier_any((rows >> i & 1) != 0)) continue;
      const Bits* a = input_of<T>(call, call.a, p.a, batch) + (row0 + i) * p.a.row;
      for (int k = thread_index(); k < p.k; k += kThreads) nonzero |= to_float<T>(load_readonly(a + k * p.a.col)) != 0;
    }
    return barrier_any(nonzero);
  }

 private:
  /// The block's rows of A at one k.
  struct alignas(std::clamp(Rows * sizeof(Bits), sizeof(Word), sizeof(Chunk))) Column {
    Word word[ceil_div(Rows * sizeof(Bits), sizeof(Word))];
  };

  /// For an A that is contiguous along its rows, as in all three gradients of a low-rank adapter.
  static CMPSHIM_DEVICE void load_turned(const Bits* from, std::int64_t stride, Chunk (&chunks)[Rows]) {
    Column columns[kPerChunk<T>];
#pragma unroll
    for (int k = 0; k < kPerChunk<T>; ++k) columns[k] = *reinterpret_cast<const Column*>(from + k * stride);
    for_each_cell<Rows, 4>([&](int i, int w) {
      if constexpr (kIsF32<T>) {
        chunks[i].word[w] = columns[w].word[i];
      } else {
        chunks[i].word[w] = interleave(columns[2 * w], columns[2 * w + 1], i);
      }
    });
  }

  template <class Policy>
  static CMPSHIM_DEVICE Word word_along_k(const Chunk& chunk, int step) {
    return kIsHalf2<Policy> ? chunk.word[step % 4] : as_word(element_of<T>(chunk, step));
  }

  template <class Policy, class Sums>
  static CMPSHIM_DEVICE void accumulate(const Chunk (&a_chunks)[Rows], const Chunk (&b_chunks)[kCols], Sums& sums) {
    static_assert(!kIsHalf2<Policy> || kIsF16<T>, "narrowing B would cost as much as multiplying it in fp32");
#pragma unroll
    for (int step = 0; step < kPerChunk<T> / Policy::kPerWord; ++step) {
      Word a[Rows];
      Word b[kCols];
#pragma unroll
      for (int i = 0; i < Rows; ++i) a[i] = word_along_k<Policy>(a_chunks[i], step);
#pragma unroll
      for (int j = 0; j < kCols; ++j) {
        if constexpr (KMajor) {
          b[j] = word_along_k<Policy>(b_chunks[j], step);
        } else if constexpr (kIsHalf2<Policy>) {
          b[j] = interleave(b_chunks[2 * step], b_chunks[2 * step + 1], j);
        } else {
          b[j] = as_word(element_of<T>(b_chunks[step], j));
        }
      }
      sums.step(a, b);
    }
  }
};

template <class Policy, class Shape>
CMPSHIM_KERNEL(Shape::kThreads, Shape::kBlocksPerSm)
void gemm_skinny(const SkinnyParams params) {
  const GemmCall& call = params.call;
  const unsigned row_block = block_index() % params.row_blocks;
  const unsigned rest = block_index() / params.row_blocks;
  const unsigned block_cols = (Shape::kThreads >> params.team_log2) * Shape::kCols;
  Shape block{call,
              shared_memory<typename Shape::Partials>(),
              params.team_log2,
              rest / params.col_blocks,
              static_cast<int>(row_block * Shape::kRows),
              static_cast<int>(rest % params.col_blocks * block_cols)};

  const float alpha = value_of(call, call.alpha);
  if (alpha != 0) {
    block.template multiply<Policy>();
    if constexpr (kIsHalf2<Policy>) {
      // The range guard: a team's shares bound sum|a*b| from below far better than their total does.
      const float floor = underflow_floor(static_cast<float>(static_cast<int>(call.problem.k)));
      const float limit = fminf(trusted_limit(call.problem.output, alpha), kFloatMax);
      Word doubtful_rows = 0;
      block.for_each_output([&](int row, int, float total, float size) {
        if (!(size >= floor && fabsf(total) < limit)) doubtful_rows |= 1U << (row - block.row0);
      });
      if (barrier_any(doubtful_rows != 0) && block.any_is_nonzero(doubtful_rows))
        block.template multiply<SplitPolicy>();
    }
  }
  const auto epilogue = epilogue_of(call, block.batch);
  block.for_each_output(
      [&](int row, int col, float total, float) { epilogue.template store<Policy>(row, col, alpha != 0 ? total : 0); });
}

}  // namespace cmpshim
