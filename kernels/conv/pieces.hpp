// Winograd and FFT both transform the filters and the input's tiles, multiply, and transform back. This cuts that work
// into pieces that fit the scratch: some output channels at a time, and for each of those, some tiles at a time.
#pragma once

#include <algorithm>
#include <optional>

#include "shim/ops/conv.hpp"

namespace cmpshim {

/// The kernels index scratch in 32 bits.
inline constexpr std::size_t kMostScratch = std::size_t{1} << 31;

struct Piece {
  int first_channel, channels;
  int first_tile, tiles;
};

struct Pieces {
  /// `cell` is the bytes of one transformed filter, or of one channel of one tile. Pieces are cut at multiples of
  /// `granule` where they can be, and never have fewer tiles or channels than `fewest`, unless the problem has.
  static std::optional<Pieces> plan(const ConvProblem& p, std::int64_t all_tiles, std::int64_t cell,
                                    std::size_t scratch, int granule, int fewest) {
    const auto cells = static_cast<std::int64_t>(std::min(scratch, kMostScratch)) / cell;
    const auto cut = [&](std::int64_t fit, std::int64_t all) {
      if (fit >= all) return all;
      const std::int64_t unit = fit >= granule ? granule : fewest;
      if (fit < unit) return std::int64_t{0};
      // As few pieces as can be, and then of about equal size.
      return ceil_div(ceil_div(all, ceil_div(all, fit / unit * unit)), unit) * unit;
    };
    const std::int64_t in = p.in_channels;
    // Each further group of channels transforms the input again, so the filters may take most of the room.
    for (std::int64_t share = cells * 3 / 5 / in; true; share /= 2) {
      const bool all_at_once = p.out_channels * in + all_tiles * (in + p.out_channels) <= cells;
      const std::int64_t channels = all_at_once ? p.out_channels : cut(share, p.out_channels);
      if (channels == 0) return std::nullopt;
      const std::int64_t tiles = cut((cells - channels * in) / (in + channels), all_tiles);
      if (tiles > 0) {
        return Pieces{p.out_channels,          static_cast<int>(all_tiles), static_cast<int>(channels),
                      static_cast<int>(tiles), channels * in * cell,        tiles * in * cell,
                      tiles * channels * cell};
      }
    }
  }

  int all_channels, all_tiles;
  int channels, tiles;                                   ///< of a full piece
  std::int64_t filter_bytes, input_bytes, output_bytes;  ///< which lie in scratch in this order

  [[nodiscard]] std::size_t bytes() const { return filter_bytes + input_bytes + output_bytes; }
  [[nodiscard]] bool is_whole() const { return channels == all_channels && tiles == all_tiles; }
  [[nodiscard]] int passes_over_input() const { return ceil_div(all_channels, channels); }

  /// Calls `f(piece)` until it gives a result other than 0. A piece with `first_tile` 0 starts new channels.
  template <class F>
  int for_each(F f) const {
    int result = 0;
    for (int channel = 0; channel < all_channels; channel += channels) {
      for (int tile = 0; tile < all_tiles && result == 0; tile += tiles) {
        result = f(Piece{channel, std::min(channels, all_channels - channel), tile, std::min(tiles, all_tiles - tile)});
      }
    }
    return result;
  }
};

/// What to ask for, of `limit`. A launch plans again from what it is given, which must work out the same.
inline std::size_t scratch_to_ask(const Pieces& pieces, std::size_t bytes_if_whole, std::size_t limit) {
  return pieces.is_whole() ? bytes_if_whole : std::min(limit, 3 * kMostScratch);
}

/// What both algorithms need of a call.
inline bool is_dense(const ConvCall& call) {
  const auto unit_steps = [](const ConvAxis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  return call.problem.groups == 1 && call.alpha != 0 && std::ranges::all_of(call.problem.axis, unit_steps);
}

}  // namespace cmpshim
