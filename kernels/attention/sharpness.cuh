// Keeps the error of half2 scores out of tiled attention, as score_error.cuh lays out.
//
// Most weights that matter when they come are outweighed by later keys. So they are only noted, in scratch, in one list
// for the eight lanes that share four rows. After the last keys, or when a list is full, those that still matter are
// computed in fp32 from the caller's tensors, and the difference is added to the output. A block gives up, and leaves
// its tile to the float kernel, if that would be the slower way. exact_rows.cuh takes the rows that stay in doubt.
#pragma once

#include "kernels/attention/half2_output.cuh"
#include "kernels/attention/mask.cuh"
#include "kernels/attention/score_error.cuh"
#include "kernels/attention/stages.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

/// One tile's weights of a row, as its keeper has them.
struct TileWeights {
  float top;    ///< the score whose weight is 1 in this tile
  float share;  ///< what that weight is against the row's largest so far
  float error;  ///< of a score, as a Note holds it; or 0 if that is tolerated
};

/// A weight that may need repair.
struct alignas(8) Note {
  /// From the lowest bit: the error in 7 bits, the thread's row in 2, and the key.
  Word bits;
  float score;  ///< whose exponential the output has been given

  /// Errors lie between the least tolerance and the root of kHopelessVariance.
  static constexpr Word kLeastError = (127 - 9) << 23;
  static constexpr int kDroppedBits = 19;

  /// Its last bit tells whether the tile is crowded: then its small weights come near to spoiling the row together.
  static CMPSHIM_DEVICE float rounded_up(float error, bool is_crowded) {
    return as_float((2 * ((as_word(error) >> (kDroppedBits + 1)) + 1) + (is_crowded ? 1 : 0)) << kDroppedBits);
  }

  /// The share of its row's largest above which a weight is repaired. In a crowded tile more are.
  static CMPSHIM_DEVICE float least_of(float error, float tolerance) {
    return least_repaired(mul(mul(error, error), (as_word(error) >> kDroppedBits & 1) != 0 ? 2.0F : 1.0F), tolerance);
  }

  static CMPSHIM_DEVICE Note of(int row, int key, float error, float score) {
    return {(as_word(error) - kLeastError) >> kDroppedBits | row << 7 | static_cast<Word>(key) << 9, score};
  }

  CMPSHIM_DEVICE float error() const { return as_float(((bits & 127) << kDroppedBits) + kLeastError); }
  CMPSHIM_DEVICE int row() const { return static_cast<int>(bits >> 7 & 3); }
  CMPSHIM_DEVICE int key() const { return static_cast<int>(bits >> 9); }
};

/// The score of a query and a centred key.
template <class T>
CMPSHIM_DEVICE float exact_score(const AttentionPiece& piece, const QueryTile& at, int query, int key) {
  const AttentionCall& call = piece.call;
  const float* centre = piece.centre_of<Half2Shape>(at.unit);
  const auto* q = static_cast<const typename T::Bits*>(call.q.data) + call.q.offset(at.batch, at.head, query);
  const auto* k = static_cast<const typename T::Bits*>(call.k.data) + call.k.offset(at.batch, at.kv_head, key);
  float sums[2] = {};
  int first = 0;
  const auto take_chunks = [&]<int Count>(std::integral_constant<int, Count>) {
#pragma unroll 1
    for (; first + Count * kPerChunk<T> <= call.dim; first += Count * kPerChunk<T>) {
      Chunk of_q[Count];
      Chunk of_k[Count];
#pragma unroll
      for (int c = 0; c < Count; ++c) {
        of_q[c] = load_readonly(reinterpret_cast<const Chunk*>(q + first) + c);
        of_k[c] = load_readonly(reinterpret_cast<const Chunk*>(k + first) + c);
      }
#pragma unroll
      for (int quad = 0; quad < Count * kPerChunk<T>; quad += 4) {
        const Chunk offsets = load_readonly(reinterpret_cast<const Chunk*>(centre + first + quad));
#pragma unroll
        for (int e = 0; e < 4; ++e) {
          const int c = quad / kPerChunk<T>;
          const int own = quad % kPerChunk<T> + e;
          const float centred = add(element_of<T>(of_k[c], own), -as_float(offsets.word[e]));
          sums[e % 2] = SplitPolicy::mul_add(element_of<T>(of_q[c], own), centred, sums[e % 2]);
        }
      }
    }
  };
  if (call.q.col == 1 && call.k.col == 1 && is_aligned(q, 0, sizeof(Chunk)) && is_aligned(k, 0, sizeof(Chunk))) {
    take_chunks(std::integral_constant<int, 4>());
    take_chunks(std::integral_constant<int, 1>());
  }
#pragma unroll 2
  for (; first < call.dim; ++first) {
    const float centred = add(to_float<T>(load_readonly(k + first * call.k.col)), -centre[first]);
    sums[0] = SplitPolicy::mul_add(to_float<T>(load_readonly(q + first * call.q.col)), centred, sums[0]);
  }
  return add(mul(add(sums[0], sums[1]), call.scale), mask_term(call, at.batch, at.head, query, key));
}

/// One list of notes, and its warp's rounds of repair. All of the warp must call each function.
class Repairs {
  using Shape = Half2Shape;
  using Stages = AttentionStages<Half2Policy, Shape>;

 public:
  /// A thread's weights of one tile, two rows to a word: bit 16 * (j % 2) + 8 * (row % 2) + j / 2 stands for its j-th.
  struct Cells {
    Word of_rows[2] = {};
    CMPSHIM_DEVICE bool any() const { return (of_rows[0] | of_rows[1]) != 0; }
  };

  /// The weights that matter so far.
  static CMPSHIM_DEVICE Cells find(const Stages& stages, const TileWeights& tile, float tolerance) {
    Cells cells;
    const float least = fminf(mul(Note::least_of(tile.error, tolerance), approx_reciprocal(tile.share)), 2);
    if (warp_ballot(least < 1) == 0) return cells;
    // Positive halves compare as integers. With this added, one that is larger reaches its top bit.
    Word margins[4];
    from_keepers(0x7fff7fffU - half2_from(least, least), margins);
    Word found[4] = {};
#pragma unroll
    for (int j = 0; j < Shape::kThreadKeys; j += 2) {
      const Chunk pairs = stages.own_weights(j);
#pragma unroll
      for (int i = 0; i < 4; ++i) found[i] = found[i] >> 1 | ((pairs.word[i] + margins[i]) & 0x80008000U);
    }
    return {{found[0] >> 8 | found[1], found[2] >> 8 | found[3]}};
  }

  /// Takes from `cells` as many as there is room for. Returns whether any of the warp's are left.
  CMPSHIM_DEVICE bool note(Cells& cells, Workspace workspace, const Stages& stages, int first_key,
                           const TileWeights& tile) {
    Note* const list = list_in(workspace);
#pragma unroll 1
    for (Word takers = warp_ballot(cells.any()); takers != 0; takers = warp_ballot(cells.any())) {
      if (warp_ballot(count_ > kMostNotes - Shape::kLanes) != 0) return true;
      const bool is_upper = cells.of_rows[0] == 0;
      const int bit = lowest_bit(is_upper ? cells.of_rows[1] : cells.of_rows[0]) & 31;
      const int row = (is_upper ? 2 : 0) + (bit >> 3 & 1);
      const int pair = 2 * (bit & 7);
      const float weight = half2_low(stages.own_weights(pair).word[row] >> (bit & 16));
      const int key = first_key + Shape::key(Shape::lane_col(thread_index()), pair) + (bit >> 4);
      append(list, takers,
             Note::of(row, key, from_keeper(tile.error, row), log_sum(from_keeper(tile.top, row), weight)));
      cells.of_rows[1] &= cells.of_rows[1] - (is_upper ? 1 : 0);
      cells.of_rows[0] &= cells.of_rows[0] - 1;
    }
    return false;
  }

  CMPSHIM_DEVICE bool holds_more_than(int count) const { return warp_ballot(count_ > count) != 0; }

  /// Drops the notes that later keys have outweighed.
  CMPSHIM_DEVICE void weed(Workspace workspace, const RowSoftmax& softmax, float tolerance) {
    Note* const list = list_in(workspace);
    const int end = count_;
    count_ = 0;
    const auto read = [&](int place) { return place < end ? list[place] : Note{0, -kInfinity}; };
    warp_barrier();
    int place = Shape::lane_col(thread_index());
    Note note = read(place);
#pragma unroll 1
    while (warp_ballot(place < end) != 0) {
      const Note next = read(place += Shape::kLanes);
      const float weight = approx_exp(add(note.score, -from_keeper(softmax.top, note.row())));
      append(list, warp_ballot(weight > Note::least_of(note.error(), tolerance)), note);
      note = next;
    }
    warp_barrier();
  }

  /// Empties the list, after so many tiles of keys. Returns false, on some thread, if the block must give up.
  template <class Output>
  CMPSHIM_DEVICE bool settle(const AttentionPiece& piece, const QueryTile& at, Workspace workspace, int tiles,
                             RowSoftmax& softmax, Output& output) {
    const Note* const list = list_in(workspace);
    const int thread = opaque(thread_index());
    // A round mostly waits for memory, so each load is made as early as its address is known.
    const auto note_at = [&](int first) {
      return first + Shape::lane_col(thread) < count_ ? list[first + Shape::lane_col(thread)] : Note{};
    };
    Note next = note_at(0);
    bool sound = true;
#pragma unroll 1
    for (int first = 0; holds_more_than(first); first += Shape::kLanes) {
      if (warp_ballot(++rounds_ > kRoundsPerTile * (tiles + 1)) != 0) return false;
      // Each lane scores a note. Those without one go through the motions on the first key.
      const bool has_one = first + Shape::lane_col(thread) < count_;
      const Note note = next;
      next = note_at(first + Shape::kLanes);
      const float unscale =
          piece.key_fits[2 * (std::int64_t{at.unit} * piece.key_tiles.value + note.key() / Shape::kKeys) + 1].unscale;
      const int query = smaller(at.first_query + Shape::row(thread) + note.row(), piece.call.queries - 1);
      float score = 0;
      with_type(piece.call.type, [&]<class T>(T) { score = exact_score<T>(piece, at, query, note.key()); });
      const float top = from_keeper(softmax.top, note.row());
      const float given = has_one ? approx_exp(add(note.score, -top)) : 0;
      const float right = has_one ? approx_exp(add(score, -top)) : 0;
      sound = sound && right < 1.5F && right >= mul(0.25F, given);

      const float change = add(right, -given);
      softmax.sum = add(softmax.sum, sum_for_keeper(change, note.row()));
      softmax.doubt = add(softmax.doubt, -sum_for_keeper(mul(given, note.error()), note.row()));
      add_values(piece, at.unit, note, mul(change, unscale), output);
    }
    count_ = 0;
    warp_barrier();
    return sound;
  }

 private:
  /// A round repairs eight scores of each list, and costs about a 20th of what fp32 takes for a tile. A block goes on
  /// until it has spent as much as giving up would cost.
  static constexpr int kRoundsPerTile = 20;

  static CMPSHIM_DEVICE Note* list_in(Workspace workspace) {
    return reinterpret_cast<Note*>(workspace.notes()) + Shape::row(thread_index()) / 4 * kMostNotes;
  }

  /// The notes of the lanes that are among `takers`, in their order.
  CMPSHIM_DEVICE void append(Note* list, Word takers, Note note) {
    const int lane = thread_index() & 31;
    takers &= Shape::row_mates(lane);
    if ((takers >> lane & 1) != 0) list[count_ + count_bits(takers & ((1U << lane) - 1))] = note;
    count_ += count_bits(takers);
  }

  static CMPSHIM_DEVICE float sum_for_keeper(float term, int row) {
    return to_keepers({row == 0 ? term : 0, row == 1 ? term : 0, row == 2 ? term : 0, row == 3 ? term : 0}, Plus());
  }

  /// Adds the packed values of each lane's key, times its `change`, to its row.
  template <class Output>
  static CMPSHIM_DEVICE void add_values(const AttentionPiece& piece, int unit, Note own, float change, Output& output) {
    const std::int64_t first_tile = std::int64_t{unit} * piece.key_tiles.value;
    const Word* const values = piece.values_of<Shape>(first_tile) + 4 * Shape::lane_col(thread_index());
    constexpr int kAtOnce = Output::kRepairsAtOnce;
#pragma unroll 1
    for (int first = 0; first < Shape::kLanes; first += kAtOnce) {
      Note notes[kAtOnce];  // each with its change in place of its score
      const Word* steps[kAtOnce] = {};
      Chunk first_chunks[kAtOnce][2];
      const auto load = [&](int n, int chunk, int quad) {
        return load_readonly(reinterpret_cast<const Chunk*>(steps[n] + chunk * Shape::kKeySteps * Shape::kCols +
                                                            Shape::column(0, 4 * quad)));
      };
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        const int owner = (thread_index() & 17) | (first + n) << 1;
        notes[n] = {warp_read(own.bits, owner), as_float(warp_read(as_word(change), owner))};
        const int key = notes[n].key();
        steps[n] = values + key / Shape::kKeys * piece.key_tile_words<Shape>() + key % Shape::kKeys / 2 * Shape::kCols;
        for (int quad = 0; quad < 2; ++quad) first_chunks[n][quad] = load(n, 0, quad);
      }
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        output.add_to_row(piece.chunks, notes[n].row(), [&](int chunk, int quad, float(&terms)[4]) {
          const Chunk pairs = chunk == 0 ? first_chunks[n][quad] : load(n, chunk, quad);
#pragma unroll
          for (int e = 0; e < 4; ++e)
            terms[e] = mul(notes[n].score, half2_low(pairs.word[e] >> (notes[n].key() % 2 * 16)));
        });
      }
    }
  }

  int count_ = 0;
  int rounds_ = 0;
};

}  // namespace cmpshim
