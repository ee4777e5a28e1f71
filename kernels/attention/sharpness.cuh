// Keeps the error of half2 scores out of tiled attention, as score_error.cuh lays out.
//
// Most weights that matter when they come are outweighed by later keys. So a thread only notes them, in scratch. After
// the last keys, or when the notes are full, it computes those that still matter in fp32 from the caller's tensors, and
// adds the difference to the output. A block gives up, and leaves its tile to the float kernel, if that would be the
// slower way.
#pragma once

#include "kernels/attention/mask.cuh"
#include "kernels/attention/score_error.cuh"
#include "kernels/attention/stages.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

/// The rounds of repair that a warp may spend. One costs about a 24th of what fp32 would add to a tile of 64 by 64.
inline constexpr int kRepairsAtFirst = 64;
inline constexpr int kRepairsPerTile = 24;

/// Where a block's rows lie in the call.
struct QueryTile {
  int unit, batch, kv_head, head, first_query;

  /// For a cold path, whose addresses should not be worked out ahead of the loop and held in registers.
  CMPSHIM_DEVICE QueryTile afresh() const {
    return {opaque(unit), opaque(batch), opaque(kv_head), opaque(head), opaque(first_query)};
  }
};

/// The score of a query and a centred key. The threads of a row share the work, and all of the warp must call it.
template <class T, class Shape>
CMPSHIM_DEVICE float exact_score(const AttentionPiece& piece, const QueryTile& at, int thread, int query, int key) {
  const AttentionCall& call = piece.call;
  const float* centre = piece.centres + std::int64_t{at.unit} * piece.dim_stages * 2 * Shape::kSteps;
  float sum = 0;
#pragma unroll 1
  for (int first = 8 * Shape::lane_col(thread); first < call.dim; first += Shape::kCols) {
    Octet<T> q;
    Octet<T> k;
    Octet<F32> offset;
    q.load(call.q.data, call.q.offset(at.batch, at.head, query) + first * call.q.col, call.dim - first, call.q.col);
    k.load(call.k.data, call.k.offset(at.batch, at.kv_head, key) + first * call.k.col, call.dim - first, call.k.col);
    offset.chunks[0] = load_readonly(reinterpret_cast<const Chunk*>(centre + first));
    offset.chunks[1] = load_readonly(reinterpret_cast<const Chunk*>(centre + first) + 1);
#pragma unroll
    for (int i = 0; i < 8; ++i) sum = SplitPolicy::mul_add(q[i], add(k[i], -offset[i]), sum);
  }
  return add(mul(Shape::along_row(sum, Plus()), call.scale), mask_term(call, at.batch, at.head, query, key));
}

/// One tile's weights, as the softmax leaves them for each of a thread's rows.
struct TileWeights {
  float top[4];       ///< the score whose weight is 1 in this tile
  float share[4];     ///< what that weight is against the row's largest so far
  float sums[4];      ///< of this thread's
  float variance[4];  ///< of a score, or 0 if that is tolerated
};

/// A weight that may need repair.
struct alignas(8) Note {
  /// From the lowest bit: the thread's row in 2 bits, its key in 3, the tile in 21, and the variance in 6.
  Word bits;
  float score;  ///< whose exponential the output has been given

  /// The variance keeps the first bits that it has in fp16, rounded up.
  static CMPSHIM_DEVICE Note of(int row, int j, int tile, float variance, float score) {
    return {row | j << 2 | tile << 5 | ((half2_from(mul(variance, 256.0F), 0) >> 9) + 1) << 26, score};
  }

  CMPSHIM_DEVICE int row() const { return static_cast<int>(bits & 3); }
  CMPSHIM_DEVICE int j() const { return static_cast<int>(bits >> 2 & 7); }
  CMPSHIM_DEVICE int tile() const { return static_cast<int>(bits >> 5) & (kMostKeyTiles - 1); }
  CMPSHIM_DEVICE float variance() const { return mul(half2_low(bits >> 26 << 9), 1.0F / 256); }
};

/// For a row that is known only at run time.
CMPSHIM_DEVICE float of_row(const float (&values)[4], int row) {
  return row < 2 ? (row == 0 ? values[0] : values[1]) : (row == 2 ? values[2] : values[3]);
}

CMPSHIM_DEVICE void add_to_row(float (&values)[4], int row, float term) {
#pragma unroll
  for (int i = 0; i < 4; ++i) values[i] = i == row ? add(values[i], term) : values[i];
}

/// One thread's notes, and its warp's rounds of repair.
template <class Shape>
class Repairs {
 public:
  /// Counts the tile's weights as doubts. Returns those that matter so far, with bit 16 * (j % 2) + 4 * (j / 2) + row.
  template <class Stages>
  static CMPSHIM_DEVICE Word find(const Stages& stages, const TileWeights& tile, float tolerance,
                                  RunningSoftmax& running) {
    Word cells = 0;
    Word margins[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float doubt = mul(mul(tile.sums[i], tile.share[i]), root_of(tile.variance[i]));
      running.doubts[i] = add(running.doubts[i], doubt);
      // Positive halves compare as integers. With this added, one that is larger reaches its top bit.
      const float least = fminf(least_repaired(mul(tile.variance[i], tile.share[i]), tolerance), 2);
      margins[i] = 0x7fff7fffU - half2_from(least, least);
    }
#pragma unroll
    for (int j = 0; j < 8; j += 2) {
      const Chunk pairs = stages.own_weights(j);
#pragma unroll
      for (int i = 0; i < 4; ++i) cells = cells >> 1 | ((pairs.word[i] + margins[i]) & 0x80008000U);
    }
    return cells;
  }

  /// Takes from `cells` as many as there is room for. Their doubts go with them.
  template <class Stages>
  CMPSHIM_DEVICE void note(Word& cells, Note* notes, const Stages& stages, int key_tile, const TileWeights& tile,
                           RunningSoftmax& running) {
#pragma unroll 1
    for (; cells != 0 && count() < kMostNotes; cells &= cells - 1, ++state_) {
      const int bit = lowest_bit(cells);
      const int row = bit % 4;
      const int j = bit / 4 % 4 * 2 + bit / 16;
      const float weight = half2_low(stages.own_weights(j).word[row] >> (bit & 16));
      const float variance = of_row(tile.variance, row);
      add_to_row(running.doubts, row, -mul(mul(weight, of_row(tile.share, row)), root_of(variance)));
      nth(notes, count()) = Note::of(row, j, key_tile, variance, log_sum(of_row(tile.top, row), weight));
    }
  }

  CMPSHIM_DEVICE void earn_a_tiles_rounds() {
    if (state_ < 1 << 30) state_ += kRound * (kRepairsPerTile * Shape::kCols / 64);
  }

  CMPSHIM_DEVICE int count() const { return state_ & (kRound - 1); }

  /// Empties the notes. All of the warp must call it. Returns false if the block must give up.
  template <int Chunks>
  CMPSHIM_DEVICE bool settle(const AttentionPiece& piece, const QueryTile& at, Note* notes, RunningSoftmax& running,
                             float (&output)[Chunks][4][8]) {
    const auto weight_of = [&](float score, int row) { return approx_exp(add(score, -of_row(running.top, row))); };
    Word urgent = 0;
#pragma unroll 4
    for (int n = 0; n < count(); ++n) {
      const Note note = nth(notes, n);
      const float weight = weight_of(note.score, note.row());
      const bool matters = weight > least_repaired(note.variance(), piece.tolerance);
      urgent |= matters ? 1U << n : 0;
      add_to_row(running.doubts, note.row(), matters ? 0 : mul(weight, root_of(note.variance())));
    }
    state_ -= count();

    const AttentionCall& call = piece.call;
    const int thread = opaque(thread_index());
    const int lane = thread & 31;
    bool sound = true;
    for (Word waiting = warp_ballot(urgent != 0); waiting != 0; waiting = warp_ballot(urgent != 0)) {
      if (state_ < kRound) return false;
      state_ -= kRound;
      // Threads whose rows have nothing left go through the motions on the first key.
      waiting &= Shape::row_mates(lane);
      const int owner = waiting != 0 ? lowest_bit(waiting) : lane;
      const bool owns = waiting != 0 && lane == owner;
      Note note = owns ? nth(notes, lowest_bit(urgent)) : Note{};
      note = {warp_read(note.bits, owner), as_float(warp_read(as_word(note.score), owner))};
      const int row = note.row();
      const int query = smaller(at.first_query + Shape::row(thread) + row, call.queries - 1);
      const int key = waiting != 0 ? note.tile() * Shape::kCols + Shape::key(Shape::lane_col(owner), note.j()) : 0;
      float weight = 0;
      with_type(call.type,
                [&]<class T>(T) { weight = weight_of(exact_score<T, Shape>(piece, at, thread, query, key), row); });
      if (waiting == 0) continue;

      sound = sound && weight < 1.5F;
      const float change = add(weight, -weight_of(note.score, row));
      add_value(piece, at.unit, note.tile(), key % Shape::kCols, Shape::lane_col(thread), row, change, output);
      if (owns) {
        add_to_row(running.sums, row, change);
        urgent &= urgent - 1;
      }
    }
    return sound;
  }

 private:
  static constexpr int kRound = 32;
  static_assert(kMostNotes < kRound);

  /// A thread's notes lie in its own chunks, as its totals do in a saved part.
  static CMPSHIM_DEVICE Note& nth(Note* notes, int n) { return notes[n / 2 * 2 * kAttentionThreads + n % 2]; }

  /// Adds a key's packed values, times `weight`, to a row.
  template <int Chunks>
  static CMPSHIM_DEVICE void add_value(const AttentionPiece& piece, int unit, int tile, int key, int lane_col, int row,
                                       float weight, float (&output)[Chunks][4][8]) {
    const std::int64_t index = std::int64_t{unit} * piece.key_tiles.value + tile;
    const Word* const step = piece.keys + index * piece.template key_tile_words<Shape>() +
                             (piece.dim_stages * Shape::kSteps + key / 2) * Shape::kCols;
    weight = mul(weight, piece.key_fits[2 * index + 1].unscale);
    for_each_cell<Chunks, 2>([&](int chunk, int quad) {
      if (chunk >= piece.chunks) return;
      const Chunk pairs = load_readonly(reinterpret_cast<const Chunk*>(step + chunk * Shape::kKeySteps * Shape::kCols +
                                                                       Shape::column(lane_col, 4 * quad)));
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const float term = mul(weight, half2_low(pairs.word[e] >> (key % 2 * 16)));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float& sum = output[chunk][i][4 * quad + e];
          sum = i == row ? add(sum, term) : sum;
        }
      }
    });
  }

  /// The count of notes, plus kRound times the rounds that are left. The main loop has one register for both.
  int state_ = kRound * kRepairsAtFirst;
};

}  // namespace cmpshim
