// Sliced-K in fp16, for products that have too few outputs to fill a card with larger tiles.
//
// Each of a block's warps computes the whole tile, over its own slice of every stage. They add up their totals through
// shared memory, so there is one launch and no scratch. A warp has so few runs that it joins them in half2.
#pragma once

#include <utility>

#include "kernels/core/range_guard.cuh"
#include "kernels/gemm/operands.cuh"
#include "kernels/gemm/sliced_loader.cuh"

namespace cmpshim::sliced {

inline constexpr int kSliceOctets = kOctets / kWarps;
inline constexpr int kRunStages = 6;

/// What the first loads need comes first, since each cache line of a kernel's parameters is a wait of its own.
struct Params {
  Operand a, b;
  int depth;
  Divisor tile_rows;
  bool is_bare;  ///< one matrix of whole fp16 octets, whose outputs are the sums alone
  Divisor tile_cols;
  GemmCall call;
};

struct Shared {
  union {
    Stage stages[2];
    Chunk totals[kWarps][kSide * kSide / 8];  ///< row by row
  };
  bool is_filled[2 * kSide];  ///< whether a line of the stages has had anything but zeros
};

CMPSHIM_DEVICE Shared& shared() { return shared_memory<Shared>(); }

/// A warp's slices in half2. A lane has every 8th row, and one pair of every 8 columns.
class Slices {
 public:
  CMPSHIM_DEVICE explicit Slices(Loader& loader) : loader_(loader) {
    for_each_cell<kRows, kCols>([&](int i, int j) { sums_[i][j] = opaque(0); });
    for_each_cell<kRows, kPairs>([&](int i, int n) { totals_[i][n] = opaque(0); });
  }

  /// Leaves the totals in shared memory, for all to read.
  CMPSHIM_DEVICE void multiply(int depth) {
    loader_.prepare(depth);
    loader_.advance(shared().stages[0]);
    enter_stage();
#pragma unroll 1
    do {
      int left = kRunStages;
#pragma unroll 1
      do {
        loader_.prepare(depth - kDepth);
        int count = smaller(left, loader_.plain_stages(depth - kDepth));
        left -= count;
        depth -= count * kDepth;
#pragma unroll 1
        do {
          add_stage();
        } while (--count > 0);
      } while (left > 0 && depth > 0);
      for_each_cell<kRows, kPairs>([&](int i, int n) {
        totals_[i][n] = half2_join(half2_totals(sums_[i][2 * n], sums_[i][2 * n + 1]), totals_[i][n]);
        sums_[i][2 * n] = sums_[i][2 * n + 1] = 0;
      });
    } while (depth > 0);

    barrier();
    Chunk* const own = shared().totals[thread_index() / 32] + lane_row() * kPairs;
    for_each_cell<kRows, kPairs>([&](int i, int n) { own[8 * kPairs * i + n].word[lane_pair()] = totals_[i][n]; });
    barrier();
  }

 private:
  static constexpr int kRows = kSide / 8;
  static constexpr int kPairs = kSide / 8;
  static constexpr int kCols = 2 * kPairs;
  static constexpr int kTurns = kSliceOctets * kPairs;

  // As in Tile, lane bits 0 and 1 go to different axes.
  static CMPSHIM_DEVICE int lane_row() { return thread_index() >> 1 & 7; }
  static CMPSHIM_DEVICE int lane_pair() { return (thread_index() & 1) | (thread_index() >> 3 & 2); }

  static CMPSHIM_DEVICE int in_slice(int line) { return pinned(thread_index() / 32 * kSliceOctets * kLines + line); }

  static CMPSHIM_DEVICE Stage& stage(int bytes) {
    return *reinterpret_cast<Stage*>(reinterpret_cast<char*>(shared().stages) + bytes);
  }

  CMPSHIM_DEVICE void read_row(int octet, int i) { a_[octet % 2][i] = stage(current_)[row_ + octet * kLines + i]; }

  CMPSHIM_DEVICE void read_cols(int turn) {
#pragma unroll
    for (int e = 0; e < 2; ++e)
      b_[turn % 2][e] = stage(current_)[col_ + turn / kPairs * kLines + line_of(turn % kPairs * 8 + e)];
  }

  CMPSHIM_DEVICE void enter_stage() {
    barrier();
    read_cols(0);
#pragma unroll
    for (int i = 0; i < kRows; ++i) read_row(0, i);
  }

  /// In each turn, an octet of the rows meets that of two columns. They are read a turn ahead, across the barrier too.
  CMPSHIM_DEVICE void add_stage() {
    constexpr int kFirstStore = kTurns - 1 - Loader::kLoads;
    const int other = static_cast<int>(sizeof(Stage)) - current_;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int octet = turn / kPairs;
      if (turn + 1 < kTurns) {
        read_cols(turn + 1);
        if (octet + 1 < kSliceOctets) read_row(octet + 1, turn % kPairs);
        if (turn >= kFirstStore) loader_.advance(turn - kFirstStore, stage(other));
      } else {
        current_ = other;
        enter_stage();
      }
      for_each_cell<4, kRows>([&](int w, int i) {
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          Word& sum = sums_[i][turn % kPairs * 2 + e];
          sum = half2_mul_add(a_[octet % 2][i].word[w], b_[turn % 2][e].word[w ^ 1], sum);
        }
      });
    }
  }

  Loader& loader_;
  int row_ = in_slice(line_of(lane_row()));
  int col_ = in_slice(kSide + line_of(2 * lane_pair()));
  int current_ = 0;  ///< in bytes
  Chunk a_[2][kRows];
  Chunk b_[2][2];
  Word sums_[kRows][kCols];
  Word totals_[kRows][kPairs];
};

/// The first threads have eight neighbouring outputs each. The others repeat the last one's, and store nothing.
struct Outputs {
  static constexpr int kThreadRows = 1;
  static constexpr int kThreadCols = 8;
  static constexpr int kOwners = kSide * kSide / kThreadCols;

  static CMPSHIM_DEVICE int octet(int thread) { return smaller(thread, kOwners - 1); }
  static CMPSHIM_DEVICE int row(int thread, int /*i*/) { return octet(thread) / (kSide / 8); }
  static CMPSHIM_DEVICE int col(int thread, int j) { return octet(thread) % (kSide / 8) * 8 + j; }

  /// Adds up the warps' totals, in their order. Returns false, on every thread, if the check of range_guard.cuh fails.
  /// Their magnitudes show that sum|a*b| reaches its floor.
  CMPSHIM_DEVICE bool take_slices(const Loader& loader, int depth, float unscale, float limit) {
    const int thread = thread_index();
    float sizes[kThreadCols];
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const Chunk terms = shared().totals[warp][octet(thread)];
#pragma unroll
      for (int j = 0; j < kThreadCols; ++j) {
        const float term = element_of<F16>(terms, j);
        totals[0][j] = warp == 0 ? term : add(totals[0][j], term);
        sizes[j] = warp == 0 ? fabsf(term) : add(sizes[j], fabsf(term));
      }
    }
#pragma unroll
    for (float& total : totals[0]) total = mul(total, unscale);

    const float floor = underflow_floor(static_cast<float>(depth));
    const auto passes = [&](auto is_blank) {
      bool doubt = false;
#pragma unroll
      for (int j = 0; j < kThreadCols; ++j) {
        doubt |= !(fabsf(totals[0][j]) < fminf(limit, kFloatMax));
        doubt |= sizes[j] < (is_blank(j) ? 0 : floor);
      }
      return warp_ballot(barrier_any(doubt)) == 0;
    };
    if (passes([](int) { return false; })) [[likely]]
      return true;

    auto& is_filled = shared().is_filled;
    loader.mark_filled(is_filled);
    barrier();
    return passes(
        [&](int j) { return !is_filled[line_of(row(thread, 0))] || !is_filled[kSide + line_of(col(thread, j))]; });
  }

  CMPSHIM_DEVICE void compute_in_float(Loader& loader, int depth) {
    Stage& stage = shared().stages[0];
    const Chunk* const of_row = stage + line_of(row(thread_index(), 0));
    const Chunk* const of_cols = stage + kSide + line_of(col(thread_index(), 0));
    loader.start();
    fill(totals[0], 0.0F);
#pragma unroll 1
    for (; depth > 0; depth -= kDepth) {
      barrier();
      loader.prepare(depth);
      loader.advance(stage);
      barrier();
#pragma unroll 1
      for (int first = 0; first < kOctets * kLines; first += kLines) {
        const Chunk a = of_row[first];
#pragma unroll
        for (int j = 0; j < kThreadCols; ++j) {
          const Chunk b = with_words_exchanged(of_cols[first + line_of(j)]);
#pragma unroll
          for (int e = 0; e < 8; ++e)
            totals[0][j] = SplitPolicy::mul_add(element_of<F16>(a, e), element_of<F16>(b, e), totals[0][j]);
        }
      }
    }
  }

  float totals[kThreadRows][kThreadCols] = {};
};

CMPSHIM_KERNEL(kThreads, 1)
void gemm(const Params params) {
  const GemmCall& call = params.call;
  const GemmProblem& p = call.problem;
  auto tile_col = static_cast<int>(block_index());
  const int row0 = params.tile_rows.take(tile_col) * kSide;
  int batch = 0;
  float alpha = 1;
  Operand a = params.a;
  Operand b = params.b;
  if (!params.is_bare) [[unlikely]] {
    batch = std::exchange(tile_col, 0);
    tile_col = params.tile_cols.take(batch);
    a.data += batch * p.a.batch;
    b.data += batch * p.b.batch;
    alpha = value_of(call, call.alpha);
  }
  const int col0 = tile_col * kSide;
  const int row = row0 + Outputs::row(thread_index(), 0);
  const int col = col0 + Outputs::col(thread_index(), 0);
  const bool stores = thread_index() < Outputs::kOwners && row < a.rows && col < b.rows;

  Outputs outputs;
  if (alpha != 0) [[likely]] {
    Loader loader(a.from_row(row0), b.from_row(col0), params.depth);
    loader.start();
    Slices slices(loader);
    const float limit = trusted_limit(p.output, alpha);
    F16::Bits* const to = opaque(static_cast<F16::Bits*>(call.d) + row * p.d.row + col);
    const float unscale = power_of_two(-loader.choose_exponent());
    slices.multiply(params.depth);
    if (outputs.take_slices(loader, params.depth, unscale, limit)) [[likely]] {
      // The general way out takes a twentieth of a short call's time, most of it in waiting for its code.
      if (params.is_bare) [[likely]] {
        if (stores) store_vector<F16>(to, 0, outputs.totals[0]);
        return;
      }
    } else {
      outputs.compute_in_float(loader, params.depth);
    }
  }
  if (!stores) return;
  const Epilogue epilogue = epilogue_of(call, batch);
  if (epilogue.takes_quads<F16, Half2Policy>(outputs.totals))
    return epilogue.store_quads<F16, Half2Policy, Outputs>(row0, col0, outputs.totals);
#pragma unroll 1
  for (int j = 0; j < smaller(Outputs::kThreadCols, b.rows - col); ++j) {
    epilogue.store<Half2Policy>(row, col + j, outputs.totals[0][0]);
#pragma unroll
    for (int at = 1; at < Outputs::kThreadCols; ++at) outputs.totals[0][at - 1] = outputs.totals[0][at];
  }
}

}  // namespace cmpshim::sliced
