// The two forms of product that both passes are made of, over lines in shared memory.
#pragma once

#include "kernels/attention/cross/tile.cuh"

namespace cmpshim::cross {

using Dots = Run<Half2Policy, 4, kOwnKeys>;

/// Adds the dot products of four lines, `RowStep` apart, with every 8th of `keys`, over some of their octets. An
/// `Unroll` above 1 must be the number of those. The backward pass, which has four such products, takes them as loops
/// for the instruction cache's sake. A loop reads one quad past the end, which may lie in the spare chunk.
template <int RowStep, int Unroll = 1>
CMPSHIM_DEVICE void add_dots(Dots& dots, const Line* rows, const Line* keys, int first, int end) {
  Quad a[2][4];
  Quad b[2][kOwnKeys];
  constexpr int kLine = sizeof(Line) / sizeof(Quad);
  const Quad* of_rows = reinterpret_cast<const Quad*>(rows) + 2 * first;
  const Quad* of_keys = reinterpret_cast<const Quad*>(keys) + 2 * first;
  const Quad* const last = reinterpret_cast<const Quad*>(keys) + 2 * end;
  const auto fetch = [&](int quad) {
    const int half = quad % 2;
#pragma unroll
    for (int i = 0; i < 4; ++i) a[half][i] = of_rows[kLine * RowStep * i + quad];
#pragma unroll
    for (int j = 0; j < kOwnKeys; ++j) b[half][j] = of_keys[kLine * Shape::kLanes * j + quad];
  };
  fetch(0);
#pragma unroll 1
  do {
#pragma unroll
    for (int w = 0; w < 4 * Unroll; ++w) {
      if (w % 2 == 0) fetch(w / 2 + 1);
      for_each_cell_in_pairs<4, kOwnKeys>([&](int i, int j) {
        dots.sums[i][j] = half2_mul_add(a[w / 2 % 2][i].pairs[w % 2], b[w / 2 % 2][j].pairs[w % 2], dots.sums[i][j]);
      });
    }
    of_rows += 2;
  } while (Unroll == 1 && (of_keys += 2) < last);
}

/// The same in fp32, of the warp's `rows` with the caller's K or V.
CMPSHIM_DEVICE void dots_in_float(const Tile& tile, const Line* rows, const HeadTensor& tensor, int channels,
                                  Cells& dots) {
  constexpr int kAtOnce = 2;  // keys
  for_each_cell<4, kOwnKeys>([&](int i, int j) { dots[i][j] = 0; });
#pragma unroll 1
  for (int first = 0; first < kOwnKeys; first += kAtOnce) {
    float sums[4][kAtOnce] = {};
#pragma unroll 1
    for (int channel = 0; channel < channels; channel += 8) {
      Chunk keys[kAtOnce];
      Rows own;
      tile.load_keys(keys, tensor, channels, [&](int j) { return Tile::Place{tile.own_key(first + j), channel}; });
      tile.read_rows(own, rows, channel / 8);
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        for_each_cell<4, kAtOnce>([&](int i, int j) {
          sums[i][j] = SplitPolicy::mul_add(element_of<F16>(own[i], e), element_of<F16>(keys[j], e), sums[i][j]);
        });
      }
    }
    for_each_cell<4, kOwnKeys>(
        [&](int i, int j) { dots[i][j] = j - j % kAtOnce == first ? sums[i][j % kAtOnce] : dots[i][j]; });
  }
}

/// Each row's sum of the keys' `lines`, by the weights that lie `Step` apart. Both are padded with zeros.
template <int Step>
CMPSHIM_DEVICE void weigh(const Tile& tile, const Quad* weights, const Line* lines, Rows& sums) {
  constexpr int kSlots = 4;  // of operands, which are read two keys ahead
  Quad a[kSlots];
  Chunk b[kSlots];
  const auto fetch = [&](int slot, int key) {
    a[slot % kSlots] = weights[key * Step];
    b[slot % kSlots] = lines[key].octets[tile.col];
  };
  fetch(0, 0);
  fetch(1, 1);
  Diagonals<2> all;
  int first = 0;
#pragma unroll 1
  do {
    const int next = first + kMeanRun < kMostKeys ? first + kMeanRun : 0;
    Diagonals<2> run;
#pragma unroll
    for (int key = 0; key < kMeanRun; ++key) {
      fetch(key + 2, key + 2 < kMeanRun ? first + key + 2 : next + key + 2 - kMeanRun);
      run.add(a[key % kSlots].pairs, b[key % kSlots]);
    }
    all.add(run);
  } while ((first += kMeanRun) < tile.call.keys);
  all.to_rows(sums);
}

/// The weights of a thread's keys, each row's times its scale.
CMPSHIM_DEVICE void narrow(const Cells& cells, const float (&scales)[4], Quad (&quads)[kOwnKeys]) {
  for_each_cell<kOwnKeys, 2>([&](int j, int pair) {
    const int i = 2 * pair;
    quads[j].pairs[pair] = half2_from(mul(cells[i][j], scales[i]), mul(cells[i + 1][j], scales[i + 1]));
  });
}

}  // namespace cmpshim::cross
