// The operand source for a strided matrix.
//
// A source is the part of one operand that a block needs. It gives the main loop a `Loader`, and the range guard single
// elements. Values past the end of K read as zero, rows past the last hold anything, and no memory outside the
// operand is touched.
#pragma once

#include "kernels/core/math.cuh"
#include "kernels/core/tile.cuh"

namespace cmpshim {

/// The layout is a run-time value: it costs one uniform branch a stage, and saves building each kernel four times.
template <class T>
struct MatrixSource {
  using Element = T;
  using Bits = typename T::Bits;
  template <int Rows, int Depth, int Threads>
  using Map = ChunkMap<Rows, Depth, kPerChunk<T>, Threads>;

  const Bits* origin;   ///< the block's first row, at k = 0
  std::int64_t stride;  ///< between rows when k_major, else between values of k
  int rows;             ///< from the block's first row to the end of the matrix
  int depth;            ///< K
  bool k_major;

  CMPSHIM_DEVICE const Bits* address(int row, int k) const {
    return origin + (k_major ? row * stride + k : k * stride + row);
  }

  CMPSHIM_DEVICE Bits element(int row, int k) const { return load_readonly(address(row, k)); }
  CMPSHIM_DEVICE float at(int row, int k) const { return to_float<T>(element(row, k)); }

  /// The same rows over `length` values of K, from `first_k` on.
  CMPSHIM_DEVICE MatrixSource part(int first_k, int length) const {
    return {address(0, first_k), stride, rows, length, k_major};
  }

  /// Fetches this thread's chunks of one stage after another. A chunk past the last row repeats one that exists, which
  /// keeps predicates out of the loop.
  template <class Map>
  struct Loader {
    Chunk chunks[Map::kChunks];
    const Bits* next;
    int offsets[Map::kChunks];
    int wide_until;  ///< a stage that ends by this k can use 16-byte loads

    CMPSHIM_DEVICE explicit Loader(const MatrixSource& s) : next(s.address(0, Map::k(s.k_major))) {
      const int row = Map::row(s.k_major);
      const auto stride = static_cast<int>(s.stride);
#pragma unroll
      for (int c = 0; c < Map::kChunks; ++c) {
        offsets[c] = opaque(s.k_major ? smaller(row + c * Map::kRowStep, s.rows - 1) * stride
                                      : (row < s.rows ? row : 0) + c * stride);
      }
      const bool ragged = !s.k_major && s.rows < Map::kRows && s.rows % kPerChunk<T> != 0;
      wide_until = is_aligned(s.origin, s.stride, sizeof(Chunk)) && !ragged ? s.depth : 0;
    }

    CMPSHIM_DEVICE void arrive(const MatrixSource& /*source*/) {}
    CMPSHIM_DEVICE const Chunk& chunk(int c) const { return chunks[c]; }

    CMPSHIM_DEVICE void fetch(const MatrixSource& s, int k) {
      if (k + Map::kDepth <= wide_until) {
#pragma unroll
        for (int c = 0; c < Map::kChunks; ++c)
          chunks[c] = load_readonly(reinterpret_cast<const Chunk*>(next + offsets[c]));
      } else {
        const int k_left = s.depth - k - Map::k(s.k_major);
        const int rows_left = s.rows - Map::row(false);
#pragma unroll
        for (int c = 0; c < Map::kChunks; ++c) {
          chunks[c] = gather_chunk<T>(next + offsets[c], s.k_major ? k_left : c < k_left ? rows_left : 0);
        }
      }
      advance(s);
    }

    CMPSHIM_DEVICE void advance(const MatrixSource& s) { next += s.k_major ? Map::kDepth : Map::kDepth * s.stride; }
  };
};

}  // namespace cmpshim
