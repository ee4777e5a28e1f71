// Packs Q, K and V into the panels of layout.cuh, one block for each tile of each.
//
// For half2, Q takes in the scale, so that scores come in units of ln 2. Powers of two then bring a row of Q and a tile
// of K to the norms that layout.cuh names, and a tile of V to
// values below 2^8. No sum can then overflow, and what underflows is far below its rounding. K is also centred, which
// the softmax does not notice: an offset that all keys share would only add to the error of every score.
#include "kernels/attention/layout.cuh"
#include "kernels/attention/score_error.cuh"
#include "kernels/core/streaming.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

template <class T, class Shape>
struct Packer {
  static constexpr bool kHalf2 = Shape::kHalf2;
  static constexpr int kWordsPerOctet = 8 / Shape::kPerWord;
  static constexpr int kWarps = kAttentionThreads / 32;
  static constexpr int kAtOnce = 4;  ///< octets that a thread loads before it uses any

  struct Shared {
    alignas(16) float centre[kLargestHead];
    float largest[kWarps][1];
    float counts[kWarps][2];
  };

  const AttentionPiece& piece;
  const AttentionCall& call;
  Shared& shared;
  int unit, batch, kv_head;

  CMPSHIM_DEVICE void queries(int member, int tile) const {
    constexpr int kParts = kAttentionThreads / Shape::kRows;
    const int row = thread_index() / kParts;
    const int query = tile * Shape::kRows + row;
    const std::int64_t index = (std::int64_t{unit} * call.group + member) * piece.query_tiles.value + tile;
    const Row<kParts> source{call.q, call.q.offset(batch, kv_head * call.group + member, query),
                             query < call.queries ? call.dim : 0, nullptr, piece.has_whole_octets};
    // The kernels take the largest score before they apply a factor, so that must not be negative.
    float scale = copysignf(1, call.scale);
    if constexpr (kHalf2) {
      scale = mul(call.scale, kLog2E);
      const Fit fit = fit_below(kQueryExponent, mul(root_of(source.squared_size()), fabsf(scale)));
      scale = mul(scale, approx_reciprocal(fit.unscale));
      piece.query_fits[index * Shape::kRows + row] = {fit.unscale, query < call.queries ? fit.size : 0};
    }
    source.write(piece.queries + index * piece.template query_tile_words<Shape>() + row, Shape::kRows, padded_dim(),
                 scale);
  }

  CMPSHIM_DEVICE void keys(int tile) const {
    constexpr int kParts = kAttentionThreads / Shape::kCols;
    const int column = thread_index() / kParts;
    const auto source = [&](int half) {
      const int key = tile * Shape::kKeys + half * Shape::kCols + Shape::key_at(column);
      return Row<kParts>{call.k, call.k.offset(batch, kv_head, key), key < call.keys ? call.dim : 0, shared.centre,
                         piece.has_whole_octets};
    };
    float scale = 1;
    if constexpr (kHalf2) {
      find_centre(tile == 0);
      float largest = 0;
#pragma unroll 1
      for (int half = 0; half < halves_of(tile); ++half) largest = larger_or_nan(largest, source(half).squared_size());
      const Fit fit = fit_below(kKeyExponent, root_of(largest_of(largest)));
      scale = approx_reciprocal(fit.unscale);
      if (thread_index() == 0) piece.key_fits[2 * tile_index(tile)] = fit;
      if (thread_index() == 0 && tile == 0) piece.unit_redone[piece.first_unit + unit] = 0;
    }
#pragma unroll 1
    for (int half = 0; half < halves_of(tile); ++half) {
      source(half).write(tile_start(tile) + half * piece.dim_stages * Shape::kSteps * Shape::kCols + column,
                         Shape::kCols, padded_dim(), scale);
    }
  }

  CMPSHIM_DEVICE void values(int tile) const {
    float scale = 1;
    Fit fit{};
    if constexpr (kHalf2) {
      float largest = 0;
      for_each_step_of_values(tile, [&](const Octet<T>(&rows)[2], int, int) {
        for_each_cell<2, 8>([&](int r, int i) { largest = larger_or_nan(largest, fabsf(rows[r][i])); });
      });
      fit = fit_below(8, largest_of(largest));
      scale = approx_reciprocal(fit.unscale);
    }

    float counts[2] = {};  // of values that are not zero: the faint, and all
    Word* const start = piece.template values_of<Shape>(tile_index(tile));
    for_each_step_of_values(tile, [&](const Octet<T>(&rows)[Shape::kPerWord], int step, int column) {
      Chunk quads[2];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        quads[i / 4].word[i % 4] = word_of(mul(rows[0][i], scale), mul(rows[Shape::kPerWord - 1][i], scale));
#pragma unroll
        for (const Octet<T>& row : rows) {
          counts[0] = add(counts[0], row[i] != 0 && fabsf(row[i]) < mul(fit.unscale, 0x1p-10F) ? 1.0F : 0.0F);
          counts[1] = add(counts[1], row[i] != 0 ? 1.0F : 0.0F);
        }
      }
      auto* to = reinterpret_cast<Chunk*>(start + (column / Shape::kCols * Shape::kKeySteps + step) * Shape::kCols +
                                          column % Shape::kCols);
      to[0] = quads[0];
      to[1] = quads[1];
    });

    if constexpr (kHalf2) {
      // A whole key or channel that is 2^17 below the rest would lose its digits, and may be all that a query wants.
      // And near the top of its type, a rounding could make an output infinite.
      block_reduce(counts, shared.counts, Plus());
      const bool too_wide =
          counts[0] >= 8 && mul(counts[0], 2 * fmaxf(Shape::kKeys, static_cast<float>(call.value_dim))) > counts[1];
      if (too_wide || fit.size > (kIsF16<T> ? 6e4F : 1e30F)) fit.size = kInfinity;
      if (thread_index() == 0) piece.key_fits[2 * tile_index(tile) + 1] = fit;
    }
  }

 private:
  /// A row of Q or K, which `Parts` neighbouring threads share.
  template <int Parts>
  struct Row {
    const HeadTensor& tensor;
    std::int64_t start;
    int length;
    const float* centre;
    bool has_whole_octets;

    /// f(values, the place of the first)
    template <class F>
    CMPSHIM_DEVICE void for_each_octet(int end, F f) const {
      constexpr int kStep = 8 * Parts;
#pragma unroll 1
      for (int of_batch = 8 * (thread_index() % Parts); of_batch < end; of_batch += kAtOnce * kStep) {
        Octet<T> octets[kAtOnce];
        with_usual_flag(has_whole_octets, [&](auto whole) {
#pragma unroll
          for (int n = 0; n < kAtOnce; ++n)
            octets[n].load(whole, tensor.data, start, of_batch + n * kStep, length, tensor.col);
        });
#pragma unroll
        for (int n = 0; n < kAtOnce; ++n) {
          const int first = of_batch + n * kStep;
          if (first >= end) break;
          float values[8];
#pragma unroll
          for (int i = 0; i < 8; ++i) values[i] = octets[n][i];
          if (kHalf2 && centre != nullptr && first < length) {
            float offsets[8];
            load_vector<F32>(centre, first, offsets);
#pragma unroll
            for (int i = 0; i < 8; ++i) values[i] = add(values[i], -offsets[i]);
          }
          f(values, first);
        }
      }
    }

    CMPSHIM_DEVICE float squared_size() const {
      Moments moments;
      for_each_octet(length, [&](const float(&values)[8], int) {
#pragma unroll
        for (const float value : values) moments.take(value);
      });
      return moments.squared_size(length, Parts);
    }

    CMPSHIM_DEVICE void write(Word* to, int stride, int end, float scale) const {
      for_each_octet(end, [&](const float(&values)[8], int first) {
#pragma unroll
        for (int w = 0; w < kWordsPerOctet; ++w) {
          to[(first / Shape::kPerWord + w) * stride] =
              word_of(mul(values[w * Shape::kPerWord], scale), mul(values[(w + 1) * Shape::kPerWord - 1], scale));
        }
      });
    }
  };

  static CMPSHIM_DEVICE Word word_of(float low, float high) { return kHalf2 ? half2_from(low, high) : as_word(low); }

  static CMPSHIM_DEVICE Fit fit_below(int exponent, float size) {
    return {power_of_two(clamped(exponent_of(size) + 1 - exponent, -120, 120)), size};
  }

  /// A second half that has no key is neither packed nor read.
  CMPSHIM_DEVICE int halves_of(int tile) const {
    return kHalf2 && call.keys - tile * Shape::kKeys > Shape::kCols ? 2 : 1;
  }
  CMPSHIM_DEVICE int padded_dim() const { return piece.dim_stages * Shape::kSteps * Shape::kPerWord; }
  CMPSHIM_DEVICE std::int64_t tile_index(int tile) const { return std::int64_t{unit} * piece.key_tiles.value + tile; }
  CMPSHIM_DEVICE Word* tile_start(int tile) const {
    return piece.keys + tile_index(tile) * piece.template key_tile_words<Shape>();
  }

  CMPSHIM_DEVICE float largest_of(float value) const {
    float largest[1] = {value};
    block_reduce(largest, shared.largest, LargerOrNan());
    return largest[0];
  }

  /// The mean of a few keys. Any vector is right, as long as every block of the unit finds the same.
  CMPSHIM_DEVICE void find_centre(bool publish) const {
    constexpr int kTaken = 16;
    for (int channel = thread_index(); channel < padded_dim(); channel += kAttentionThreads) {
      float sum = 0;
      if (channel < call.dim) {
        const auto* column =
            static_cast<const typename T::Bits*>(call.k.data) + call.k.offset(batch, kv_head, 0) + channel * call.k.col;
#pragma unroll
        for (int i = 0; i < kTaken; ++i)
          sum =
              add(sum,
                  to_float<T>(load_readonly(column + std::int64_t{2 * i + 1} * call.keys / (2 * kTaken) * call.k.row)));
      }
      shared.centre[channel] = mul(sum, 1.0F / kTaken);
      if (publish) piece.template centre_of<Shape>(unit)[channel] = shared.centre[channel];
    }
    barrier();
  }

  /// f(eight columns of the keys of one step, the step, the first column)
  template <class F>
  CMPSHIM_DEVICE void for_each_step_of_values(int tile, F f) const {
    for (int chunk = 0; chunk < piece.chunks; ++chunk) {
      const int column = chunk * Shape::kCols + thread_index() % Shape::kLanes * 8;
      constexpr int kSteps = kAtOnce / 2;
      constexpr int kStride = kAttentionThreads / Shape::kLanes;
      static_assert(Shape::kCols / Shape::kPerWord % (kSteps * kStride) == 0);
#pragma unroll 1
      for (int first = thread_index() / Shape::kLanes; first < halves_of(tile) * Shape::kCols / Shape::kPerWord;
           first += kSteps * kStride) {
        Octet<T> rows[kSteps][Shape::kPerWord];
        const int first_key = tile * Shape::kKeys + first * Shape::kPerWord;
        const std::int64_t start = call.v.offset(batch, kv_head, first_key);
        with_usual_flag(piece.has_whole_octets, [&](auto whole) {
          for_each_cell<kSteps, Shape::kPerWord>([&](int n, int r) {
            const int ahead = n * kStride * Shape::kPerWord + r;
            rows[n][r].load(whole, call.v.data, start + ahead * call.v.row, column,
                            first_key + ahead < call.keys ? call.value_dim : 0, call.v.col);
          });
        });
#pragma unroll
        for (int n = 0; n < kSteps; ++n) f(rows[n], first + n * kStride, column);
      }
    }
  }
};

template <class T, class Shape>
CMPSHIM_KERNEL(kAttentionThreads, kIsF32<T> ? 5 : 8)
void attention_pack(const AttentionPiece piece) {
  const int key_blocks = 2 * piece.key_tiles.value;
  const unsigned per_unit = key_blocks + piece.call.group * piece.query_tiles.value;
  const auto unit = static_cast<int>(block_index() / per_unit);
  int job = static_cast<int>(block_index() % per_unit);
  int batch = piece.first_unit + unit;
  if (!Shape::kHalf2 && piece.unit_redone != nullptr && piece.unit_redone[batch] == 0) return;
  const int kv_head = piece.kv_heads.take(batch);
  const Packer<T, Shape> packer{piece, piece.call, shared_memory<typename Packer<T, Shape>::Shared>(),
                                unit,  batch,      kv_head};
  if (job >= key_blocks) {
    job -= key_blocks;
    const int tile = piece.query_tiles.take(job);
    packer.queries(job, tile);
  } else if (job % 2 == 0) {
    packer.keys(job / 2);
  } else {
    packer.values(job / 2);
  }
}

template <class Shape>
int queue_packing(const AttentionPiece& piece, std::int64_t blocks) {
  return for_type(piece.call.type, [&]<class T>(T) {
    return launch(attention_pack<T, Shape>, blocks, kAttentionThreads, piece.call.stream, piece);
  });
}

template int queue_packing<AttentionShape<8, 1>>(const AttentionPiece&, std::int64_t);
template int queue_packing<AttentionShape<8, 2>>(const AttentionPiece&, std::int64_t);
template int queue_packing<AttentionShape<16, 1>>(const AttentionPiece&, std::int64_t);

}  // namespace cmpshim
