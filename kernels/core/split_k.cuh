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
    constexpr int kOfPart = Tile::kThreadRows * kQuads;
    constexpr int kBatch = 16;  // chunks that are asked for before any of them is used
    static_assert(kBatch % kOfPart == 0);
    if (!summing) return false;
    const Chunk* from = partials + block_index() * parts.value * kOfPart * Tile::kThreads + thread_index();
#pragma unroll 1
    for (int left = parts.value * kOfPart; left > 0; left -= kBatch, from += kBatch * Tile::kThreads) {
      Chunk quads[kBatch];
#pragma unroll
      for (int n = 0; n < kBatch; ++n)
        quads[n] = n < kOfPart || n / kOfPart * kOfPart < left ? load_readonly(from + n * Tile::kThreads) : Chunk{};
#pragma unroll
      for (int n = 0; n < kBatch; ++n) {
        float* const four = &total[n % kOfPart / kQuads][n % kQuads * 4];
#pragma unroll
        for (int e = 0; e < 4; ++e) four[e] = add(four[e], as_float(quads[n].word[e]));
      }
    }
    if constexpr (!kIsHalf2<Policy>) return true;
    bool doubt = false;
    for_each_cell<Tile::kThreadRows, Tile::kThreadCols>([&](int i, int j) { doubt |= !(fabsf(total[i][j]) < limit); });
    return warp_ballot(barrier_any(doubt)) == 0;  // by the ballot, the assembler knows that no warp diverges
  }
};

}  // namespace cmpshim
