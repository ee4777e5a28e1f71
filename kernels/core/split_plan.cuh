// The host's side of split_k.cuh: how to cut the tiles of a last wave, for the least time.
#pragma once

#include <algorithm>

#include "kernels/core/split_k.cuh"
#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

inline constexpr int kMostParts = 16;

/// What a plan needs to know of a kernel's blocks. These compute a tile of a product.
template <class Policy, class Tile>
struct ProductBlock {
  static constexpr int kThreads = Tile::kThreads;
  static constexpr int kBlocksPerSm = Tile::kBlocksPerSm;
  static constexpr int kDepth = Tile::kSteps * Policy::kPerWord;  ///< of which a part is a multiple
  static constexpr int kShortestPart = 128;
  static constexpr std::size_t kPartialBytes = sizeof(float) * Tile::kRows * Tile::kCols;

  /// Two stages, and at most this much for the guard, the taps and the driver.
  static constexpr int kSharedBytes = 2 * sizeof(typename Tile::Stage) + 2560;

  /// The second launch takes about as long as an SM does for so many values of K.
  static constexpr double kSumming = (kIsHalf2<Policy> ? 1.2e6 : 0.4e6) / (Tile::kRows * Tile::kCols);

  /// Whether any wave but the first takes the time of a full one, however few its blocks.
  static constexpr bool kLaterWavesAreFull = false;
};

template <class Block, int MostParts = kMostParts>
class SplitPlan {
 public:
  /// With no `bytes` of scratch, every tile stays whole.
  SplitPlan(std::int64_t tiles, std::int64_t depth, Sms sms, std::size_t bytes)
      : tiles_(tiles), whole_(tiles), part_depth_(depth), length_(rounds(tiles, sms) * block_length(depth)) {
    const std::int64_t wave = sms.wave(Block::kSharedBytes, Block::kBlocksPerSm);
    const std::int64_t most_blocks = std::min<std::int64_t>(4 * wave, bytes / Block::kPartialBytes);
    const std::int64_t rest = tiles % wave;
    for (int parts = 2; rest > 0 && parts <= MostParts && rest * parts <= most_blocks; ++parts) {
      const std::int64_t part_depth = ceil_div<std::int64_t>(depth, parts * kDepth) * kDepth;
      if (part_depth < Block::kShortestPart) break;
      const double length = rounds(tiles - rest, sms) * block_length(depth) +
                            rounds(rest * parts, sms, tiles - rest) * block_length(part_depth + kDepth) +
                            Block::kSumming + kDepth / 4.0 * parts;
      if (part_depth * (parts - 1) >= depth || length >= length_) continue;
      whole_ = tiles - rest;
      parts_ = parts;
      part_depth_ = part_depth;
      length_ = length;
    }
  }

  static SplitPlan for_this_device(std::int64_t tiles, std::int64_t depth, std::size_t bytes) {
    return {tiles, depth, bytes == 0 ? Sms() : multiprocessors(), bytes};
  }

  static int resident(Sms sms) { return sms.resident(Block::kSharedBytes, Block::kBlocksPerSm); }

  /// The start and the end of a block cost about as much as one more stage.
  static double block_length(std::int64_t depth) {
    return static_cast<double>((ceil_div<std::int64_t>(depth, kDepth) + 1) * kDepth);
  }

  [[nodiscard]] std::size_t bytes() const { return (tiles_ - whole_) * parts_ * Block::kPartialBytes; }

  /// The values of K that the busiest SM could have gone through in the time.
  [[nodiscard]] double length() const { return length_; }

  /// `params.split` is a SplitK. The parts are joined by `joiner`, or else by the same kernel.
  template <class Params>
  int queue(void (*kernel)(Params), Params params, void* scratch, Stream stream,
            void (*joiner)(Params) = nullptr) const {
    params.split = {static_cast<unsigned>(whole_), Divisor(parts_), static_cast<int>(part_depth_),
                    static_cast<Chunk*>(scratch), false};
    const int error = launch(kernel, whole_ + (tiles_ - whole_) * parts_, Block::kThreads, stream, params);
    if (error != 0 || whole_ == tiles_) return error;
    params.split.summing = true;
    return launch(joiner != nullptr ? joiner : kernel, tiles_ - whole_, Block::kThreads, stream, params);
  }

 private:
  static constexpr int kDepth = Block::kDepth;

  /// The blocks of the busiest SM, of those that follow so many `earlier`. Fewer than 8 warps cannot keep it busy.
  static double rounds(std::int64_t blocks, Sms sms, std::int64_t earlier = 0) {
    const std::int64_t wave = sms.wave(Block::kSharedBytes, Block::kBlocksPerSm);
    if (Block::kLaterWavesAreFull && earlier + blocks > wave)
      return static_cast<double>(ceil_div(blocks, wave) * resident(sms));
    const std::int64_t per_sm = ceil_div<std::int64_t>(blocks, sms.count);
    const std::int64_t last = per_sm % resident(sms);
    const auto missing =
        static_cast<double>(last == 0 ? 0 : std::max<std::int64_t>(8 * 32 / Block::kThreads - last, 0));
    return static_cast<double>(per_sm) + missing / 3;
  }

  std::int64_t tiles_;
  std::int64_t whole_;
  int parts_ = 1;
  std::int64_t part_depth_;
  double length_;
};

}  // namespace cmpshim
