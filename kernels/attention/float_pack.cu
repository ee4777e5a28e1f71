// Packs Q, K and V as floats, into the panels of layout.cuh. A job is one tile of one of them.
#include "kernels/attention/layout.cuh"
#include "kernels/core/streaming.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

template <class T, class Shape>
struct FloatPacker {
  const AttentionPiece& piece;
  const AttentionCall& call;
  int unit, batch, kv_head;

  CMPSHIM_DEVICE void queries(int member, int tile) const {
    constexpr int kParts = kAttentionThreads / Shape::kRows;
    const int row = opaque(thread_index()) / kParts;
    const int query = tile * Shape::kRows + row;
    const std::int64_t index = (std::int64_t{unit} * call.group + member) * piece.query_tiles.value + tile;
    // The kernels take the largest score before they apply a factor, so that must not be negative.
    turn<kParts>(call.q, call.q.offset(batch, kv_head * call.group + member, query), query < call.queries,
                 copysignf(1, call.scale), piece.queries + index * piece.template query_tile_words<Shape>() + row);
  }

  CMPSHIM_DEVICE void keys(int tile) const {
    constexpr int kParts = kAttentionThreads / Shape::kCols;
    const int column = opaque(thread_index()) / kParts;
    const int key = tile * Shape::kKeys + Shape::key_at(column);
    turn<kParts>(call.k, call.k.offset(batch, kv_head, key), key < call.keys, 1,
                 piece.keys + tile_index(tile) * piece.template key_tile_words<Shape>() + column);
  }

  CMPSHIM_DEVICE void values(int tile) const {
    constexpr int kStride = kAttentionThreads / Shape::kLanes;
    static_assert(Shape::kKeys % (kAtOnce * kStride) == 0);
    const int thread = opaque(thread_index());
    const int column = thread % Shape::kLanes * 8;
    Word* const panels = piece.template values_of<Shape>(tile_index(tile));
#pragma unroll 1
    for (int chunk = 0; chunk < piece.chunks; ++chunk) {
#pragma unroll 1
      for (int first = thread / Shape::kLanes; first < Shape::kKeys; first += kAtOnce * kStride) {
        Octet<T> rows[kAtOnce];
        with_usual_flag(piece.has_whole_octets, [&](auto whole) {
#pragma unroll
          for (int n = 0; n < kAtOnce; ++n) {
            const int key = tile * Shape::kKeys + first + n * kStride;
            rows[n].load(whole, call.v.data, call.v.offset(batch, kv_head, key), chunk * Shape::kCols + column,
                         key < call.keys ? call.value_dim : 0, call.v.col);
          }
        });
#pragma unroll
        for (int n = 0; n < kAtOnce; ++n) {
          float octet[8];
#pragma unroll
          for (int e = 0; e < 8; ++e) octet[e] = rows[n][e];
          store_vector<F32>(panels, (chunk * Shape::kKeys + first + n * kStride) * Shape::kCols + column, octet);
        }
      }
    }
  }

 private:
  static constexpr int kAtOnce = 4;  ///< octets that a thread loads before it uses any

  CMPSHIM_DEVICE std::int64_t tile_index(int tile) const { return std::int64_t{unit} * piece.key_tiles.value + tile; }

  /// Writes a row of Q or K, which `Parts` neighbouring threads share, down a column of the panels.
  template <int Parts>
  CMPSHIM_DEVICE void turn(const HeadTensor& tensor, std::int64_t start, bool is_real, float factor, Word* to) const {
    constexpr int kStep = 8 * Parts;
    const int end = piece.dim_stages * Shape::kSteps;
#pragma unroll 1
    for (int first = 8 * (opaque(thread_index()) % Parts); first < end; first += kAtOnce * kStep) {
      Octet<T> octets[kAtOnce];
      with_usual_flag(piece.has_whole_octets, [&](auto whole) {
#pragma unroll
        for (int n = 0; n < kAtOnce; ++n)
          octets[n].load(whole, tensor.data, start, first + n * kStep, is_real ? call.dim : 0, tensor.col);
      });
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        if (first + n * kStep >= end) break;
#pragma unroll
        for (int e = 0; e < 8; ++e)
          to[(first + n * kStep + e) * (kAttentionThreads / Parts)] = as_word(mul(octets[n][e], factor));
      }
    }
  }
};

struct FloatPacking {
  Divisor blocks;  ///< among which a unit's jobs are shared out
  AttentionPiece piece;
};

template <class T, class Shape>
CMPSHIM_KERNEL(kAttentionThreads, 5)
void attention_pack(const FloatPacking packing) {
  const AttentionPiece& piece = packing.piece;
  auto unit = static_cast<int>(block_index());
  const int first = packing.blocks.take(unit);
  int batch = piece.first_unit + unit;
  if (piece.unit_redone != nullptr && piece.unit_redone[batch] == 0) return;
  const int kv_head = piece.kv_heads.take(batch);
  const FloatPacker<T, Shape> packer{piece, piece.call, unit, batch, kv_head};
  const int key_jobs = 2 * piece.key_tiles.value;
#pragma unroll 1
  for (int job = first - key_jobs; job < piece.call.group * piece.query_tiles.value; job += packing.blocks.value) {
    if (int member = job; job >= 0) {
      const int tile = piece.query_tiles.take(member);
      packer.queries(member, tile);
    } else {
      job % 2 == 0 ? packer.keys((job + key_jobs) / 2) : packer.values((job + key_jobs) / 2);
    }
  }
}

template <class Shape>
int queue_packing(const AttentionPiece& piece, std::int64_t blocks) {
  // After half2 there is seldom anything to do, and few blocks find that out sooner.
  constexpr int kFew = 256;
  const std::int64_t jobs = blocks / piece.units;
  const Divisor of_unit(piece.unit_redone == nullptr ? jobs
                                                     : std::min<std::int64_t>(jobs, std::max(kFew / piece.units, 4)));
  return for_type(piece.call.type, [&]<class T>(T) {
    return launch(attention_pack<T, Shape>, std::int64_t{piece.units} * of_unit.value, kAttentionThreads,
                  piece.call.stream, FloatPacking{of_unit, piece});
  });
}

template int queue_packing<AttentionShape<8, 1>>(const AttentionPiece&, std::int64_t);
template int queue_packing<AttentionShape<16, 1>>(const AttentionPiece&, std::int64_t);

}  // namespace cmpshim
