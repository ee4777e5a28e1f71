// Packs Q, K and V for half2, into the panels of layout.cuh. There is one block for each tile of each.
//
// Q takes in the scale, so that scores come in units of ln 2. Powers of two then bring a row of Q and a tile of K to
// the norms that layout.cuh names, and a tile of V to values below 2^8. No sum can then overflow, and what underflows
// is far below its rounding. K is also centred, which the softmax does not notice: an offset that all keys share would
// only add to the error of every score.
//
// A block goes over its tile twice, to measure it and to write it. Up to 64 channels stay in registers in between.
#include "kernels/attention/keeper.cuh"
#include "kernels/core/streaming.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

/// A thread has one octet of every 64 channels, in some quads of rows.
template <class T, bool WholeOctets>
class Half2Packer {
  using Shape = Half2Shape;

 public:
  CMPSHIM_DEVICE Half2Packer(const AttentionPiece& piece, int unit)
      : piece_(piece), call_(piece.call), unit_(unit), batch_(piece.first_unit + unit) {
    kv_head_ = piece.kv_heads.take(batch_);
  }

  CMPSHIM_DEVICE void queries(int member, int tile) const {
    const std::int64_t index = (std::int64_t{unit_} * call_.group + member) * piece_.query_tiles.value + tile;
    const int first = tile * Shape::kRows + row_;
    Octet<T> rows[4];
    const auto fetch = [&](int channel) {
      load(rows, call_.q, kv_head_ * call_.group + member, {call_.queries, call_.dim}, channel,
           [&](int i) { return first + i; });
    };

    Moments moments[4];
    for_each_octet(call_.dim, true, fetch,
                   [&](int) { for_each_cell<8, 4>([&](int e, int i) { moments[i].take(rows[i][e]); }); });
    const float scale = mul(call_.scale, kLog2E);
    const Fit fit = fit_below(kQueryExponent, mul(root_of(kept_size(moments)), fabsf(scale)));
    piece_.query_fits[index * Shape::kRows + row_ + kept_row()] = {fit.unscale,
                                                                   first + kept_row() < call_.queries ? fit.size : 0};

    float scales[4];
    from_keepers(mul(scale, approx_reciprocal(fit.unscale)), scales);
    Word* const panel = piece_.queries + index * piece_.template query_tile_words<Shape>();
    for_each_octet(call_.dim, false, fetch, [&](int channel) {
      write_steps(panel, channel, [&](int i, int e) { return mul(rows[i][e], scales[i]); });
    });
  }

  CMPSHIM_DEVICE void keys(int tile) const {
    constexpr int kTaken = 16;  // keys, whose mean is the centre. Any vector is right, if the unit's blocks agree.
    const int first = tile * Shape::kKeys + Shape::key_at(row_);
    const auto key_of = [&](int n) { return first + n / 4 * Shape::kCols + Shape::key(0, n % 4); };
    Octet<T> rows[8];
    float centre[8];
    const auto fetch = [&](int channel) {
      Octet<T> samples[4];
      load(samples, call_.k, kv_head_, {call_.keys, call_.dim}, channel,
           [&](int i) { return (2 * (Shape::lane_row(thread_index()) + i) + 1) * call_.keys / (2 * kTaken); });
      load(rows, call_.k, kv_head_, {call_.keys, call_.dim}, channel, key_of);
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        float sum = add(add(samples[0][e], samples[1][e]), add(samples[2][e], samples[3][e]));
        sum = add(sum, warp_exchange(sum, 1));
        centre[e] = mul(add(sum, warp_exchange(sum, 16)), 1.0F / kTaken);
      }
    };
    const auto centred = [&](int n, int e) { return add(rows[n][e], -centre[e]); };

    Moments moments[2][4];
    for_each_octet(call_.dim, true, fetch,
                   [&](int) { for_each_cell<8, 8>([&](int n, int e) { moments[n / 4][n % 4].take(centred(n, e)); }); });
    float largest = 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float size = kept_size(moments[half]);
      largest = larger_or_nan(largest, key_of(4 * half + kept_row()) < call_.keys ? size : 0);
    }
    const Fit fit = fit_below(kKeyExponent, root_of(of_block(largest, LargerOrNan(), 0)));
    if (thread_index() == 0) piece_.key_fits[2 * tile_index(tile)] = fit;
    if (thread_index() == 0 && tile == 0) piece_.unit_redone[piece_.first_unit + unit_] = 0;

    const float scale = approx_reciprocal(fit.unscale);
    Word* const panels = piece_.keys + tile_index(tile) * piece_.template key_tile_words<Shape>();
    for_each_octet(call_.dim, false, fetch, [&](int channel) {
      if (tile == 0 && row_ == 0 && channel < padded_dim())
        store_vector<F32>(piece_.template centre_of<Shape>(unit_), channel, centre);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (half == halves_of(tile)) break;
        write_steps(panels + half * piece_.dim_stages * Shape::kSteps * Shape::kCols, channel, [&](int i, int e) {
          return mul(centred(4 * half + i, e), key_of(4 * half + i) < call_.keys ? scale : 0);
        });
      }
    });
  }

  CMPSHIM_DEVICE void values(int tile) const {
    Octet<T> rows[8];
    const auto fetch = [&](int channel) {
      load<kValueGap>(rows, call_.v, kv_head_, {call_.keys, call_.value_dim}, first_of_values(channel),
                      [&](int n) { return tile * Shape::kKeys + n / 4 * Shape::kCols + row_ + n % 4; });
    };

    int top = 0;  // as bits, among which a NaN is the largest
    for_each_octet(call_.value_dim, true, fetch, [&](int) {
      for_each_cell<8, 8>([&](int n, int e) { top = std::max(top, static_cast<int>(as_word(rows[n][e]) & ~0U >> 1)); });
    });
    Fit fit = fit_below(8, of_block(as_float(top), LargerOrNan(), 0));

    const float scale = approx_reciprocal(fit.unscale);
    const float bright = mul(fit.unscale, 0x1p-10F);
    float dark = 0;  // how many are below that, zeros too
    Word* const panels = piece_.template values_of<Shape>(tile_index(tile));
    for_each_octet(call_.value_dim, false, fetch, [&](int channel) {
      const auto limit = [&](int quad) {
        return first_of_values(channel) + quad * kValueGap < call_.value_dim ? bright : 0;
      };
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        if (pair / 2 == halves_of(tile)) break;
        const int step = (pair / 2 * Shape::kCols + row_) / 2 + pair % 2;
        auto* const to =
            reinterpret_cast<Chunk*>(panels + (channel / Shape::kCols * Shape::kKeySteps + step) * Shape::kCols +
                                     first_of_values(channel) % Shape::kCols);
        Chunk quads[2];
#pragma unroll
        for (int e = 0; e < 8; ++e) {
          const float both[2] = {rows[2 * pair][e], rows[2 * pair + 1][e]};
          quads[e / 4].word[e % 4] = half2_from(mul(both[0], scale), mul(both[1], scale));
          for (const float value : both) dark = add(dark, fabsf(value) < limit(e / 4) ? 1.0F : 0.0F);
        }
        to[0] = quads[0];
        to[kValueGap / 4] = quads[1];
      }
    });

    // A whole key or channel that is 2^17 below the rest would lose its digits, and may be all that a query wants.
    // Eight such values make at least two in some warp.
    if (barrier_any(count_bits(warp_ballot(dark > 0)) > 1 || dark > 1)) [[unlikely]] {
      float faint = 0;
      float filled = 0;
      for_each_octet(call_.value_dim, true, fetch, [&](int) {
        for_each_cell<8, 8>([&](int n, int e) {
          const float is_filled = rows[n][e] != 0 ? 1 : 0;
          faint = add(faint, fabsf(rows[n][e]) < bright ? is_filled : 0);
          filled = add(filled, is_filled);
        });
      });
      faint = of_block(faint, Plus(), 0);
      filled = of_block(filled, Plus(), 1);
      if (faint >= 8 && mul(faint, 2 * fmaxf(Shape::kKeys, static_cast<float>(call_.value_dim))) > filled)
        fit.size = kInfinity;
    }
    // Near the top of its type, a rounding could make an output infinite.
    if (fit.size > (kIsF16<T> ? 6e4F : 1e30F)) fit.size = kInfinity;
    if (thread_index() == 0) piece_.key_fits[2 * tile_index(tile) + 1] = fit;
  }

 private:
  struct Extent {
    int rows, channels;
  };

  /// Between the two quads that a thread takes of V in place of an octet. The lanes' stores then fill whole sectors.
  static constexpr int kValueGap = WholeOctets ? Shape::kCols / 2 : 4;

  static CMPSHIM_DEVICE int first_of_values(int channel) {
    return WholeOctets ? channel - channel % Shape::kCols / 2 : channel;
  }

  /// An octet of each `row_of(n)`, or two quads that are `Gap` apart, with zeros past the end.
  template <int Gap = 4, int Count, class Rows>
  CMPSHIM_DEVICE void load(Octet<T> (&to)[Count], const HeadTensor& tensor, int head, Extent end, int channel,
                           Rows row_of) const {
    const auto* const start = opaque(static_cast<const typename T::Bits*>(tensor.data) +
                                     tensor.offset(batch_, head, 0) + channel * (WholeOctets ? 1 : tensor.col));
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      const int row = row_of(n);
      const auto* const from =
          WholeOctets ? stepped(start, row, static_cast<int>(tensor.row * sizeof(*start))) : start + row * tensor.row;
      const int length = row < end.rows ? end.channels - channel : 0;
      if constexpr (Gap == 4) {
        to[n].load(std::bool_constant<WholeOctets>(), from, 0, 0, length, tensor.col);
      } else {
        to[n].load_quads(from, Gap, length);
      }
    }
  }

  /// Gives the first channel of each of this thread's octets to `fetch`, unless that is still in registers, and to `f`.
  template <class Fetch, class F>
  static CMPSHIM_DEVICE void for_each_octet(int channels, bool is_first, Fetch fetch, F f) {
    int first = 0;
#pragma unroll 1
    do {
      const int channel = first + 8 * Shape::lane_col(thread_index());
      if (is_first || channels > Shape::kCols) fetch(channel);
      f(channel);
    } while ((first += Shape::kCols) < channels);
  }

  /// The four steps of an octet of Q or K, from `value(row of the quad, element)`.
  template <class Value>
  CMPSHIM_DEVICE void write_steps(Word* panels, int channel, Value value) const {
    static_assert(Shape::kRows == Shape::kCols);
    if (channel >= padded_dim()) return;
    auto* const to = reinterpret_cast<Chunk*>(panels + channel / 2 * Shape::kRows + row_);
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      Chunk quad;
#pragma unroll
      for (int i = 0; i < 4; ++i) quad.word[i] = half2_from(value(i, 2 * step), value(i, 2 * step + 1));
      to[step * Shape::kRows / 4] = quad;
    }
  }

  /// The squared size of the kept row.
  CMPSHIM_DEVICE float kept_size(const Moments (&rows)[4]) const {
    const Moments all{to_keepers({rows[0].squares, rows[1].squares, rows[2].squares, rows[3].squares}, Plus()),
                      to_keepers({rows[0].fourths, rows[1].fourths, rows[2].fourths, rows[3].fourths}, Plus())};
    return all.squared_size(call_.dim, 1);
  }

  /// Calls that follow each other take turns with the two `slot`s.
  template <class Combine>
  static CMPSHIM_DEVICE float of_block(float value, Combine combine, int slot) {
    float values[1] = {value};
    block_reduce(values, shared_memory<float[2][kAttentionThreads / 32][1]>()[slot], combine);
    return values[0];
  }

  static CMPSHIM_DEVICE Fit fit_below(int exponent, float size) {
    return {power_of_two(clamped(exponent_of(size) + 1 - exponent, -120, 120)), size};
  }

  /// A second half that has no key is neither packed nor read.
  CMPSHIM_DEVICE int halves_of(int tile) const { return call_.keys - tile * Shape::kKeys > Shape::kCols ? 2 : 1; }
  CMPSHIM_DEVICE int padded_dim() const { return piece_.dim_stages * Shape::kSteps * Shape::kPerWord; }
  CMPSHIM_DEVICE std::int64_t tile_index(int tile) const { return std::int64_t{unit_} * piece_.key_tiles.value + tile; }

  const AttentionPiece& piece_;
  const AttentionCall& call_;
  int unit_, batch_, kv_head_;
  int row_ = Shape::row(thread_index());  ///< the first of this thread's quad, in a panel
};

/// The tiles of K and V take longest, so they start first.
template <class T, bool WholeOctets>
CMPSHIM_KERNEL(kAttentionThreads, kIsF32<T> || !WholeOctets ? 2 : 5)
void attention_pack_half2(const AttentionPiece piece) {
  const auto block = static_cast<int>(block_index());
  if (int unit = block - 2 * piece.units * piece.key_tiles.value; unit >= 0) {
    const int tile = piece.query_tiles.take(unit);
    const int member = piece.group.take(unit);
    return Half2Packer<T, WholeOctets>(piece, unit).queries(member, tile);
  }
  int unit = block / 2;
  const int tile = piece.key_tiles.take(unit);
  const Half2Packer<T, WholeOctets> packer(piece, unit);
  block % 2 == 0 ? packer.keys(tile) : packer.values(tile);
}

template <>
int queue_packing<Half2Shape>(const AttentionPiece& piece, std::int64_t blocks) {
  return for_type(piece.call.type, [&]<class T>(T) {
    return launch(piece.has_whole_octets ? attention_pack_half2<T, true> : attention_pack_half2<T, false>, blocks,
                  kAttentionThreads, piece.call.stream, piece);
  });
}

}  // namespace cmpshim
