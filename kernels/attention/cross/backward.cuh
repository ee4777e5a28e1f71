// The gradients of one tile of queries over a short prompt: its rows of dQ, and its parts of dK and dV.
//
// The tile holds whole rows, so it takes their softmax again, and their delta as the weighted mean of dOUT V^T. Centres
// on K and V then need no correction. A part is the transposed Q or dOUT times dS or P, in the form of the scores.
// Where the given log-sum-exp shows that rows have more keys than the call, fp32 goes by that and by OUT.
#pragma once

#include "kernels/attention/cross/weights.cuh"
#include "shim/ops/attention_backward.hpp"

namespace cmpshim::cross {

/// A tile's part of dK or of dV. A thread has four neighbouring channels of its keys, and a chunk holds two keys. In
/// fp32 the second of them is in `more`.
struct Part {
  Chunk pairs[kOwnKeys / 2][kAttentionThreads];
  Chunk more[kOwnKeys / 2][kAttentionThreads];
  alignas(128) float unscale;  ///< 0 if it is in fp32

  static CMPSHIM_DEVICE int first_channel(int thread) { return Shape::row(thread) / 4 % 8 * 8 + thread / 64 * 4; }
};

inline constexpr int kOfKeys = 0;
inline constexpr int kOfValues = 1;

struct BackwardParams {
  AttentionBackwardCall call;
  Plan plan;
  int first_unit;
  Part* parts;  ///< for each tile, those of dK and dV
};

/// P, and then dS, follow V, with a line for each key. dOUT follows Q, and then each comes again with a line for each
/// channel.
struct BackwardShared {
  union {
    struct {
      Line keys[kMostKeys];
      Line values[kMostKeys];
    } half;
    float cells[kMostKeys][Shape::kRows + 4];  ///< in fp32, P and then dS
  };
  Line rows[Shape::kRows];
  Chunk largest[kWarps];
  Chunk largest_slopes;  ///< a word for each warp
};

static_assert(2 * sizeof(BackwardShared) <= 64 << 10);

CMPSHIM_DEVICE BackwardShared& backward_shared() { return shared_memory<BackwardShared>(); }

/// Of the kept row.
CMPSHIM_DEVICE float given_log_sum(const AttentionBackwardCall& call, const Tile& tile) {
  const int query = tile.first_query + kept_row();
  return query < call.queries ? call.log_sum_at(tile.batch, tile.head, query) : -kInfinity;
}

/// Whether a row of the warp has weight on keys that are not the call's.
CMPSHIM_DEVICE bool misses_keys(const AttentionBackwardCall& call, float given, float own) {
  return warp_ballot(outweighs(given, own, call.most_missing(true))) != 0;
}

/// The weighted means of dOUT V^T. `scales` are the weights' normalisers.
CMPSHIM_DEVICE void own_deltas(const Cells& slopes, const Cells& weights, const float (&scales)[4],
                               float (&deltas)[4]) {
  float sums[4] = {};
  for_each_cell<4, kOwnKeys>(
      [&](int i, int j) { sums[i] = SplitPolicy::mul_add(weights[i][j], slopes[i][j], sums[i]); });
  from_keepers(to_keepers(sums, Plus()), sums);
#pragma unroll
  for (int i = 0; i < 4; ++i) deltas[i] = mul(sums[i], scales[i]);
}

/// Turns dOUT V^T into dS, but for the normalisers.
CMPSHIM_DEVICE void to_score_gradients(Cells& slopes, const Cells& weights, const float (&deltas)[4]) {
  for_each_cell<4, kOwnKeys>([&](int i, int j) { slopes[i][j] = mul(add(slopes[i][j], -deltas[i]), weights[i][j]); });
}

/// Powers of two keep every product below 2^9, so that no sum overflows, and the largest above 4, so that what
/// underflows is far below their rounding. K and V are not scaled, and so must be of a moderate size.
class Half2Gradients {
 public:
  CMPSHIM_DEVICE Half2Gradients(const BackwardParams& params, const Tile& tile)
      : params_(params), call_(params.call), tile_(tile), own_rows_(shared_.rows + tile.warp * Shape::kWarpRows) {}

  /// Returns false, on every thread, if the tile must be computed in fp32.
  CMPSHIM_DEVICE bool compute() {
    Softmax softmax(tile_, shared_.half.keys, own_rows_);
    const float centred_log_sum = stage(softmax);
    barrier();
    softmax.score<false>();
    Rows rows;
    tile_.load_rows(rows, call_.d_out, call_.value_dim);
    if (!choose_scales()) return false;
    softmax.soften(kStrictness);
    if (warp_ballot(!(fabsf(add(centred_log_sum, -softmax.centred_log_sum_exp())) <= call_.most_missing(true))) != 0)
        [[unlikely]]
      reach_ = misses_keys(call_, given_log_sum(call_, tile_), softmax.log_sum_exp()) ? kInfinity : 0;

    warp_barrier();
    scale(rows, gradient_exponent_);
    tile_.stage_rows(rows, own_rows_);
    warp_barrier();
    Dots dots;
    add_dots<1>(dots, own_rows_ + tile_.row, shared_.half.values + tile_.col, 0, (call_.value_dim + 7) >> 3);
    Cells slopes;
    float scales[4];
    for_each_cell<4, kOwnKeys>([&](int i, int j) { slopes[i][j] = dots.value(i, j); });
    softmax.normalisers(1, scales);
    float deltas[4];
    own_deltas(slopes, softmax.weights, scales, deltas);
    to_score_gradients(slopes, softmax.weights, deltas);
    tile_.read_rows(rows, own_rows_, tile_.col);
    float of_slopes[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) of_slopes[i] = mul(scales[i], call_.scale);
    const int slope_exponent = fit_slopes(slopes, of_slopes);

    Quad quads[kOwnKeys];
    narrow_by(softmax.weights, scales, kWeightExponent, quads);
    stage_turned(quads, rows, gradient_turn_);
    narrow_by(slopes, of_slopes, slope_exponent, quads);
    barrier();
    tile_.load_rows(rows, call_.q, call_.dim);
    save_part(kOfValues, power_of_two(-kWeightExponent - gradient_exponent_ - gradient_turn_));

    barrier();
    stage_turned(quads, rows, query_turn_);
    barrier();
    save_part(kOfKeys, power_of_two(-slope_exponent - gradient_exponent_ - query_turn_));
    store_query_gradients(-slope_exponent - gradient_exponent_);
    return !barrier_any(reach_ >= 0x1p15F);
  }

 private:
  /// Of the largest value of one operand and the largest of the other, their exponents add up to this.
  static constexpr int kProductExponent = 7;
  static constexpr int kWeightExponent = 5;
  static constexpr int kReach = 6;  ///< of the exponents of K and V, either way
  /// More weights than in the forward pass, since those beside the largest can make up dS.
  static constexpr float kStrictness = 0.25F;

  template <int Count>
  static CMPSHIM_DEVICE Word largest_of(const Chunk* chunks) {
    Word largest = 0;
#pragma unroll
    for (int n = 0; n < Count; ++n) largest = half2_largest(chunks[n].word, largest);
    return largest;
  }

  static CMPSHIM_DEVICE void scale(Rows& rows, int exponent) {
    const Word factor = half2_power_of_two(exponent);
    for_each_cell<4, 4>([&](int i, int w) { rows[i].word[w] = half2_mul(rows[i].word[w], factor); });
  }

  /// Of the kept row, as exactly as half2 has it.
  CMPSHIM_DEVICE float score_of(const Chunk& key, const Rows& queries) const {
    Word sums[4] = {};
    for_each_cell<4, 4>([&](int i, int w) { sums[i] = half2_mul_add(queries[i].word[w], key.word[w], sums[i]); });
    return mul(half2_total(to_keepers(sums)), call_.scale);
  }

  /// All but dOUT, which has no place yet. Each warp notes the largest of K and V, of Q and dOUT, and the negated size
  /// of its faintest row of dOUT that is not zero. Returns the given log-sum-exp, roughly without the centre's part.
  CMPSHIM_DEVICE float stage(Softmax& softmax) const {
    KeyPart keys;
    KeyPart values;
    Rows queries;
    Rows gradient;
    tile_.load_samples(keys, call_.k, call_.dim);
    tile_.load_part(keys, call_.k, call_.dim);
    tile_.load_samples(values, call_.v, call_.value_dim);
    tile_.load_part(values, call_.v, call_.value_dim);
    tile_.load_rows(queries, call_.q, call_.dim);
    tile_.load_rows(gradient, call_.d_out, call_.value_dim);
    const float log_sum = given_log_sum(call_, tile_);
    warp_barrier();
    const Chunk centre = softmax.stage_keys(keys);
    tile_.centre(values);
    tile_.stage_part(values, shared_.half.values);
    softmax.stage_queries(queries);

    Word of_rows[2];
    Word faintest[2];
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const Chunk* const first = gradient + 2 * pair;
      of_rows[pair] = along_row(half2_tops(largest_of<1>(first), largest_of<1>(first + 1)), half2_max);
      const auto negated = [](Word size) { return (size & 0xffffU) == 0 ? 0xfc00U : size | 0x8000U; };
      faintest[pair] = low_halves(negated(of_rows[pair]), negated(of_rows[pair] >> 16));
    }
    const auto of_warp = [](Word pair) { return across_rows(along_row(pair, half2_max), half2_max); };
    const Chunk sizes{
        {of_warp(half2_tops(largest_of<KeyPart::kCount>(keys.keys), largest_of<KeyPart::kCount>(values.keys))),
         of_warp(half2_tops(largest_of<4>(queries), half2_max(of_rows[0], of_rows[1]))),
         across_rows(half2_max(faintest[0], faintest[1]), half2_max)}};
    if (thread_index() % 32 == 0) shared_.largest[tile_.warp] = sizes;
    return add(log_sum, -score_of(centre, queries));
  }

  CMPSHIM_DEVICE bool choose_scales() {
    Chunk sizes = shared_.largest[0];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) {
      const Chunk other = shared_.largest[warp];
#pragma unroll
      for (int w = 0; w < 3; ++w) sizes.word[w] = half2_max(other.word[w], sizes.word[w]);
    }
    const auto exponent = [&](int index) { return exponent_of(element_of<F16>(sizes, index)); };
    const int of_keys = exponent(0);
    const int of_values = exponent(1);
    const int of_queries = exponent(2);
    const int of_gradient = exponent(3);
    partner_exponent_ = of_keys > of_queries ? of_keys : of_queries;
    query_turn_ = smaller(partner_exponent_ - of_queries, 15);
    gradient_exponent_ = clamped(kProductExponent - of_values - of_gradient, -14, 15);
    gradient_turn_ = clamped(kProductExponent - kWeightExponent - of_gradient - gradient_exponent_, -14, 15);

    // A row of dOUT must keep its digits, and so must its products with V.
    const int faintest = smaller(exponent(4), exponent(5)) + gradient_exponent_ + smaller(of_values, 0);
    const bool fits = of_values >= -kReach && of_values <= kReach && of_keys >= -kReach &&
                      partner_exponent_ <= kReach &&
                      smaller(of_keys, of_queries + query_turn_) >= partner_exponent_ - 5 && of_gradient < 16 &&
                      faintest >= -8 && fabsf(call_.scale) <= 64;
    return warp_ballot(!fits) == 0;
  }

  /// The exponent by which to scale dS. After it no thread needs V or dOUT.
  CMPSHIM_DEVICE int fit_slopes(const Cells& slopes, const float (&scales)[4]) const {
    float largest = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float of_row = 0;
#pragma unroll
      for (const float slope : slopes[i]) of_row = fmaxf(of_row, fabsf(slope));
      largest = fmaxf(largest, mul(of_row, fabsf(scales[i])));
    }
#pragma unroll
    for (int lanes = 16; lanes > 0; lanes /= 2) largest = fmaxf(largest, warp_exchange(largest, lanes));
    if (thread_index() % 32 == 0) shared_.largest_slopes.word[tile_.warp] = as_word(largest);
    barrier();
    const Chunk all = shared_.largest_slopes;
#pragma unroll
    for (const Word word : all.word) largest = fmaxf(largest, as_float(word));
    return smaller(kProductExponent - partner_exponent_ - exponent_of(largest), 64);
  }

  static CMPSHIM_DEVICE void narrow_by(const Cells& cells, const float (&scales)[4], int exponent,
                                       Quad (&quads)[kOwnKeys]) {
    float scaled[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) scaled[i] = mul(scales[i], power_of_two(exponent));
    narrow(cells, scaled, quads);
  }

  /// In any line that runs along the tile's rows, those of this thread.
  CMPSHIM_DEVICE Quad& own_quad(Line& line) const {
    return reinterpret_cast<Quad*>(line.octets)[tile_.warp * (Shape::kWarpRows / 4) + (tile_.row >> 2)];
  }

  /// Channel 8 * octet + e goes to line 8 * e + octet, which spreads the stores over the banks. Its words
  /// are exchanged.
  CMPSHIM_DEVICE void stage_turned(const Quad (&quads)[kOwnKeys], Rows& rows, int exponent) const {
#pragma unroll
    for (int j = 0; j < kOwnKeys; ++j) own_quad(shared_.half.values[tile_.own_key(j)]) = quads[j];
    scale(rows, exponent);
#pragma unroll
    for (int e = 0; e < 8; ++e)
      own_quad(shared_.rows[8 * e + tile_.col]) = {{interleave(rows[2], rows[3], e), interleave(rows[0], rows[1], e)}};
  }

  /// The error of half2 must not decide whether a sum of `count` such results overflows.
  CMPSHIM_DEVICE void note_reach(Word largest, float unscale, int count) {
    reach_ = fmaxf(reach_, mul(half2_low(half2_tops(largest, largest)), mul(unscale, static_cast<float>(count))));
  }

  CMPSHIM_DEVICE void save_part(int which, float unscale) {
    const int thread = opaque(thread_index());
    // The line that `stage_turned` gives to the thread's first channel
    const Line* const channels = shared_.rows + (tile_.warp >> 1) * 32 + (tile_.warp & 1) * 4 + (tile_.row >> 2);
    Dots dots;
    add_dots<8>(dots, channels, shared_.half.values + tile_.col, 0, Shape::kRows / 8);
    Chunk pairs[kOwnKeys / 2];
    for_each_cell<kOwnKeys / 2, 4>([&](int n, int w) {
      const int j = 2 * n + w / 2;
      pairs[n].word[w] = half2_totals(dots.sums[w % 2 * 2][j], dots.sums[w % 2 * 2 + 1][j]);
    });
    Part& part = params_.parts[2 * std::int64_t{block_index()} + which];
#pragma unroll
    for (int n = 0; n < kOwnKeys / 2; ++n) part.pairs[n][thread] = pairs[n];
    if (thread == 0) part.unscale = unscale;
    note_reach(largest_of<kOwnKeys / 2>(pairs), unscale, params_.plan.unit_tiles());
  }

  CMPSHIM_DEVICE void store_query_gradients(int exponent) {
    Rows rows;
    weigh<sizeof(Line) / sizeof(Quad)>(tile_, &own_quad(shared_.half.values[0]), shared_.half.keys, rows);
    note_reach(largest_of<4>(rows), power_of_two(exponent), 1);
    if (exponent > 30) reach_ = kInfinity;
    // In two steps. Whatever the first one rounds, the last takes to zero.
    const int last = clamped(exponent, -24, 15);
    const auto factor = [](int power) { return half2_from(power_of_two(power), power_of_two(power)); };
    for_each_cell<4, 4>([&](int i, int w) {
      rows[i].word[w] = half2_mul(half2_mul(rows[i].word[w], factor(exponent - last)), factor(last));
    });
    tile_.store_rows(rows, call_.d_q, call_.dim);
  }

  const BackwardParams& params_;
  const AttentionBackwardCall& call_;
  const Tile& tile_;
  BackwardShared& shared_ = backward_shared();
  Line* own_rows_;
  int gradient_exponent_ = 0;  ///< by which dOUT is scaled
  int gradient_turn_ = 0;      ///< and then again, when it is transposed
  int query_turn_ = 0;
  int partner_exponent_ = 0;  ///< of the largest value that dS is multiplied by
  float reach_ = 0;           ///< of this thread's results; infinite if they are of no use
};

/// From the caller's tensors.
class FloatGradients {
 public:
  CMPSHIM_DEVICE FloatGradients(const BackwardParams& params, const Tile& tile)
      : params_(params), call_(params.call), tile_(tile) {}

  CMPSHIM_DEVICE void compute() const {
    Line* const own_rows = shared_.rows + tile_.warp * Shape::kWarpRows;
    Softmax softmax(tile_, shared_.half.keys, own_rows);
    Rows rows;
    tile_.load_rows(rows, call_.q, call_.dim);
    barrier();
    softmax.stage_queries(rows);
    warp_barrier();
    softmax.score_and_soften_in_float();
    const float given = given_log_sum(call_, tile_);
    const float own = softmax.log_sum_exp();
    const bool is_part = misses_keys(call_, given, own);
    float scales[4];
    softmax.normalisers(is_part ? approx_exp(fminf(add(own, -given), 0)) : 1, scales);
    restage(call_.d_out, call_.value_dim, softmax.weights, scales);
    save_part(kOfValues, 1);

    Cells slopes;
    dots_in_float(tile_, own_rows, call_.v, call_.value_dim, slopes);
    float deltas[4];
    if (is_part) {
      given_deltas(own_rows, deltas);
    } else {
      own_deltas(slopes, softmax.weights, scales, deltas);
    }
    to_score_gradients(slopes, softmax.weights, deltas);
    restage(call_.q, call_.dim, slopes, scales);
    save_part(kOfKeys, call_.scale);
    store_query_gradients();
  }

 private:
  CMPSHIM_DEVICE int first_row() const { return tile_.warp * Shape::kWarpRows + tile_.row; }

  CMPSHIM_DEVICE void given_deltas(const Line* own_rows, float (&deltas)[4]) const {
    Rows gradient;
    Rows outputs;
    tile_.read_rows(gradient, own_rows, tile_.col);
    tile_.load_rows(outputs, call_.out, call_.value_dim);
    float sums[4] = {};
    for_each_cell<4, 8>([&](int i, int e) {
      sums[i] = SplitPolicy::mul_add(element_of<F16>(gradient[i], e), element_of<F16>(outputs[i], e), sums[i]);
    });
    from_keepers(to_keepers(sums, Plus()), deltas);
  }

  CMPSHIM_DEVICE void restage(const HeadTensor& tensor, int channels, const Cells& cells,
                              const float (&scales)[4]) const {
    Rows rows;
    tile_.load_rows(rows, tensor, channels);
    barrier();
    tile_.stage_rows(rows, shared_.rows + tile_.warp * Shape::kWarpRows);
    for_each_cell<4, kOwnKeys>(
        [&](int i, int j) { shared_.cells[tile_.own_key(j)][first_row() + i] = mul(cells[i][j], scales[i]); });
    barrier();
  }

  CMPSHIM_DEVICE void save_part(int which, float scale) const {
    const int thread = opaque(thread_index());
    Part& part = params_.parts[2 * std::int64_t{block_index()} + which];
#pragma unroll 1
    for (int j = 0; j < kOwnKeys; ++j) {
      float sums[4] = {};
#pragma unroll 4
      for (int row = 0; row < Shape::kRows; ++row) {
        const Quad quad = reinterpret_cast<const Quad*>(shared_.rows[row].octets)[Part::first_channel(thread) / 4];
        const Chunk channels{{quad.pairs[1], quad.pairs[0]}};
        const float cell = shared_.cells[tile_.own_key(j)][row];
#pragma unroll
        for (int e = 0; e < 4; ++e) sums[e] = SplitPolicy::mul_add(cell, element_of<F16>(channels, e), sums[e]);
      }
#pragma unroll
      for (float& sum : sums) sum = mul(sum, scale);
      (j % 2 == 0 ? part.pairs : part.more)[j / 2][thread] = chunk_of(sums);
    }
    if (thread == 0) part.unscale = 0;
  }

  CMPSHIM_DEVICE void store_query_gradients() const {
    float sums[4][8] = {};
#pragma unroll 1
    for (int key = 0; key < call_.keys; ++key) {
      Chunk channels[1];
      tile_.load_keys(channels, call_.k, call_.dim, [&](int) { return Tile::Place{key, 8 * tile_.col}; });
      for_each_cell<4, 8>([&](int i, int e) {
        sums[i][e] =
            SplitPolicy::mul_add(shared_.cells[key][first_row() + i], element_of<F16>(channels[0], e), sums[i][e]);
      });
    }
    Rows rows;
    for_each_cell<4, 4>([&](int i, int w) {
      rows[i].word[w] = half2_from(mul(sums[i][2 * w], call_.scale), mul(sums[i][2 * w + 1], call_.scale));
    });
    tile_.store_rows(rows, call_.d_q, call_.dim);
  }

  const BackwardParams& params_;
  const AttentionBackwardCall& call_;
  const Tile& tile_;
  BackwardShared& shared_ = backward_shared();
};

}  // namespace cmpshim::cross
