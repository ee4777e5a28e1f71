// Where half2 attention sums a thread's outputs, which are not yet divided by the sum of the weights.
#pragma once

#include "kernels/attention/keeper.cuh"

namespace cmpshim {

/// A thread's four rows by eight columns, of one chunk of V's columns.
using ChunkValues = float[4][8];

/// A block's part of scratch. After its notes, if it has more, lie each thread's softmax and outputs.
class Workspace {
 public:
  static constexpr int kNoteChunks = kMostNotes / 2 * kAttentionThreads / Half2Shape::kLanes;

  /// With outputs for so many chunks of columns, or none.
  static constexpr int size(int chunks) { return kNoteChunks + (chunks == 0 ? 0 : 1 + 8 * chunks) * kAttentionThreads; }

  CMPSHIM_DEVICE explicit Workspace(Chunk* start) : start_(start) {}

  CMPSHIM_DEVICE Chunk* notes() const { return start_; }
  CMPSHIM_DEVICE Chunk& softmax() const { return start_[kNoteChunks + thread_index()]; }

  CMPSHIM_DEVICE Chunk& quad(int chunk, int row, int quad) const {
    return (&softmax())[(1 + 8 * chunk + 2 * row + quad) * kAttentionThreads];
  }

  CMPSHIM_DEVICE void read(int chunk, ChunkValues& values) const {
    for_each_cell<4, 2>([&](int i, int q) {
      const Chunk four = quad(chunk, i, q);
#pragma unroll
      for (int e = 0; e < 4; ++e) values[i][4 * q + e] = as_float(four.word[e]);
    });
  }

  CMPSHIM_DEVICE void write(int chunk, const ChunkValues& values) const {
    for_each_cell<4, 2>([&](int i, int q) { quad(chunk, i, q) = chunk_of(&values[i][4 * q]); });
  }

 private:
  Chunk* start_;
};

CMPSHIM_DEVICE void scale_rows(ChunkValues& values, const float (&factors)[4]) {
  for_each_cell<4, 8>([&](int i, int j) { values[i][j] = mul(values[i][j], factors[i]); });
}

/// In registers, for up to `Chunks` chunks.
template <int Chunks>
class Half2Output {
 public:
  /// As many as there are registers to load V for.
  static constexpr int kRepairsAtOnce = Chunks == 3 ? 1 : 4;

  CMPSHIM_DEVICE Half2Output(const AttentionPiece& /*piece*/, Workspace /*workspace*/) {}

  /// Before a tile's chunks. `factor` is the keeper's.
  CMPSHIM_DEVICE void decay(float factor) {
    if (warp_ballot(factor != 1) == 0) return;
    float factors[4];
    from_keepers(factor, factors);
#pragma unroll
    for (ChunkValues& values : values_) scale_rows(values, factors);
  }

  /// Before a chunk's products.
  CMPSHIM_DEVICE void fetch(int /*chunk*/) {}

  /// After them, `change` gets the chunk's values.
  template <class Change>
  CMPSHIM_DEVICE void update(int chunk, Change change) {
#pragma unroll
    for (int c = 0; c < Chunks; ++c) {
      if (Chunks == 1 || opaque(c) == chunk) change(values_[c]);
    }
  }

  /// Adds `term(chunk, quad, four values)` to a row.
  template <class Term>
  CMPSHIM_DEVICE void add_to_row(int chunks, int row, Term term) {
    for_each_cell<Chunks, 2>([&](int chunk, int quad) {
      if (chunk > 0 && chunk >= chunks) return;
      float terms[4];
      term(chunk, quad, terms);
      for_each_cell<4, 4>([&](int i, int e) {
        float& sum = values_[chunk][i][4 * quad + e];
        if (i == row) sum = add(sum, terms[e]);
      });
    });
  }

  CMPSHIM_DEVICE void read(int chunk, ChunkValues& to) {
    update(chunk,
           [&](const ChunkValues& values) { for_each_cell<4, 8>([&](int i, int j) { to[i][j] = values[i][j]; }); });
  }

  CMPSHIM_DEVICE void save(int chunks, Workspace workspace) const {
#pragma unroll
    for (int c = 0; c < Chunks; ++c) {
      if (c < chunks) workspace.write(c, values_[c]);
    }
  }

 private:
  ChunkValues values_[Chunks] = {};
};

inline constexpr int kAnyChunks = 0;

/// In the workspace, for heads that registers cannot hold.
template <>
class Half2Output<kAnyChunks> {
 public:
  static constexpr int kRepairsAtOnce = 1;

  CMPSHIM_DEVICE Half2Output(const AttentionPiece& piece, Workspace workspace) : workspace_(workspace) {
#pragma unroll 1
    for (int chunk = 0; chunk < piece.chunks; ++chunk) workspace.write(chunk, {});
  }

  CMPSHIM_DEVICE void decay(float factor) { decay_ = factor; }
  CMPSHIM_DEVICE void fetch(int chunk) { workspace_.read(chunk, fetched_); }

  template <class Change>
  CMPSHIM_DEVICE void update(int chunk, Change change) {
    if (warp_ballot(decay_ != 1) != 0) {
      float factors[4];
      from_keepers(decay_, factors);
      scale_rows(fetched_, factors);
    }
    change(fetched_);
    workspace_.write(chunk, fetched_);
  }

  template <class Term>
  CMPSHIM_DEVICE void add_to_row(int chunks, int row, Term term) {
#pragma unroll 2
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const Chunk old[2] = {workspace_.quad(chunk, row, 0), workspace_.quad(chunk, row, 1)};
      float sums[2][4];
      term(chunk, 0, sums[0]);
      term(chunk, 1, sums[1]);
      for_each_cell<2, 4>([&](int q, int e) { sums[q][e] = add(sums[q][e], as_float(old[q].word[e])); });
      workspace_.quad(chunk, row, 0) = chunk_of(sums[0]);
      workspace_.quad(chunk, row, 1) = chunk_of(sums[1]);
    }
  }

  CMPSHIM_DEVICE void read(int chunk, ChunkValues& to) const { workspace_.read(chunk, to); }
  CMPSHIM_DEVICE void save(int /*chunks*/, Workspace /*workspace*/) const {}

 private:
  Workspace workspace_;
  float decay_ = 1;
  ChunkValues fetched_;
};

}  // namespace cmpshim
