// The operand sources of a filter's gradient, whose K is the pixels of the output.
//
// A row is one tap of one channel. The output's gradient is such a source too, with a single tap. Each line of the
// output is padded to 8 pixels along K, so that no chunk leaves its line.
#pragma once

#include <algorithm>

#include "kernels/conv/outputs.cuh"
#include "kernels/core/tile.cuh"

namespace cmpshim {

inline constexpr int kLineGranule = 8;

/// K, padding included.
inline std::int64_t padded_pixels(const ConvProblem& p) {
  return p.pixels() / p.axis[2].out * ceil_div(p.axis[2].out, kLineGranule) * kLineGranule;
}

/// One operand. Its offsets within a group fit 32 bits.
struct Windows {
  /// Which chunks are contiguous and aligned. Those along the channels also make them the faster index of a row.
  enum class Wide : std::uint8_t { none, along_pixels, along_channels };

  const void* data;
  std::int64_t group_step;
  int image_step, channel_step, space_steps[kAxes];
  ConvAxis axis[kAxes];
  /// K takes the outer axes from here on, and then from 0. If it ended on the tensor's border, the range guard would
  /// find only padding in the last stages, and so no evidence.
  int first_lines[kAxes - 1];
  Grid taps, pixels;
  Divisor channels, tap_count, last_stride;
  int rows;
  Wide wide;

  static Windows of_input(const ConvCall& call) {
    return of(call.x, call.problem, call.problem.x, call.problem.in_channels).starting_inside(call.problem);
  }

  static Windows of_gradient(const ConvCall& call) {
    return of(call.y, of_one_tap(call.problem), call.problem.y, call.problem.out_channels)
        .starting_inside(call.problem);
  }

  /// Whether both operands keep their offsets in 32 bits, also those that lie in the padding.
  static bool can_address(const ConvProblem& p) {
    const auto reach = [](const ConvProblem& of, const TensorStrides& s, int channels) {
      double elements = (of.batch - 1.0) * s.n + (channels - 1.0) * s.c;
      for (int a = 0; a < kAxes; ++a) {
        const ConvAxis& axis = of.axis[a];
        const double steps = axis.out + (a == kAxes - 1 ? kLineGranule : -1.0);
        elements += (steps * axis.stride + (axis.filter - 1.0) * axis.dilation + axis.pad) * s.space[a];
      }
      return elements;
    };
    return std::max(reach(p, p.x, p.in_channels), reach(of_one_tap(p), p.y, p.out_channels)) < 0x1p31;
  }

  /// The tap of a row, with its channel as the image.
  CMPSHIM_DEVICE Pixel tap_of(int row) const {
    const bool channels_inside = wide == Wide::along_channels;
    const int inner = channels_inside ? channels.take(row) : tap_count.take(row);
    Pixel tap = taps[channels_inside ? row : inner];
    tap.image = channels_inside ? inner : row;
    return tap;
  }

 private:
  Windows& starting_inside(const ConvProblem& p) {
    for (int a = 0; a < kAxes - 1; ++a)
      first_lines[a] = p.axis[a].pad > 0 ? std::min(p.axis[a].pad / p.axis[a].stride + 2, p.axis[a].out - 1) : 0;
    return *this;
  }

  static ConvProblem of_one_tap(ConvProblem p) {
    for (ConvAxis& axis : p.axis) axis = {axis.out, axis.out};
    return p;
  }

  static Windows of(const void* data, const ConvProblem& p, const TensorStrides& s, int channels) {
    Windows w{};
    w.data = data;
    w.group_step = channels * s.c;
    w.image_step = static_cast<int>(s.n);
    w.channel_step = static_cast<int>(s.c);
    for (int a = 0; a < kAxes; ++a) {
      w.space_steps[a] = static_cast<int>(s.space[a]);
      w.axis[a] = p.axis[a];
    }
    const ConvAxis& last = p.axis[kAxes - 1];
    w.taps = grid_of(p, &ConvAxis::filter);
    w.pixels = grid_of(p, &ConvAxis::out);
    w.pixels.size[kAxes - 1] = Divisor(ceil_div(last.out, kLineGranule) * kLineGranule);
    w.channels = Divisor(channels);
    w.tap_count = Divisor(p.taps());
    w.last_stride = Divisor(last.stride);
    w.rows = static_cast<int>(channels * p.taps());
    const std::int64_t outer = s.n | s.space[0] | s.space[1];
    if (s.c == 1 && is_chunk_aligned(data, p.type, outer | s.space[2] | channels)) {
      w.wide = Wide::along_channels;
    } else if (s.space[2] == 1 && last == ConvAxis{last.out, last.out} &&
               is_chunk_aligned(data, p.type, outer | s.c | last.out)) {
      w.wide = Wide::along_pixels;
    }
    return w;
  }
};

/// The input's windows if `IsInput`, else the output's gradient.
template <class T, bool IsInput>
struct WindowSource {
  using Element = T;
  using Bits = typename T::Bits;
  template <int Rows, int Depth, int Threads>
  using Map = ChunkMap<Rows, Depth, kPerChunk<T>, Threads>;
  static constexpr int kLast = kAxes - 1;

  const Windows& windows;
  const Bits* base;  ///< of the group
  int first_row, rows;
  int first_k, depth;
  bool k_major;

  static CMPSHIM_DEVICE WindowSource of(const Windows& w, int group, int first_row, int depth) {
    return {w,
            static_cast<const Bits*>(w.data) + group * w.group_step,
            first_row,
            w.rows - first_row,
            0,
            depth,
            w.wide != Windows::Wide::along_channels};
  }

  /// The same rows over `length` values of K, from `from_k` on.
  CMPSHIM_DEVICE WindowSource part(int from_k, int length) const {
    return {windows, base, first_row, rows, first_k + from_k, length, k_major};
  }

  /// What a row or a value of k adds to an element's offset and to its position.
  struct Place {
    int offset;
    int at[kAxes];
  };

  CMPSHIM_DEVICE Place row_at(int row) const {
    if constexpr (!IsInput) return {(first_row + row) * windows.channel_step, {}};
    const Pixel tap = windows.tap_of(first_row + row);
    Place place{tap.image * windows.channel_step, {}};
#pragma unroll
    for (int a = 0; a < kAxes; ++a) {
      place.at[a] = tap.at[a] * windows.axis[a].dilation - windows.axis[a].pad;
      place.offset += place.at[a] * windows.space_steps[a];
    }
    return place;
  }

  /// `left` gets how many pixels of its line exist from there on, which may be 0 or less.
  CMPSHIM_DEVICE Place pixel_at(int k, int& left) const {
    Pixel pixel = windows.pixels[first_k + smaller(k, depth - 1)];
#pragma unroll
    for (int a = 0; a < kLast; ++a) {
      const int to_end = windows.axis[a].out - windows.first_lines[a];
      pixel.at[a] += pixel.at[a] < to_end ? windows.first_lines[a] : -to_end;
    }
    left = k < depth ? windows.axis[kLast].out - pixel.at[kLast] : 0;
    Place place{pixel.image * windows.image_step, {}};
#pragma unroll
    for (int a = 0; a < kAxes; ++a) {
      place.at[a] = pixel.at[a] * (IsInput ? windows.axis[a].stride : 1);
      place.offset += place.at[a] * windows.space_steps[a];
    }
    return place;
  }

  /// Which of `count` pixels that follow each other meet the tensor under a row's tap, as bits.
  CMPSHIM_DEVICE Word inside(const Place& row, const Place& pixel, int count) const {
    int first = 0;
    if constexpr (IsInput) {
      const int start = row.at[kLast] + pixel.at[kLast];
      const auto steps_across = [&](int length) {
        return length > 0 ? windows.last_stride.quotient(length - 1) + 1 : 0;
      };
      first = smaller(steps_across(-start), kLineGranule);
      count = smaller(count, steps_across(windows.axis[kLast].in - start));
#pragma unroll
      for (int a = 0; a < kLast; ++a) {
        if (static_cast<unsigned>(row.at[a] + pixel.at[a]) >= static_cast<unsigned>(windows.axis[a].in)) count = 0;
      }
    }
    return ((1U << clamped(count, 0, kLineGranule)) - 1) >> first << first;
  }

  CMPSHIM_DEVICE Bits element(int row, int k) const {
    int left = 0;
    const Place of_row = row_at(row);
    const Place pixel = pixel_at(k, left);
    return (inside(of_row, pixel, left) & 1) != 0 ? load_readonly(base + (of_row.offset + pixel.offset)) : Bits{0};
  }

  CMPSHIM_DEVICE float at(int row, int k) const { return to_float<T>(element(row, k)); }

  /// A chunk past the last row repeats one that exists. What a thread keeps is pinned, or each load would work it out
  /// again.
  template <class Map>
  struct Loader {
    static constexpr int kCount = kPerChunk<T>;
    static_assert(kLineGranule % Map::kChunks == 0 && Map::kDepth % kLineGranule == 0);

    /// Packing two halves would wait for their loads. The input has the registers to put that off until the store.
    static constexpr bool kLoose = IsInput && !kIsF32<T>;

    Word words[Map::kChunks][kLoose ? kCount : 4];
    Place rows[Map::kChunks];
    const Bits* base;
    int own_k;

    CMPSHIM_DEVICE explicit Loader(const WindowSource& s) : base(opaque(s.base)), own_k(pinned(Map::k(s.k_major))) {
      const int row = Map::row(s.k_major);
#pragma unroll
      for (int c = 0; c < Map::kChunks; ++c) {
        rows[c] = s.row_at(s.k_major ? smaller(row + c * Map::kRowStep, s.rows - 1) : row < s.rows ? row : 0);
        rows[c].offset = pinned(rows[c].offset);
#pragma unroll
        for (int& at : rows[c].at) at = IsInput ? pinned(at) : 0;
      }
    }

    CMPSHIM_DEVICE void fetch(const WindowSource& s, int stage_k) {
      int left = 0;
      const Place pixel = s.pixel_at(stage_k + own_k, left);
      const int step = s.windows.space_steps[kLast] * (IsInput ? s.windows.axis[kLast].stride : 1);
      const auto each_chunk = [&](auto f) {
#pragma unroll
        for (int c = 0; c < Map::kChunks; ++c)
          f(words[c], stepped(base, rows[c].offset + pixel.offset, sizeof(Bits)), s.inside(rows[c], pixel, left), c);
      };
      if (s.windows.wide != Windows::Wide::none) {
        each_chunk([&](Word* to, const Bits* from, Word inside, int c) {
          const int ahead = s.k_major ? 0 : c;
          from = stepped(from, ahead * step, sizeof(Bits));
          const Chunk chunk =
              (inside >> ahead & 1) != 0 ? load_readonly(reinterpret_cast<const Chunk*>(from)) : Chunk{};
#pragma unroll
          for (int w = 0; w < 4; ++w) to[w] = chunk.word[w];
        });
      } else if (IsInput && step == 1) {
        each_chunk(
            [&](Word* to, const Bits* from, Word inside, int) { gather(to, inside, [&](int e) { return from + e; }); });
      } else {
        each_chunk([&](Word* to, const Bits* from, Word inside, int) {
          gather(to, inside, [&](int e) { return stepped(from, step, e * static_cast<int>(sizeof(Bits))); });
        });
      }
    }

    /// Makes `chunk` valid, once for each fetch.
    CMPSHIM_DEVICE void arrive(const WindowSource& s) {
      if constexpr (kLoose) {
        if (s.windows.wide != Windows::Wide::none) return;
#pragma unroll
        for (int c = 0; c < Map::kChunks; ++c) {
#pragma unroll
          for (int w = 0; w < 4; ++w) words[c][w] = low_halves(words[c][2 * w], words[c][2 * w + 1]);
        }
      }
    }

    CMPSHIM_DEVICE Chunk chunk(int c) const { return {{words[c][0], words[c][1], words[c][2], words[c][3]}}; }

   private:
    template <class Address>
    static CMPSHIM_DEVICE void gather(Word* to, Word inside, Address address) {
      const auto bits = [&](int e) -> Word { return (inside >> e & 1) != 0 ? load_readonly(address(e)) : 0; };
#pragma unroll
      for (int w = 0; w < (kLoose ? kCount : 4); ++w)
        to[w] = kLoose || kIsF32<T> ? bits(w) : low_halves(bits(2 * w), bits(2 * w + 1));
    }
  };
};

}  // namespace cmpshim
