// Attention in half2 over packed operands, with an online softmax.
//
// A tile has 128 keys. Their scores go to shared memory 64 at a time, become weights there, and meet V. Only the join
// of each tile's product to the output is in fp32.
#pragma once

#include "kernels/attention/exact_rows.cuh"
#include "kernels/attention/half2_scores.cuh"
#include "kernels/attention/half2_softmax.cuh"
#include "kernels/attention/sharpness.cuh"
#include "kernels/attention/store.cuh"

namespace cmpshim {

/// One thread's part of a tile of queries. V has up to `Chunks` chunks of columns.
template <int Chunks>
class Half2Rows {
  using Shape = Half2Shape;
  using Stages = AttentionStages<Half2Policy, Shape>;

 public:
  CMPSHIM_DEVICE Half2Rows(const AttentionPiece& piece, const PlacedTile<Shape>& tile, int first_tile)
      : output(piece, workspace_of(piece)),
        piece_(piece),
        at_(tile.at),
        query_(piece.query_fits[std::int64_t{tile.index} * Shape::kRows + row_kept_by(thread_index())]),
        keys_(*fits_of(first_tile)),
        stages_(piece, tile, first_tile) {}

  /// A part has its own, after those of the whole tiles.
  static CMPSHIM_DEVICE Workspace workspace_of(const AttentionPiece& piece) {
    const SplitK& split = piece.split;
    const std::int64_t block = opaque(static_cast<int>(block_index()));
    return Workspace(split.computes_part()
                         ? split.partials + (block - split.whole) * Workspace::size(piece.chunks)
                         : piece.workspaces + block * Workspace::size(Chunks == kAnyChunks ? piece.chunks : 0));
  }

  /// The block's `number`-th tile. Its keys end at `end`. Returns false, on every thread, if the block gives up.
  CMPSHIM_DEVICE bool take_keys(int tile, int number, int end) {
    const int left = end - tile * Shape::kKeys;
    const int halves = left > Shape::kCols ? 2 : 1;
    const Fit values = fits_of(tile)[1];
    const ScoreScale scale = score(halves);
    const TileScores scores = TileSoftmax(piece_.call, at_, stages_, tile * Shape::kKeys).run(scale);
    const TileWeights weights = take_in(scores, mul(scale.offset, scale.unit()));
    keys_ = *fits_of(tile + 1);
    sound = sound && values.size <= kFloatMax;
    // By a ballot the assembler knows that no warp diverges.
    if (warp_ballot(add_values(halves, mul(weights.share, values.unscale))) != 0) return false;
    if (warp_ballot(weights.error != 0) != 0 || left <= Shape::kKeys)
      sharpen(tile, number, left <= Shape::kKeys, weights);
    return true;
  }

  Half2Output<Chunks> output;
  RowSoftmax softmax;
  bool sound = true;  ///< for this thread

 private:
  /// It is read one tile past its end.
  CMPSHIM_DEVICE const Fit* fits_of(int tile) const {
    return piece_.key_fits + 2 * (std::int64_t{at_.unit} * piece_.key_tiles.value + tile);
  }

  /// Leaves the scores in shared memory. A rounding grows with its sum, so every run starts below zero, by as much as
  /// keeps those of a score like the last tile's top around zero.
  CMPSHIM_DEVICE ScoreScale score(int halves) {
    constexpr float kLargest = 1 << (kQueryExponent + kKeyExponent);
    ScoreScale scale{clamped(mul(query_.unscale, keys_.unscale), 0x1p-24F, 0x1p15F), 0};
    const float wanted = clamped(mul(mul(0.625F, last_top_), approx_reciprocal(scale.unit())), -kLargest, kLargest);
    const float of_lane = mul(wanted, -piece_.inverse_lanes);
    const Word start = half2_from(of_lane, of_lane);
    scale.offset = mul(half2_low(start), -piece_.lanes);
    Word starts[4];
    from_keepers(start, starts);

    Half2Scores<Chunks == 1>(piece_, stages_).compute(starts, halves);
    return scale;
  }

  /// Brings the kept row's softmax up to date. The runs of each score started from `-start` in all.
  CMPSHIM_DEVICE TileWeights take_in(const TileScores& tile, float start) {
    const float end = -tile.lowest > tile.highest ? tile.lowest : tile.highest;
    const float variance = piece_.score_error.variance(mul(query_.size, keys_.size), start, end);
    sound = sound && variance < kHopelessVariance;
    const bool is_tolerated = variance <= mul(piece_.tolerance, piece_.tolerance);
    const float highest = fmaxf(softmax.top, tile.top);
    const float decay = softmax.top == highest ? 1 : approx_exp(add(softmax.top, -highest));
    TileWeights weights{exponent_base(tile.top), approx_exp(add(tile.top, -exponent_base(highest))), 0};
    const float sum = mul(tile.sum, weights.share);
    softmax = {highest, add(mul(softmax.sum, decay), sum), mul(softmax.doubt, decay)};
    if (!is_tolerated) {
      const float error = mul(variance, approx_inverse_root(variance));
      const bool is_crowded = mul(add(sum, -weights.share), error) > mul(mul(1.5F, piece_.tolerance), softmax.sum);
      weights.error = Note::rounded_up(error, is_crowded);
      softmax.doubt = add(softmax.doubt, mul(sum, weights.error));
    }
    last_top_ = tile.top == -kInfinity ? last_top_ : add(tile.highest, start);
    output.decay(decay);
    return weights;
  }

  /// `share` is the keeper's. Returns whether any thread is not sound.
  CMPSHIM_DEVICE bool add_values(int halves, float share) {
    constexpr int kOfHalf = Shape::kKeySteps / 2;
    const int last = halves * kOfHalf - Shape::kSteps;
    const int past_last = halves == 1 ? kOfHalf / Shape::kSteps + 1 : 1;
    const auto for_each_stage = [&](auto weigh) {
      stages_.advance(1, [&] { weigh(0, true); });
      int key_step = 0;
#pragma unroll 1
      do {
        key_step += Shape::kSteps;
        barrier();
        stages_.advance(key_step == last ? past_last : 1, [&] { weigh(key_step, false); });
      } while (key_step != last);
    };
    const int chunks = Chunks == 1 ? 1 : piece_.chunks;
    bool gives_up = false;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      Stages::Sums sums;
      output.fetch(chunk);
      if (piece_.call.value_dim - chunk * Shape::kCols > Shape::kCols / 2) {
        for_each_stage([&](int key_step, bool is_first) {
          stages_.template weigh<Shape::kSteps, 8>(sums, key_step, 0, is_first);
        });
      } else {
        for_each_stage([&](int key_step, bool) {
#pragma unroll 1
          for (int first = 0; first < Shape::kSteps; first += 8) stages_.template weigh<8, 4>(sums, key_step, first);
        });
      }
      float shares[4];
      from_keepers(share, shares);
      output.update(chunk, [&](ChunkValues& values) {
        for_each_cell<4, 8>([&](int i, int j) { values[i][j] = add(values[i][j], mul(sums.value(i, j), shares[i])); });
      });
      gives_up = barrier_any(!sound);
    }
    return gives_up;
  }

  CMPSHIM_DEVICE void sharpen(int tile, int number, bool is_last, const TileWeights& weights) {
    Repairs::Cells cells = Repairs::find(stages_, weights, piece_.tolerance);
    while (true) {
      const bool is_full = repairs_.note(cells, workspace_of(piece_), stages_, tile * Shape::kKeys, weights);
      if (!is_full && !is_last) [[likely]]
        return;
      repairs_.weed(workspace_of(piece_), softmax, piece_.tolerance);
      if (is_full && !repairs_.holds_more_than(kMostNotes / 2)) continue;
      sound = repairs_.settle(piece_, at_.afresh(), workspace_of(piece_), number + 1, softmax, output);
      if (!is_full || warp_ballot(!sound) != 0) return;
    }
  }

  const AttentionPiece& piece_;
  const QueryTile& at_;
  Fit query_;  ///< of the kept row
  Fit keys_;   ///< of the coming tile
  Stages stages_;
  /// Before its mask. The first is a guess, which suits mild scores and does no harm to others.
  float last_top_ = fminf(mul(mul(query_.size, keys_.size), piece_.top_of_norms), 3);
  Repairs repairs_;
};

/// Stores the outputs that `read(chunk, values)` gives, but for doubtful rows; or leaves all to the float kernel.
template <class Read>
CMPSHIM_DEVICE void finish_tile(const AttentionPiece& piece, const PlacedTile<Half2Shape>& tile, RowSoftmax softmax,
                                bool sound, Read read) {
  using Shape = Half2Shape;
  const AttentionCall& call = piece.call;
  const QueryTile at = tile.at.afresh();
  const int query = at.first_query + row_kept_by(thread_index());
  sound = !barrier_any(!sound);
  const ExactRows doubtful(query < call.queries && excess_doubt(softmax.doubt, softmax.sum, piece.tolerance) > 0);
  sound = warp_ballot(!sound || !doubtful.are_few(piece.chunks)) == 0;
  if (thread_index() == 0) *piece.tile_redone_of(at) = sound ? 0 : 1;
  // Past an atomic, the assembler would no longer know that warps stay together, anywhere in the kernel.
  if (!sound) {
    if (thread_index() == 0) atomic_or(piece.unit_redone + piece.first_unit + at.unit, 1);
    return;
  }
  float scales[4];
  from_keepers(normaliser(softmax.sum), scales);
#pragma unroll 1
  for (int chunk = 0; chunk < piece.chunks; ++chunk) {
    ChunkValues values;
    read(chunk, values);
    piece.has_whole_octets ? store_quads<Shape>(call, at, chunk, values, scales)
                           : store_chunk<Shape>(call, at, chunk, values, scales);
  }
  doubtful.compute(piece, at, softmax);
  if (call.log_sums == nullptr) return;

  // The centre was taken off the keys, and so the query's product with it off each score.
  const std::int64_t row = call.q.offset(at.batch, at.head, smaller(query, call.queries - 1));
  const int twin = Shape::lane_col(thread_index()) / 4;
  float taken = 0;
#pragma unroll 4
  for (int channel = twin; channel < call.dim; channel += 2) {
    taken = SplitPolicy::mul_add(load_element(call.q.data, call.type, row + channel * call.q.col),
                                 piece.centre_of<Shape>(at.unit)[channel], taken);
  }
  taken = mul(add(taken, warp_exchange(taken, 8)), call.scale);
  if (query < call.queries && twin == 0)
    *call.log_sum_of(at.batch, at.head, query) = add(log_sum(softmax.top, softmax.sum), taken);
}

template <int Chunks, int BlocksPerSm>
CMPSHIM_KERNEL(kAttentionThreads, kForTuring ? 2 : BlocksPerSm)
void attention_half2(const AttentionPiece piece) {
  using Shape = Half2Shape;
  const Share share = piece.split.share(piece.call.keys);
  const PlacedTile<Shape> tile(piece, share.tile);
  const int first = share.first_k / Shape::kKeys;
  const int end = smaller(share.first_k + share.depth, tile.keys_seen(piece.call));
  Half2Rows<Chunks> rows(piece, tile, first);
#pragma unroll 1
  for (int at = first; at * Shape::kKeys < end; ++at) {
    if (rows.take_keys(at, at - first, end)) continue;
    rows.sound = false;
    break;
  }
  if (piece.split.computes_part()) {
    const Workspace workspace = rows.workspace_of(piece);
    const RowSoftmax& softmax = rows.softmax;
    workspace.softmax() = {{as_word(softmax.top), as_word(softmax.sum), as_word(softmax.doubt), rows.sound ? 0U : 1U}};
    return rows.output.save(piece.chunks, workspace);
  }
  finish_tile(piece, tile, rows.softmax, rows.sound,
              [&](int chunk, ChunkValues& values) { rows.output.read(chunk, values); });
}

/// Takes in the parts of a tile whose keys were shared out, in their order.
template <class Shape>
CMPSHIM_KERNEL(kAttentionThreads, 1)
void attention_join(const AttentionPiece piece) {
  const int parts = piece.split.parts.value;
  const auto part_at = [&](int part) {
    return Workspace(piece.split.partials +
                     (std::int64_t{block_index()} * parts + part) * Workspace::size(piece.chunks));
  };
  RowSoftmax all;
  const auto share_of = [&](const Chunk& saved) {
    return approx_exp(add(as_float(saved.word[0]), -exponent_base(all.top)));
  };
  bool sound = true;
#pragma unroll 4
  for (int part = 0; part < parts; ++part) all.top = fmaxf(all.top, as_float(part_at(part).softmax().word[0]));
#pragma unroll 4
  for (int part = 0; part < parts; ++part) {
    const Chunk saved = part_at(part).softmax();
    all.sum = SplitPolicy::mul_add(as_float(saved.word[1]), share_of(saved), all.sum);
    all.doubt = SplitPolicy::mul_add(as_float(saved.word[2]), share_of(saved), all.doubt);
    sound &= saved.word[3] == 0;
  }
  const PlacedTile<Shape> tile(piece, piece.split.share(0).tile);
  finish_tile(piece, tile, all, sound, [&](int chunk, ChunkValues& sums) {
    for_each_cell<4, 8>([&](int i, int j) { sums[i][j] = 0; });
#pragma unroll 2
    for (int part = 0; part < parts; ++part) {
      ChunkValues values;
      part_at(part).read(chunk, values);
      float shares[4];
      from_keepers(share_of(part_at(part).softmax()), shares);
      for_each_cell<4, 8>(
          [&](int i, int j) { sums[i][j] = SplitPolicy::mul_add(values[i][j], shares[i], sums[i][j]); });
    }
  });
}

}  // namespace cmpshim
