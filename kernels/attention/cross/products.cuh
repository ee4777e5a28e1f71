// The two forms of product that both passes are made of, over lines in shared memory.
#pragma once

#include "kernels/attention/cross/tile.cuh"

namespace cmpshim::cross {

using Dots = Run<Half2Policy, 4, kOwnKeys>;

/// Adds the dot products of four lines, `RowStep` apart, with every 8th of `keys`, over some of their octets. An
/// `Unroll` above 1 must be the number of those. The backward pass, which has four such products, takes them as loops
/// for the instruction cache's sake. It reads one octet past the end, which may be the spare chunk. The four quadrants
/// of the sums take turns, so that each operand is read while others are in use.
template <int RowStep, int Unroll = 1>
CMPSHIM_DEVICE void add_dots(Dots& dots, const Line* rows, const Line* keys, int first, int end) {
  Chunk a[4];
  Chunk b[kOwnKeys];
  constexpr int kLine = sizeof(Line) / sizeof(Chunk);
  constexpr int kHalf = kOwnKeys / 2;
  const Chunk* of_rows = rows->octets + first;
  const Chunk* of_keys = keys->octets + first;
  const Chunk* const last = keys->octets + end;
  const auto read_rows = [&](int half, int octet) {
#pragma unroll
    for (int i = 2 * half; i < 2 * half + 2; ++i) a[i] = of_rows[kLine * RowStep * i + octet];
  };
  const auto read_keys = [&](int half, int octet) {
#pragma unroll
    for (int j = kHalf * half; j < kHalf * (half + 1); ++j) b[j] = of_keys[kLine * Shape::kLanes * j + octet];
  };
  const auto multiply = [&](int of_a, int of_b) {
    for_each_cell<4, kHalf>([&](int w, int n) {
      const int j = kHalf * of_b + (w % 2 == 0 ? n : kHalf - 1 - n);
#pragma unroll
      for (int i = 2 * of_a; i < 2 * of_a + 2; ++i)
        dots.sums[i][j] = half2_mul_add(a[i].word[w ^ 1], b[j].word[w], dots.sums[i][j]);
    });
  };
  read_rows(0, 0);
  read_keys(0, 0);
#pragma unroll 1
  do {
#pragma unroll
    for (int octet = 0; octet < Unroll; ++octet) {
      read_rows(1, octet);
      read_keys(1, octet);
      multiply(0, 0);
      multiply(1, 0);
      read_keys(0, octet + 1);
      multiply(0, 1);
      read_rows(0, octet + 1);
      multiply(1, 1);
    }
    ++of_rows;
  } while (Unroll == 1 && ++of_keys < last);
}

CMPSHIM_DEVICE void widen(const Dots& dots, Cells& cells) {
  for_each_cell<2, kOwnKeys>([&](int pair, int j) {
    const int i = 2 * pair;
    const Word both = half2_totals(dots.sums[i][j], dots.sums[i + 1][j]);
    cells[i][j] = half2_low(both);
    cells[i + 1][j] = half2_high(both);
  });
}

/// The same dot products in fp32, of the warp's `rows` with the caller's K or V.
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
  constexpr int kSlots = 4;    // of operands, which are read two keys ahead
  constexpr int kPrompt = 77;  // keys, which leave the first run three short
  constexpr int kShortRun = kPrompt % kMeanRun;
  Quad a[kSlots];
  Chunk b[kSlots];
  const auto fetch = [&](int slot, int key) {
    a[slot % kSlots] = weights[key * Step];
    b[slot % kSlots] = lines[key].octets[tile.col];
  };
  // The keys from `first + skipped` to `first + kMeanRun`. All runs end alike, so that the slots keep their turns.
  const auto add_run = [&](Diagonals<2>& run, int first, int skipped) {
#pragma unroll
    for (int n = skipped; n < kMeanRun; ++n) {
      fetch(n + 2, first + n + 2);
      run.add(a[n % kSlots].pairs, b[n % kSlots]);
    }
  };
  fetch(kMeanRun - kShortRun, 0);
  fetch(kMeanRun - kShortRun + 1, 1);
  Diagonals<2> all;
  add_run(all, kShortRun - kMeanRun, kMeanRun - kShortRun);
#pragma unroll 1
  for (int key = kPrompt; key < tile.call.keys; ++key) all.add(weights[key * Step].pairs, lines[key].octets[tile.col]);
#pragma unroll 1
  for (int first = kShortRun; first < smaller(tile.call.keys, kPrompt); first += kMeanRun) {
    Diagonals<2> run;
    add_run(run, first, 0);
    all.add(run);
  }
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
