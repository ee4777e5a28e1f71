// The launches of tiled attention under one policy.
#pragma once

#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "kernels/attention/float.cuh"
#include "kernels/attention/half2.cuh"
#include "kernels/core/split_plan.cuh"
#include "kernels/core/streaming.cuh"

namespace cmpshim {

/// Packs and computes as many units at a time as its scratch holds.
template <class Policy, int Lanes, int Chunks>
class AttentionPass {
 public:
  using Shape = AttentionShape<Lanes, Policy::kPerWord>;

  explicit AttentionPass(const AttentionCall& c) {
    piece_.call = c;
    piece_.kv_heads = Divisor(c.kv_heads);
    piece_.group = Divisor(c.group);
    piece_.query_tiles = Divisor(ceil_div(c.queries, Shape::kRows));
    // Keys past the last query are never seen under a causal mask.
    if (c.mask_kind == MaskKind::causal) piece_.call.keys = std::min(c.keys, c.queries);
    piece_.key_tiles = Divisor(ceil_div(piece_.call.keys, Shape::kKeys));
    piece_.dim_steps = ceil_div(c.dim, Shape::kPerWord);
    piece_.dim_stages = ceil_div(piece_.dim_steps, Shape::kSteps);
    piece_.lanes = static_cast<float>(2 * piece_.dim_stages);
    piece_.top_of_norms = 1 / std::sqrt(static_cast<float>(c.dim));
    piece_.inverse_lanes = 1 / piece_.lanes;
    piece_.score_error = ScoreError::in_half2(c.dim, piece_.dim_stages);
    piece_.has_whole_octets = c.has_whole_octets();
    piece_.chunks = ceil_div(c.value_dim, Shape::kCols);
  }

  [[nodiscard]] std::int64_t query_tiles() const { return std::int64_t{piece_.call.group} * piece_.query_tiles.value; }
  [[nodiscard]] std::int64_t blocks_to_pack() const { return query_tiles() + 2 * std::int64_t{piece_.key_tiles.value}; }

  /// Of one unit.
  [[nodiscard]] std::int64_t workspace_words() const {
    return Shape::kHalf2 ? query_tiles() * 4 * Workspace::size(Chunks == kAnyChunks ? piece_.chunks : 0) : 0;
  }

  /// The words of scratch for so many units.
  [[nodiscard]] std::int64_t words(std::int64_t units) const {
    const std::array<std::int64_t, 6> parts = words_of_unit();
    return units * std::reduce(parts.begin(), parts.end()) + kOverrun;
  }

  int queue(std::span<Word> scratch, Word* redone, float tolerance);

 private:
  /// For a SplitPlan, whose K is the keys.
  struct Block {
    static constexpr int kThreads = kAttentionThreads;
    static constexpr int kBlocksPerSm = Chunks <= 1 ? 3 : 2;
    static constexpr int kDepth = Shape::kKeys;
    static constexpr int kShortestPart = kDepth;
    static constexpr std::size_t kPartialBytes = 1;  ///< so that scratch is counted in parts
    static constexpr int kSharedBytes = sizeof(AttentionShared<Shape>);
    static constexpr double kSumming = Chunks == 1 ? 128 : 48;
    static constexpr bool kLaterWavesAreFull = true;
  };

  static_assert(4 * Workspace::size(1) - 32 * kAttentionThreads <= AttentionCall::kNoteWords * Half2Shape::kRows);
  static constexpr std::int64_t kOverrun = Shape::kSteps * Shape::kCols;

  /// Of queries, the centre, the queries' fits, the keys' fits, the workspaces, and keys and values.
  [[nodiscard]] std::array<std::int64_t, 6> words_of_unit() const {
    const std::int64_t half2 = Shape::kHalf2 ? 1 : 0;
    return {query_tiles() * piece_.query_tile_words<Shape>(),
            half2 * piece_.dim_stages * 2 * Shape::kSteps,
            half2 * query_tiles() * 2 * Shape::kRows,
            half2 * 4 * piece_.key_tiles.value,
            workspace_words(),
            piece_.key_tiles.value * piece_.key_tile_words<Shape>()};
  }

  /// Computes the piece that has been packed. With `spare` scratch, half2 shares out the keys of a last wave's tiles.
  [[nodiscard]] int attend(std::span<Word> spare) const;

  AttentionPiece piece_{};
};

template <class Policy, int Lanes, int Chunks>
int AttentionPass<Policy, Lanes, Chunks>::queue(std::span<Word> scratch, Word* redone, float tolerance) {
  const AttentionCall& c = piece_.call;
  piece_.unit_redone = redone;
  piece_.tile_redone = redone == nullptr ? nullptr : redone + c.units();
  piece_.tolerance = tolerance;
  const std::int64_t most = (std::ssize(scratch) - kOverrun) / (words(1) - kOverrun);
  const std::int64_t at_once = ceil_div(c.units(), ceil_div(c.units(), most));
  const std::array<std::int64_t, 6> parts = words_of_unit();
  piece_.queries = scratch.data();
  piece_.centres = reinterpret_cast<float*>(piece_.queries + at_once * parts[0]);
  piece_.query_fits = reinterpret_cast<Fit*>(piece_.centres + at_once * parts[1]);
  piece_.key_fits = piece_.query_fits + at_once * parts[2] / 2;
  piece_.workspaces = reinterpret_cast<Chunk*>(piece_.key_fits + at_once * parts[3] / 2);
  piece_.keys = reinterpret_cast<Word*>(piece_.workspaces) + at_once * parts[4];

  int error = 0;
  for (std::int64_t first = 0; first < c.units() && error == 0; first += at_once) {
    piece_.first_unit = static_cast<int>(first);
    piece_.units = static_cast<int>(std::min(at_once, c.units() - first));
    error = queue_packing<Shape>(piece_, piece_.units * blocks_to_pack());
    if (error == 0) error = attend(scratch.subspan(words(at_once)));
  }
  return error;
}

template <class Policy, int Lanes, int Chunks>
int AttentionPass<Policy, Lanes, Chunks>::attend(std::span<Word> spare) const {
  const std::int64_t tiles = piece_.units * query_tiles();
  const AttentionCall& c = piece_.call;
  if constexpr (Shape::kHalf2) {
    // Under a causal mask the last blocks are short already. A part that a large finite term hides whole would take
    // its rounded scores for the top ones, and give up.
    const bool may_split = c.mask_kind == MaskKind::none || c.mask_kind == MaskKind::boolean;
    const std::size_t parts = may_split ? spare.size() / (4 * Workspace::size(piece_.chunks)) : 0;
    return SplitPlan<Block>::for_this_device(tiles, c.keys, parts)
        .queue(attention_half2<Chunks, Block::kBlocksPerSm>, piece_, spare.data(), c.stream, attention_join<Shape>);
  } else {
    return launch(attention_tiled<Policy, Lanes, Chunks, Block::kBlocksPerSm>, tiles, kAttentionThreads, c.stream,
                  piece_);
  }
}

// The half2 candidates use these too, but list_float.cu builds them: they are faster with the assembler's own order.
extern template class AttentionPass<SplitPolicy, 8, 1>;
extern template class AttentionPass<SplitPolicy, 8, 2>;
extern template class AttentionPass<SplitPolicy, 8, 3>;
extern template class AttentionPass<SplitPolicy, 16, 4>;

}  // namespace cmpshim
