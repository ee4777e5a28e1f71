// Fills the last wave of blocks, by sharing out the K of its tiles.
//
// The first tiles are computed whole. Each of the rest is cut into parts, and every part is a guarded product of its
// own, whose fp32 totals go to scratch. A second launch joins them, always in the same order, and stores the outputs.
// No block waits for another.
#pragma once

#include "kernels/core/divisor.cuh"
#include "kernels/core/math.cuh"
#include "kernels/core/policies.cuh"

namespace cmpshim {

/// What one block does.
struct Share {
  unsigned tile;
  int first_k;
  int depth;
};

struct SplitK {
  unsigned whole;  ///< the tiles that are not cut
  Divisor parts;
  int part_depth;
  Chunk* partials;
  bool summing;

  CMPSHIM_DEVICE bool computes_part() const { return !summing && block_index() >= whole; }

  CMPSHIM_DEVICE Share share(int depth) const {
    if (!computes_part()) return {block_index() + (summing ? whole : 0), 0, depth};
    auto tile = static_cast<int>(block_index() - whole);
    const int first_k = parts.take(tile) * part_depth;
    return {whole + tile, first_k, smaller(depth - first_k, part_depth)};
  }

  template <class Tile>
  using Totals = float[Tile::kThreadRows][Tile::kThreadCols];

  /// For a block that `computes_part`.
  template <class Tile>
  CMPSHIM_DEVICE void save(const Totals<Tile>& total) const {
    constexpr int kQuads = Tile::kThreadCols / 4;
    Chunk* to = partials + (block_index() - whole) * (Tile::kRows * Tile::kCols / 4) + thread_index();
    for_each_cell<Tile::kThreadRows, kQuads>(
        [&](int i, int q) { to[(i * kQuads + q) * Tile::kThreads] = chunk_of(&total[i][4 * q]); });
  }

  /// Returns, on every thread, whether the parts have given the block its totals. A half2 sum that reaches `limit` is
  /// no more trusted than a part that does, and the tile is then computed whole.
  template <class Policy, class Tile>
  CMPSHIM_DEVICE bool add_parts(Totals<Tile>& total, float limit) const {
    constexpr int kQuads = Tile::kThreadCols / 4;
    constexpr int kChunks = Tile::kRows * Tile::kCols / 4;
    if (!summing) return false;
    const Chunk* from = partials + block_index() * parts.value * kChunks + thread_index();
#pragma unroll 1
    for (int part = 0; part < parts.value; ++part, from += kChunks) {
      // All of a batch is asked for before any of it is used.
      constexpr int kBatchRows = Tile::kThreadRows < 16 / kQuads ? Tile::kThreadRows : 16 / kQuads;
#pragma unroll
      for (int first = 0; first < Tile::kThreadRows; first += kBatchRows) {
        Chunk quads[kBatchRows][kQuads];
        for_each_cell<kBatchRows, kQuads>(
            [&](int i, int q) { quads[i][q] = load_readonly(from + ((first + i) * kQuads + q) * Tile::kThreads); });
        for_each_cell<kBatchRows, Tile::kThreadCols>([&](int i, int j) {
          total[first + i][j] = add(total[first + i][j], as_float(quads[i][j / 4].word[j % 4]));
        });
      }
    }
    if constexpr (!kIsHalf2<Policy>) return true;
    bool doubt = false;
    for_each_cell<Tile::kThreadRows, Tile::kThreadCols>([&](int i, int j) { doubt |= !(fabsf(total[i][j]) < limit); });
    return warp_ballot(barrier_any(doubt)) == 0;  // by the ballot, the assembler knows that no warp diverges
  }
};

}  // namespace cmpshim
