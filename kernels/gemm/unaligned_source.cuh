// A matrix of a 16-bit type as the packing reads it.
#pragma once

#include "kernels/core/matrix_source.cuh"

namespace cmpshim {

/// The 8 elements that start `skew` elements into two neighbouring chunks.
CMPSHIM_DEVICE Chunk chunk_within(const Chunk (&pair)[2], int skew) {
  Word words[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) words[i] = pair[i / 4].word[i % 4];
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (skew & 4) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (skew & 2) != 0 ? words[i + 1] : words[i];
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < 4; ++i) chunk.word[i] = (skew & 1) != 0 ? words[i] >> 16 | words[i + 1] << 16 : words[i];
  return chunk;
}

/// Where a chunk is not aligned, two wide loads stand for eight narrow ones. They read past both its ends, so they
/// serve only away from the matrix's edges. A main loop has no registers for this.
template <class T>
struct UnalignedSource : MatrixSource<T> {
  using Matrix = MatrixSource<T>;
  static_assert(kPerChunk<T> == 8);

  int before;  ///< the matrix's elements ahead of the origin, along the contiguous axis

  CMPSHIM_DEVICE UnalignedSource part(int first_k, int length) const {
    return {Matrix::part(first_k, length), before + (this->k_major ? first_k : 0)};
  }

  template <class Map>
  struct Loader : Matrix::template Loader<Map> {
    using Base = typename Matrix::template Loader<Map>;

    CMPSHIM_DEVICE explicit Loader(const UnalignedSource& s) : Base(s) {}

    CMPSHIM_DEVICE void fetch(const UnalignedSource& s, int k) {
      const int own_k = k + Map::k(s.k_major);
      const int along = s.k_major ? own_k : Map::row(false);
      const bool inside = s.before + along >= 8 && along + 16 <= (s.k_major ? s.depth : s.rows);
      if (this->wide_until != 0 || !inside || own_k + Map::kChunks > s.depth) return Base::fetch(s, k);

      Chunk pairs[Map::kChunks][2];
      int skews[Map::kChunks];
#pragma unroll
      for (int c = 0; c < Map::kChunks; ++c) {
        const auto* const from = this->next + this->offsets[c];
        skews[c] = static_cast<int>(reinterpret_cast<std::uintptr_t>(from) / 2 % 8);
        const auto* const aligned = reinterpret_cast<const Chunk*>(from - skews[c]);
        pairs[c][0] = load_readonly(aligned);
        pairs[c][1] = load_readonly(aligned + 1);
      }
#pragma unroll
      for (int c = 0; c < Map::kChunks; ++c) this->chunks[c] = chunk_within(pairs[c], skews[c]);
      this->advance(s);
    }
  };
};

/// `first_row` is where `matrix` starts in the whole operand.
template <class T>
CMPSHIM_DEVICE UnalignedSource<T> unaligned(const MatrixSource<T>& matrix, int first_row) {
  return {matrix, matrix.k_major ? 0 : first_row};
}

}  // namespace cmpshim
