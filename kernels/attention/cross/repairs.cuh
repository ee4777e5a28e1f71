// Computes some of a warp's weights again, from scores in fp32.
#pragma once

#include "kernels/attention/cross/products.cuh"

namespace cmpshim::cross {

/// The weight of a score that is so far above its row's top. A scale of 0 must leave the padding hidden.
CMPSHIM_DEVICE float weight_of(const AttentionCall& call, float above) {
  return approx_exp2(mul(above, larger_or_nan(mul(fabsf(call.scale), kLog2E), 0x1p-126F)));
}

/// The spare chunks of the warp's own `rows` hold its list of repairs. Those of the `keys` must hold their centre.
class Repairs {
 public:
  /// `top` is that of the kept row's scores.
  CMPSHIM_DEVICE Repairs(const Tile& tile, const Line* keys, Line* rows, float top, Cells& weights)
      : tile_(tile), call_(tile.call), keys_(keys), rows_(rows), top_(top), weights_(weights) {}

  /// `keys` has a bit for each doubtful weight of this thread. Returns false, on all of the warp, if they are too many.
  CMPSHIM_DEVICE bool make(const Word (&keys)[4]) {
    const int lane = thread_index() % 32;
    int count = 0;
#pragma unroll
    for (const Word of_row : keys) count += count_bits(of_row);
    const Word owners = warp_ballot(count > 0);
    if (owners == 0) return true;
    if (warp_ballot(count > 1 || count_bits(owners) > 4) == 0) {
      repair_few(keys, owners);
      return true;
    }
    int end = count;  // with those of the lanes before
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const auto before = static_cast<int>(warp_read(end, (lane - distance) & 31));
      end += lane >= distance ? before : 0;
    }
    if (warp_ballot(end > kMostRepairs) != 0) return false;
    // Each time, as many more lanes as the list holds the weights of.
#pragma unroll 1
    while (warp_ballot(end > 0) != 0) {
      const bool fits = end <= kLongestList;
      const auto all = static_cast<int>(warp_read(end, count_bits(warp_ballot(fits)) - 1));
      const Word taken = fits && end > 0 ? ~0U : 0;
      repair({keys[0] & taken, keys[1] & taken, keys[2] & taken, keys[3] & taken}, end - count, all);
      end -= all;
    }
    return true;
  }

 private:
  static constexpr int kLongestList = Shape::kWarpRows * kPerChunk<F16>;
  /// Of a warp's scores. Beyond so many, computing them all again at once is faster.
  static constexpr int kMostRepairs = 3 * kLongestList;

  CMPSHIM_DEVICE F16::Bits& listed(int place) const {
    return reinterpret_cast<F16::Bits*>(&rows_[place >> 3].spare)[place & 7];
  }

  /// From the caller's K, and not yet scaled. So many neighbouring lanes share it.
  template <int Lanes>
  CMPSHIM_DEVICE float exact_score(int row, int key) const {
    constexpr int kOctets = kWidest / 8 / Lanes;
    const int first = (thread_index() & (Lanes - 1)) * kOctets;
    Chunk of_key[kOctets];
    tile_.load_keys(of_key, call_.k, call_.dim, [&](int n) { return Tile::Place{key, 8 * (first + n)}; });
    float sums[2] = {};
#pragma unroll
    for (int n = 0; n < kOctets; ++n) {
      const Chunk query = rows_[row].row_octet(first + n);
      const Chunk centre[2] = {keys_[2 * (first + n)].spare, keys_[2 * (first + n) + 1].spare};
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const float centred = add(element_of<F16>(of_key[n], e), -as_float(centre[e / 4].word[e % 4]));
        sums[e % 2] = SplitPolicy::mul_add(element_of<F16>(query, e), centred, sums[e % 2]);
      }
    }
    return warp_sum(add(sums[0], sums[1]), Lanes);
  }

  /// Of what `cell_of` names.
  template <int Lanes>
  CMPSHIM_DEVICE float exact_weight(int cell) const {
    const int row = cell % Shape::kWarpRows;
    const int keeper = (row >> 2 & 1) | (row & 3) << 1 | (row & 8) << 1;
    const float top = as_float(warp_read(as_word(top_), keeper));
    return weight_of(call_, add(exact_score<Lanes>(row, cell / Shape::kWarpRows), -top));
  }

  CMPSHIM_DEVICE int cell_of(int i, int j) const { return tile_.own_key(j) * Shape::kWarpRows + tile_.row + i; }

  /// For up to four `owners` with one doubtful weight each, as mild scores have now and then. A call's last block waits
  /// for this, and its code is seldom cached, so it is short and straight: a quarter of the warp takes each weight.
  CMPSHIM_DEVICE void repair_few(const Word (&keys)[4], Word owners) {
    const int lane = thread_index() % 32;
    const int i = keys[1] != 0 ? 1 : keys[2] != 0 ? 2 : keys[3] != 0 ? 3 : 0;
    const int own = cell_of(i, lowest_bit(keys[0] | keys[1] | keys[2] | keys[3]));
    Word rest = owners;
#pragma unroll
    for (int quarter = 1; quarter < 4; ++quarter)
      rest &= lane >= 8 * quarter && (rest & (rest - 1)) != 0 ? rest - 1 : rest;
    const float computed = exact_weight<8>(static_cast<int>(warp_read(own, lowest_bit(rest))));
    const float weight = as_float(warp_read(as_word(computed), 8 * count_bits(owners & ((1U << lane) - 1)) & 31));
    for_each_cell<4, kOwnKeys>(
        [&](int row, int j) { weights_[row][j] = (keys[row] >> j & 1) != 0 ? weight : weights_[row][j]; });
  }

  /// Replaces the listed cells from `first` on by their weights, and returns how many it could take.
  template <int Lanes>
  CMPSHIM_DEVICE int weigh_listed(int first, int all) const {
    const int place = first + (thread_index() & 31) / Lanes;
    const float weight = exact_weight<Lanes>(place < all ? listed(place) : 0);
    if constexpr (Lanes > 1) warp_barrier();
    if (place < all && (thread_index() & (Lanes - 1)) == 0) listed(place) = from_float<F16>(weight);
    return 32 / Lanes;
  }

  /// The warp lists its `all` doubtful weights, this thread's from `first` on, and shares them out among its lanes.
  CMPSHIM_DEVICE void repair(const Word (&keys)[4], int first, int all) {
    int own = first;
    warp_barrier();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll 1
      for (Word left = keys[i]; left != 0; left &= left - 1) listed(own++) = cell_of(i, lowest_bit(left));
    }
    warp_barrier();
#pragma unroll 1
    for (int done = 0; warp_ballot(done < all) != 0;)
      done += warp_ballot(all - done > 8) == 0 ? weigh_listed<8>(done, all) : weigh_listed<1>(done, all);
    warp_barrier();
    own = first;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll 1
      for (Word left = keys[i]; left != 0; left &= left - 1) {
        const float weight = to_float<F16>(listed(own++));
#pragma unroll
        for (int j = 0; j < kOwnKeys; ++j) weights_[i][j] = (left >> j & 1) != 0 ? weight : weights_[i][j];
      }
    }
    warp_barrier();
  }

  const Tile& tile_;
  const AttentionCall& call_;
  const Line* keys_;
  Line* rows_;
  float top_;
  Cells& weights_;
};

}  // namespace cmpshim::cross
