// The operand sources of an implicit GEMM: rows of the input's windows, and of the filter, gathered as they are needed.
//
// k counts through input channels and taps, in the order that the filter has in memory. An element's address is its
// row's origin plus an offset that depends on k alone. So each thread keeps one row, and each warp works out the
// offsets of a stage once, a lane for each k.
//
// Whether a tap falls inside the image takes one addition. A word has two fields for each axis: the tap's distance from
// the start of the filter, and from its end. A row adds to each a constant that carries into the field's top bit
// exactly when that distance is enough to clear the padding.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "kernels/conv/outputs.cuh"
#include "kernels/core/tile.cuh"

namespace cmpshim {

struct Gather {
  /// One of the four coordinates of k, fastest first.
  struct Digit {
    Divisor size;
    int x_step, w_step;
    Word field_step;
  };

  struct Fields {
    Divisor dilation;
    int shift, width;
  };

  Digit digits[kAxes + 1];
  Fields fields[kAxes];
  Word first_tap;  ///< the fields of k = 0. Bit 31 is one more top bit, which is clear past the end of K
  Word top_bits;
  bool x_wide, w_wide;  ///< whether every chunk along k is contiguous and aligned

  /// Nothing if the fields do not fit a word, or the offsets 32 bits.
  static std::optional<Gather> plan(const ConvCall& call) {
    const ConvProblem& p = call.problem;
    Gather g{};
    g.first_tap = g.top_bits = 1U << 31;
    struct Coordinate {
      std::int64_t size, x_step, w_step;
      Word field_step;
    };
    std::array<Coordinate, kAxes + 1> order{};
    for (int i = kAxes - 1, shift = 0; i >= 0; --i) {
      const ConvAxis& axis = p.axis[i];
      const auto last = static_cast<Word>(std::max(axis.filter - 1, 0));
      const int width = static_cast<int>(std::bit_width(last)) + 1;
      if (shift + 2 * width > 31) return std::nullopt;
      g.fields[i] = {Divisor(axis.dilation), shift, width};
      g.first_tap |= last << (shift + width);
      g.top_bits |= (1U << (shift + width - 1)) | (1U << (shift + 2 * width - 1));
      order[kAxes - 1 - i] = {axis.filter, p.x.space[i] * axis.dilation, p.w.space[i],
                              (1U << shift) - (1U << (shift + width))};
      shift += 2 * width;
    }
    order.back() = {p.in_channels, p.x.c, p.w.c, 0};
    if (p.w.c == 1 || p.x.c == 1) std::rotate(order.begin(), order.end() - 1, order.end());

    std::int64_t x_reach = 0;
    std::int64_t w_reach = 0;
    std::int64_t packed_step = 1;
    bool w_packed = true;
    for (int i = 0; i <= kAxes; ++i) {
      const Coordinate& c = order[i];
      g.digits[i] = {Divisor(c.size), static_cast<int>(c.x_step), static_cast<int>(c.w_step), c.field_step};
      x_reach += std::abs(c.x_step) * std::max<std::int64_t>(c.size - 1, 0);
      w_reach += std::abs(c.w_step) * std::max<std::int64_t>(c.size - 1, 0);
      w_packed = w_packed && (c.size == 1 || c.w_step == packed_step);
      packed_step *= c.size;
    }
    if (std::max(x_reach, w_reach) >= std::int64_t{1} << 31) return std::nullopt;

    g.x_wide = has_wide_channels(call);
    g.w_wide = w_packed && is_chunk_aligned(call.w, p.type, p.depth() | p.w.n | p.w_group | p.w_origin);
    return g;
  }
};

/// What depends on k alone.
struct alignas(8) Tap {
  int offset;
  Word fields;
};

/// The input's windows if `IsInput`, else the filter.
template <class T, bool IsInput>
struct GatherSource {
  using Element = T;
  using Bits = typename T::Bits;
  template <int Rows, int Depth, int Threads>
  using Map = RowMap<Rows, Depth, kPerChunk<T>, Threads>;
  static constexpr bool k_major = true;

  const ConvParams& params;
  const Gather& gather;
  const Bits* base;  ///< of the group
  Tap* taps;         ///< 32 of them in shared memory, for this warp alone
  int first_row;
  int rows;
  int first_k;
  int depth;  ///< from `first_k` on

  struct Row {
    const Bits* origin;  ///< of k = 0, which may lie in the padding
    Word fields;
  };

  CMPSHIM_DEVICE Row row_at(int row) const {
    const ConvProblem& p = params.call.problem;
    if constexpr (!IsInput) return {base + (first_row + row) * p.w.n, 0};
    Pixel pixel = params.outputs[first_row + row];
    Word fields = 0;
#pragma unroll
    for (int i = 0; i < kAxes; ++i) {
      const ConvAxis& axis = p.axis[i];
      const Gather::Fields& f = gather.fields[i];
      const auto field = [&](int overhang) {
        const int taps_outside = overhang <= 0 ? 0 : f.dilation.quotient(overhang - 1) + 1;
        return static_cast<Word>((1 << (f.width - 1)) - smaller(taps_outside, axis.filter));
      };
      pixel.at[i] = pixel.at[i] * axis.stride - axis.pad;
      fields |= field(-pixel.at[i]) << f.shift;
      fields |= field(pixel.at[i] + (axis.filter - 1) * axis.dilation - (axis.in - 1)) << (f.shift + f.width);
    }
    return {base + pixel.offset(p.x), fields};
  }

  CMPSHIM_DEVICE Tap tap_at(int k) const {
    if (k >= depth) return {0, 0};
    k += first_k;
    Tap tap{0, gather.first_tap};
#pragma unroll
    for (int i = 0; i <= kAxes; ++i) {
      const Gather::Digit& digit = gather.digits[i];
      const int value = i == kAxes ? k : digit.size.take(k);
      tap.offset += value * (IsInput ? digit.x_step : digit.w_step);
      tap.fields += value * digit.field_step;
    }
    return tap;
  }

  CMPSHIM_DEVICE bool meets(const Row& row, const Tap& tap) const {
    return IsInput ? (~(row.fields + tap.fields) & gather.top_bits) == 0 : tap.fields != 0;
  }

  CMPSHIM_DEVICE Word bits_at(const Row& row, const Tap& tap) const {
    return meets(row, tap) ? load_readonly(row.origin + tap.offset) : 0;
  }

  CMPSHIM_DEVICE Bits element(int row, int k) const { return static_cast<Bits>(bits_at(row_at(row), tap_at(k))); }
  CMPSHIM_DEVICE float at(int row, int k) const { return to_float<T>(element(row, k)); }

  /// The same rows over `length` values of K, from `first` on.
  CMPSHIM_DEVICE GatherSource part(int first, int length) const {
    return {params, gather, base, taps, first_row, rows, first_k + first, length};
  }

  template <class RowMap>
  struct Loader {
    static constexpr int kElements = RowMap::kChunks * kPerChunk<T>;
    static_assert(kElements <= 32);

    /// Packing two halves would wait for their loads. The input has the registers to put that off until the store.
    static constexpr bool kLoose = IsInput && !kIsF32<T>;

    Word words[kLoose ? kElements : 4 * RowMap::kChunks];
    Row row;

    CMPSHIM_DEVICE explicit Loader(const GatherSource& s) : row(s.row_at(smaller(RowMap::row(true), s.rows - 1))) {
      row.origin = opaque(row.origin);
    }

    CMPSHIM_DEVICE void fetch(const GatherSource& s, int stage_k) {
      const int k = stage_k + RowMap::k(true);
      if (!IsInput && s.gather.w_wide) {
#pragma unroll
        for (int c = 0; c < RowMap::kChunks; ++c) {
          fetch_chunk(c, k + c * kPerChunk<T> < s.depth, row.origin + (s.first_k + k) + c * kPerChunk<T>);
        }
        return;
      }
      const int lane = thread_index() % 32;
      const Tap own = s.tap_at(k + lane);
      warp_barrier();
      s.taps[lane] = own;
      warp_barrier();
      if (IsInput && s.gather.x_wide) {
#pragma unroll
        for (int c = 0; c < RowMap::kChunks; ++c) {
          const Tap tap = s.taps[c * kPerChunk<T>];
          fetch_chunk(c, s.meets(row, tap), row.origin + tap.offset);
        }
        return;
      }
#pragma unroll
      for (int e = 0; e < kElements; e += 2) {
        const Chunk two = *reinterpret_cast<const Chunk*>(s.taps + e);
        const Word first = s.bits_at(row, {static_cast<int>(two.word[0]), two.word[1]});
        const Word second = s.bits_at(row, {static_cast<int>(two.word[2]), two.word[3]});
        if constexpr (kLoose || kIsF32<T>) {
          words[e] = first;
          words[e + 1] = second;
        } else {
          words[e / 2] = low_halves(first, second);
        }
      }
    }

    /// Makes `chunk` valid, once for each fetch.
    CMPSHIM_DEVICE void arrive(const GatherSource& s) {
      if constexpr (kLoose) {
        if (s.gather.x_wide) return;
#pragma unroll
        for (int e = 0; e < kElements; e += 2) words[e / 2] = low_halves(words[e], words[e + 1]);
      }
    }

    CMPSHIM_DEVICE Chunk chunk(int c) const {
      return {{words[4 * c], words[4 * c + 1], words[4 * c + 2], words[4 * c + 3]}};
    }

   private:
    CMPSHIM_DEVICE void fetch_chunk(int c, bool inside, const Bits* from) {
      const Chunk loaded = inside ? load_readonly(reinterpret_cast<const Chunk*>(from)) : Chunk{};
#pragma unroll
      for (int w = 0; w < 4; ++w) words[4 * c + w] = loaded.word[w];
    }
  };
};

}  // namespace cmpshim
