// How tiled attention shares out its work, and how its operands lie in scratch.
//
// A block takes a tile of queries through every tile of keys. A warp owns whole rows, so the softmax needs only
// shuffles; a thread computes 4 rows by 8 keys of the scores at once, and 4 rows by 8 columns of a chunk of the output.
//
// Q, K and V are first packed into the very panels that the block reads, whatever their type and strides:
//
//   a tile of queries:  [step along dim][row]
//   a tile of keys:     [step along dim][column]   then, for each chunk of V's columns,   [step along keys][column]
//
// In half2 a tile of keys is twice as long, and K's part is that of each half in turn.
//
// A step is one word: a float, or a pair of fp16. A stage is `kSteps` of them, and the last is padded with zeros.
#pragma once

#include "kernels/attention/score_error.cuh"
#include "kernels/core/split_k.cuh"
#include "shim/ops/attention.hpp"

namespace cmpshim {

inline constexpr int kAttentionThreads = 128;
inline constexpr int kLargestHead = 1024;

/// For sharpness.cuh: how many notes four rows can have, and the keys that they can name.
inline constexpr int kMostNotes = 192;
inline constexpr int kMostNotedKeys = 1 << 23;

/// Packing for half2 brings the norms of Q's rows and of K's below these powers of two.
inline constexpr int kQueryExponent = 5;
inline constexpr int kKeyExponent = 6;

/// `Lanes` threads share a row.
template <int Lanes, int PerWord>
struct AttentionShape {
  static constexpr int kLanes = Lanes;
  static constexpr int kPerWord = PerWord;
  static constexpr bool kHalf2 = PerWord == 2;
  static constexpr int kWarpRows = 4 * 32 / Lanes;
  static constexpr int kRows = kWarpRows * kAttentionThreads / 32;
  static constexpr int kCols = 8 * Lanes;  ///< keys in a panel of K, and columns in a chunk of V
  static constexpr int kThreadKeys = 8 * PerWord;
  static constexpr int kKeys = kThreadKeys * Lanes;  ///< in a tile
  /// Wide tiles have short stages, to fit the registers, and two blocks the shared memory of sm_75.
  static constexpr int kSteps = Lanes == 16 ? 8 : 16;
  static constexpr int kKeySteps = kKeys / PerWord;

  // As in Tile, lane bits 0 and 1 go to different axes.
  static CMPSHIM_DEVICE int lane_row(int thread) { return 4 * ((thread & 1) | (Lanes == 8 ? (thread >> 3) & 2 : 0)); }
  static CMPSHIM_DEVICE int row(int thread) { return (thread >> 5) * kWarpRows + lane_row(thread); }
  static CMPSHIM_DEVICE int lane_col(int thread) { return (thread >> 1) & (Lanes - 1); }

  /// The lanes of the warp that share this thread's rows, as bits.
  static CMPSHIM_DEVICE Word row_mates(int thread) {
    return Lanes == 8 ? 0x5555U << (thread & 17) : 0x55555555U << (thread & 1);
  }

  /// Where in a panel a thread's j-th column lies.
  static CMPSHIM_DEVICE int column(int lane_col, int j) { return (j >> 2) * 4 * Lanes + 4 * lane_col + (j & 3); }

  /// The key that is packed there. A row's threads hold consecutive steps, which spreads their weights over the banks.
  static CMPSHIM_DEVICE int key(int lane_col, int j) {
    return (j / PerWord * Lanes + lane_col) * PerWord + j % PerWord;
  }
  static CMPSHIM_DEVICE int key_at(int column) {
    return key((column >> 2) % Lanes, column / (4 * Lanes) * 4 + (column & 3));
  }

  template <class Combine>
  static CMPSHIM_DEVICE float along_row(float value, Combine combine) {
#pragma unroll
    for (int distance = Lanes; distance > 1; distance /= 2) value = combine(value, warp_exchange(value, distance));
    return value;
  }
};

/// How a row of Q, or a tile of K or V, was fitted into fp16. A `size` that is not finite says that it could not be.
struct alignas(8) Fit {
  float unscale;
  float size;  ///< at least the largest norm of a row
};

/// Where a block's rows lie in the call.
struct QueryTile {
  int unit, batch, kv_head, head, first_query;

  /// For a cold path, whose addresses should not be worked out ahead of the loop and held in registers.
  CMPSHIM_DEVICE QueryTile afresh() const {
    return {opaque(unit), opaque(batch), opaque(kv_head), opaque(head), opaque(first_query)};
  }
};

/// Some consecutive heads of K and V, which are called units, and their place in scratch.
struct AttentionPiece {
  AttentionCall call;
  int first_unit, units;
  Divisor kv_heads, group, query_tiles, key_tiles;
  int dim_steps;  ///< without padding
  int dim_stages, chunks;
  bool has_whole_octets;
  Word* queries;
  Word* keys;

  // For half2
  Fit* query_fits;
  Fit* key_fits;      ///< two for a tile: K's and V's
  float* centres;     ///< what was taken off each unit's keys
  Chunk* workspaces;  ///< for each tile of queries
  float tolerance;
  ScoreError score_error;
  float top_of_norms;          ///< of random scores, over the product of the sizes of Q and K
  float lanes, inverse_lanes;  ///< of all of a score's runs
  SplitK split;                ///< of the keys

  /// For every unit of the call, and for each of their tiles of queries: whether half2 gave up. Where they are set, a
  /// float kernel computes only those.
  Word* unit_redone;
  Word* tile_redone;

  CMPSHIM_DEVICE Word* tile_redone_of(const QueryTile& at) const {
    constexpr int kRows = AttentionShape<8, 2>::kRows;
    return tile_redone + (std::int64_t{at.batch} * call.heads() + at.head) * ceil_div(call.queries, kRows) +
           at.first_query / kRows;
  }

  template <class Shape>
  CMPSHIM_DEVICE float* centre_of(int unit) const {
    return centres + std::int64_t{unit} * dim_stages * Shape::kSteps * Shape::kPerWord;
  }

  template <class Shape>
  [[nodiscard]] constexpr std::int64_t query_tile_words() const {
    return dim_stages * Shape::kSteps * Shape::kRows;
  }

  /// K's part of a tile of keys.
  template <class Shape>
  [[nodiscard]] constexpr std::int64_t key_words() const {
    return dim_stages * Shape::kSteps * Shape::kKeys;
  }

  template <class Shape>
  [[nodiscard]] constexpr std::int64_t key_tile_words() const {
    return key_words<Shape>() + chunks * Shape::kKeySteps * Shape::kCols;
  }

  /// V's part of a tile of keys, which counts from the first unit's first.
  template <class Shape>
  CMPSHIM_DEVICE Word* values_of(std::int64_t tile) const {
    return keys + tile * key_tile_words<Shape>() + key_words<Shape>();
  }
};

/// The tile of queries that has a place in the grid.
template <class Shape>
struct PlacedTile {
  QueryTile at;
  int index;  ///< in the piece

  /// Blocks that run together share their keys in L2. Under a causal mask the longest of all heads start first.
  CMPSHIM_DEVICE PlacedTile(const AttentionPiece& piece, unsigned place) {
    const AttentionCall& call = piece.call;
    const int heads = piece.units * call.group;
    int unit = static_cast<int>(place);
    int tile = 0;
    if (call.mask_kind == MaskKind::causal) {
      tile = piece.query_tiles.value - 1 - unit / heads;
      unit %= heads;
    } else {
      tile = piece.query_tiles.take(unit);
    }
    index = unit * piece.query_tiles.value + tile;
    const int member = piece.group.take(unit);
    int batch = piece.first_unit + unit;
    const int kv_head = piece.kv_heads.take(batch);
    at = {unit, batch, kv_head, kv_head * call.group + member, tile * Shape::kRows};
  }

  CMPSHIM_DEVICE int keys_seen(const AttentionCall& call) const {
    return call.mask_kind == MaskKind::causal ? smaller(call.keys, at.first_query + Shape::kRows) : call.keys;
  }
};

/// Fills a piece's scratch from the caller's tensors.
template <class Shape>
int queue_packing(const AttentionPiece& piece, std::int64_t blocks);
template <>
int queue_packing<AttentionShape<8, 2>>(const AttentionPiece& piece, std::int64_t blocks);

}  // namespace cmpshim
