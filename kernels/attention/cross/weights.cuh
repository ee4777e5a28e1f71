// Attention in fp16 from many queries to the tokens of a short prompt, in one launch and with no scratch.
//
// A block keeps all of one head's K and V in shared memory, with K centred as in pack.cu but neither scaled. Each warp
// then takes 16 rows at a time, laid out as in layout.cuh. Where half2 does not do, it computes again in fp32.
#pragma once

#include "kernels/attention/layout.cuh"
#include "kernels/attention/mask.cuh"
#include "kernels/attention/score_error.cuh"

namespace cmpshim {

struct CrossParams {
  static constexpr int kMostKeys = 80;
  static constexpr int kWidest = 64;
  static constexpr int kBlocksPerSm = 3;

  AttentionCall call;
  Divisor heads, group;
  Divisor blocks;  ///< of one head
  ScoreError score_error;
  bool in_chunks;  ///< whether the call has whole octets
};

class CrossRows {
 public:
  using Shape = AttentionShape<8, 2>;
  static constexpr int kWarps = kAttentionThreads / 32;
  static constexpr int shared_bytes() { return sizeof(Shared); }

  CMPSHIM_DEVICE CrossRows(const CrossParams& params, int batch, int head, int first_query)
      : params_(params), call_(params.call), batch_(batch), head_(head), kv_head_(params.group.quotient(head)) {
    fetch_queries(first_query);
    stage_keys_and_values();
  }

  /// The rows from `first_query` on have been fetched, and afterwards those from `next_query` on have.
  CMPSHIM_DEVICE void attend(int first_query, int next_query) {
    const float size = stage_queries();
    Scores scores = {};
    score(scores);
    float tops[4];
    to_weights(scores, tops);
    const bool is_centred = sharpen(scores, size, tops);
    if (!is_centred) [[unlikely]] {
      score_in_float(scores);
      to_weights(scores, tops);
    }
    normalise(scores, tops, first_query, is_centred);
    fetch_queries(next_query);
    Chunk output[4];
    weigh(output);
    store(output, first_query);
  }

 private:
  static constexpr int kKeys = CrossParams::kMostKeys / Shape::kLanes;  ///< of a thread
  static constexpr int kDimSteps = CrossParams::kWidest / 2;
  static constexpr int kKeySteps = CrossParams::kMostKeys / 2;
  /// A row's weights sum to this. What their products then lose to underflow is below the output's last bit.
  static constexpr float kWeightSum = 128;
  static constexpr float kTolerance = score_tolerance(DType::f16);
  /// Of a warp's scores. Beyond so many, it computes them all again at once.
  static constexpr int kMostRepairs = 160;
  using Scores = float[4][kKeys];

  struct Shared {
    alignas(16) Word keys[kDimSteps][CrossParams::kMostKeys + 4];
    alignas(16) Word values[kKeySteps][CrossParams::kWidest];
    /// A warp's queries, their top scores and its list of repairs; and then their weights.
    alignas(16) Word rows[kWarps][kDimSteps + 1 + kMostRepairs / Shape::kWarpRows][Shape::kWarpRows];
    Chunk centre[Shape::kLanes];
    float key_sizes[kWarps][1];
  };

  static CMPSHIM_DEVICE Shared& shared() { return shared_memory<Shared>(); }
  static CMPSHIM_DEVICE Chunk& quad_at(Word& word) { return reinterpret_cast<Chunk&>(word); }
  CMPSHIM_DEVICE Word* rows(int step) const { return shared().rows[warp_][step]; }

  /// Where a key lies in a step. A thread's first eight are in two quads, and its last two follow in their order.
  static CMPSHIM_DEVICE int column_of(int key) {
    return key < Shape::kCols ? Shape::column(key / 2 % Shape::kLanes, key / 16 * 2 + key % 2) : key;
  }

  struct Place {
    int row, channel;
  };

  CMPSHIM_DEVICE F16::Bits* start_of(const HeadTensor& tensor, int head) const {
    return static_cast<F16::Bits*>(tensor.data) + tensor.offset(batch_, head, 0);
  }

  /// Eight channels from each `place(n)`, with zeros past `end`.
  template <int Count, class Places>
  CMPSHIM_DEVICE void load(Chunk (&to)[Count], const HeadTensor& tensor, int head, Place end, Places place) const {
    const F16::Bits* const start = start_of(tensor, head);
    if (params_.in_chunks) [[likely]] {
#pragma unroll
      for (int n = 0; n < Count; ++n) {
        const auto [row, channel] = place(n);
        const F16::Bits* const from = stepped(start + channel, row, 2 * static_cast<int>(tensor.row));
        to[n] = row < end.row && channel < end.channel ? load_readonly(reinterpret_cast<const Chunk*>(from)) : Chunk{};
      }
    } else {
#pragma unroll
      for (int n = 0; n < Count; ++n) {
        const auto [row, channel] = place(n);
        to[n] = gather_chunk<F16>(start + row * tensor.row + channel * tensor.col,
                                  row < end.row ? end.channel - channel : 0, tensor.col);
      }
    }
  }

  template <int Count, class Places>
  CMPSHIM_DEVICE void load_keys(Chunk (&to)[Count], Places place) const {
    load(to, call_.k, kv_head_, {call_.keys, call_.dim}, place);
  }

  CMPSHIM_DEVICE void store(const Chunk (&output)[4], int first_query) const {
    const int columns = call_.value_dim - 8 * lane_col_;
    F16::Bits* to = start_of(call_.out, head_) + (first_query + row_) * call_.out.row + 8 * lane_col_;
#pragma unroll
    for (int i = 0; i < 4; ++i, to += call_.out.row) {
      if (first_query + row_ + i >= call_.queries || columns <= 0) continue;
      if (params_.in_chunks) [[likely]] {
        *reinterpret_cast<Chunk*>(to) = output[i];
      } else {
#pragma unroll
        for (int e = 0; e < 8; ++e) {
          if (e < columns) to[e] = static_cast<F16::Bits>(output[i].word[e / 2] >> (e % 2 * 16));
        }
      }
    }
  }

  /// Eight channels of the mean of a few keys. Any finite vector is right.
  CMPSHIM_DEVICE Chunk centre_of(int channel) const {
    constexpr int kTaken = 8;
    constexpr Word kShare = 0x30003000U;  // an eighth
    Chunk keys[kTaken];
    load_keys(keys, [&](int n) { return Place{(2 * n + 1) * call_.keys / (2 * kTaken), channel}; });
    Chunk centre{};
    for_each_cell<kTaken, 4>(
        [&](int n, int w) { centre.word[w] = half2_mul_add(keys[n].word[w], kShare, centre.word[w]); });
#pragma unroll
    for (Word& pair : centre.word) pair = fabsf(add(half2_low(pair), half2_high(pair))) <= kFloatMax ? pair : 0;
    return centre;
  }

  CMPSHIM_DEVICE void stage_keys_and_values() {
    constexpr int kAtOnce = kAttentionThreads / 8;
    constexpr int kValueLoads = ceil_div(kKeySteps, kAtOnce);
    const int line = thread_index() / 8;
    const int channel = thread_index() % 8 * 8;
    Chunk keys[CrossParams::kMostKeys / kAtOnce];
    Chunk values[2 * kValueLoads];
    load_keys(keys, [&](int n) { return Place{line + n * kAtOnce, channel}; });
    load(values, call_.v, kv_head_, {call_.keys, call_.value_dim},
         [&](int n) { return Place{2 * (line + n / 2 * kAtOnce) + n % 2, channel}; });

    const Chunk centre = centre_of(channel);
    if (line == 0) shared().centre[channel / 8] = centre;

    float largest[1] = {};
#pragma unroll
    for (int n = 0; n < CrossParams::kMostKeys / kAtOnce; ++n) {
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        if (line + n * kAtOnce < call_.keys) keys[n].word[w] = half2_add(keys[n].word[w], centre.word[w] ^ 0x80008000U);
      }
      Moments moments;
#pragma unroll
      for (int i = 0; i < 8; ++i) moments.take(element_of<F16>(keys[n], i));
#pragma unroll
      for (int w = 0; w < 4; ++w) shared().keys[channel / 2 + w][column_of(line + n * kAtOnce)] = keys[n].word[w];
      largest[0] = larger_or_nan(largest[0], moments.squared_size(call_.dim, 8));
    }
    for_each_cell<kValueLoads, 2>([&](int n, int quad) {
      Chunk pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i) pairs.word[i] = interleave(values[2 * n], values[2 * n + 1], 4 * quad + i);
      // A thread's eight columns are neighbours in the output.
      if (line + n * kAtOnce < kKeySteps)
        quad_at(shared().values[line + n * kAtOnce][Shape::column(channel / 8, 4 * quad)]) = pairs;
    });
    block_reduce(largest, shared().key_sizes, LargerOrNan());
    key_size_ = root_of(largest[0]);
  }

  /// Two lanes share a row.
  CMPSHIM_DEVICE void fetch_queries(int first_query) {
    load(queries_, call_.q, head_, {call_.queries, call_.dim},
         [&](int n) { return Place{first_query + lane_ / 2, lane_ % 2 * 32 + 8 * n}; });
  }

  /// Returns the size of the row that this lane fetched.
  CMPSHIM_DEVICE float stage_queries() const {
    Moments moments;
    warp_barrier();
    for_each_cell<4, 8>([&](int n, int i) { moments.take(element_of<F16>(queries_[n], i)); });
    for_each_cell<4, 4>([&](int n, int w) { rows(lane_ % 2 * 16 + 4 * n + w)[lane_ / 2] = queries_[n].word[w]; });
    warp_barrier();
    return root_of(moments.squared_size(call_.dim, 2));
  }

  CMPSHIM_DEVICE void score(Scores& scores) const {
#pragma unroll 1
    for (int first = 0; 2 * first < call_.dim; first += Shape::kSteps) {
      Run<Half2Policy, 4, kKeys> run;
      Word* const queries = rows(first) + row_;
      Word* const quads = &shared().keys[first][4 * lane_col_];
      Word* const pairs = &shared().keys[first][Shape::kCols + 2 * lane_col_];
      struct alignas(8) Pair {
        Word word[2];
      };
      Chunk a[2];
      Word b[2][kKeys];
#pragma unroll
      for (int step = -1; step < Shape::kSteps; ++step) {
        if (const int next = step + 1; next < Shape::kSteps) {
          const int line = next * (CrossParams::kMostKeys + 4);
          a[next % 2] = quad_at(queries[next * Shape::kWarpRows]);
          const Chunk both[2] = {quad_at(quads[line]), quad_at(quads[line + 32])};
          const Pair last = reinterpret_cast<const Pair&>(pairs[line]);
#pragma unroll
          for (int j = 0; j < kKeys; ++j) b[next % 2][j] = j < 8 ? both[j / 4 % 2].word[j % 4] : last.word[j % 2];
        }
        if (step >= 0) run.step(a[step % 2].word, b[step % 2]);
      }
      for_each_cell<4, kKeys>([&](int i, int j) { scores[i][j] = add(scores[i][j], run.value(i, j)); });
    }
  }

  /// Scales the scores, hides those past the last key, and turns them into weights against each row's top.
  CMPSHIM_DEVICE void to_weights(Scores& scores, float (&tops)[4]) const {
    float masks[kKeys];
#pragma unroll
    for (int j = 0; j < kKeys; ++j) masks[j] = Shape::key(lane_col_, j) < call_.keys ? 0 : -kInfinity;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float top = -kInfinity;
#pragma unroll
      for (int j = 0; j < kKeys; ++j) {
        scores[i][j] = add(mul(scores[i][j], call_.scale), masks[j]);
        top = fmaxf(top, scores[i][j]);
      }
      tops[i] = Shape::along_row(top, Larger());
#pragma unroll
      for (float& score : scores[i]) score = approx_exp(add(score, -exponent_base(tops[i])));
    }
  }

  /// Computes again the weights that half2 has spoiled. Returns false, on all of the warp, if all of them must be.
  /// `size` is what stage_queries gave.
  CMPSHIM_DEVICE bool sharpen(Scores& weights, float size, const float (&tops)[4]) const {
    // Below these no sum overflows, and the scale does not bring out what underflows.
    size = mul(size, key_size_);
    size = size < 6e4F && fabsf(call_.scale) <= 64 ? size : kInfinity;
    float variances[4];
    float largest = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      variances[i] = params_.score_error.variance(as_float(warp_read(as_word(size), 2 * (row_ + i))), 0, tops[i]);
      largest = larger_or_nan(largest, variances[i]);
    }
    if (warp_ballot(!(largest <= kTolerance * kTolerance)) == 0) return true;
    if (warp_ballot(!(largest < kHopelessVariance)) != 0) return false;

    Word keys[4];
    int count = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      keys[i] = doubtful_keys(weights[i], variances[i]);
      count += count_bits(keys[i]);
    }
    int end = count;  // with those of the lanes before
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const auto before = static_cast<int>(warp_read(end, (lane_ - distance) & 31));
      end += lane_ >= distance ? before : 0;
    }
    if (warp_ballot(end > kMostRepairs) != 0) return false;
    repair(weights, tops, keys, end - count, static_cast<int>(warp_read(end, 31)));
    return true;
  }

  /// With no centre, which would give the scores of an infinite query both signs.
  CMPSHIM_DEVICE void score_in_float(Scores& scores) const {
    Run<SplitPolicy, 4, kKeys> run;
#pragma unroll 1
    for (int channel = 0; channel < call_.dim; channel += 8) {
      Chunk keys[kKeys];
      load_keys(keys, [&](int j) { return Place{Shape::key(lane_col_, j), channel}; });
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const Chunk pairs = quad_at(rows(channel / 2 + e / 2)[row_]);
        Word a[4];
        Word b[kKeys];
#pragma unroll
        for (int i = 0; i < 4; ++i) a[i] = as_word(element_of<F16>(pairs, 2 * i + e % 2));
#pragma unroll
        for (int j = 0; j < kKeys; ++j) b[j] = as_word(element_of<F16>(keys[j], e));
        run.step(a, b);
      }
    }
    for_each_cell<4, kKeys>(
        [&](int i, int j) { scores[i][j] = Shape::key(lane_col_, j) < call_.keys ? run.value(i, j) : 0; });
  }

  /// Leaves the weights in shared memory.
  CMPSHIM_DEVICE void normalise(Scores& weights, const float (&tops)[4], int first_query, bool is_centred) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float sum = weights[i][0];
#pragma unroll
      for (int j = 1; j < kKeys; ++j) sum = add(sum, weights[i][j]);
      sum = Shape::along_row(sum, Plus());
      const float scale = mul(normaliser(sum), kWeightSum);
#pragma unroll
      for (float& weight : weights[i]) weight = mul(weight, scale);
      if (call_.log_sums != nullptr) [[unlikely]] {
        const float taken = is_centred ? product_with_centre(i) : 0;
        if (const int query = first_query + row_ + i; query < call_.queries && lane_col_ == 0)
          *call_.log_sum_of(batch_, head_, query) = add(log_sum(tops[i], sum), taken);
      }
    }
    warp_barrier();
#pragma unroll
    for (int j = 0; j < kKeys; j += 2) {
      Chunk pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i) pairs.word[i] = half2_from(weights[i][j], weights[i][j + 1]);
      quad_at(rows(Shape::key(lane_col_, j) / 2)[row_]) = pairs;
    }
    warp_barrier();
  }

  /// As bits. Where the small weights together would spoil the row, far smaller ones count.
  CMPSHIM_DEVICE Word doubtful_keys(const float (&weights)[kKeys], float variance) const {
    const float error = root_of(variance);
    float least = least_repaired(variance, kTolerance);
    float small = 0;
    float all = 0;
#pragma unroll
    for (const float weight : weights) {
      if (weight <= least) small = add(small, weight);
      all = add(all, weight);
    }
    if (Shape::along_row(excess_doubt(mul(small, error), all, kTolerance), Plus()) > 0)
      least = mul(kTolerance / CrossParams::kMostKeys, approx_reciprocal(error));
    Word keys = 0;
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
      if (weights[j] > least) keys |= 1U << j;
    }
    return variance <= kTolerance * kTolerance ? 0 : keys;
  }

  /// Of this thread's i-th query, and scaled. The threads of a row share the channels.
  CMPSHIM_DEVICE float product_with_centre(int i) const {
    const Chunk query = channels_of(row_ + i, lane_col_);
    const Chunk centre = shared().centre[lane_col_];
    float sum = 0;
#pragma unroll
    for (int e = 0; e < 8; ++e) sum = SplitPolicy::mul_add(element_of<F16>(query, e), element_of<F16>(centre, e), sum);
    return mul(Shape::along_row(sum, Plus()), call_.scale);
  }

  /// Eight channels of one of the warp's queries.
  CMPSHIM_DEVICE Chunk channels_of(int row, int octet) const {
    Chunk query;
#pragma unroll
    for (int w = 0; w < 4; ++w) query.word[w] = rows(4 * octet + w)[row];
    return query;
  }

  /// From the caller's K.
  CMPSHIM_DEVICE float exact_score(int row, int key) const {
    constexpr int kOctets = CrossParams::kWidest / 8;
    Chunk of_key[kOctets];
    load_keys(of_key, [&](int n) { return Place{key, 8 * n}; });
    float sums[2] = {};
#pragma unroll
    for (int n = 0; n < kOctets; ++n) {
      const Chunk query = channels_of(row, n);
      const Chunk centre = shared().centre[n];
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const float centred = add(element_of<F16>(of_key[n], e), -element_of<F16>(centre, e));
        sums[e % 2] = SplitPolicy::mul_add(element_of<F16>(query, e), centred, sums[e % 2]);
      }
    }
    return mul(add(sums[0], sums[1]), call_.scale);
  }

  /// The warp lists its `all` doubtful weights, this thread's from `first` on, and each lane computes every 32nd.
  CMPSHIM_DEVICE void repair(Scores& weights, const float (&tops)[4], const Word (&keys)[4], int first, int all) const {
    Word* const top_of_row = rows(kDimSteps);
    Word* const list = top_of_row + Shape::kWarpRows;
    if (lane_col_ == 0) quad_at(top_of_row[row_]) = chunk_of(tops);
    Word* own = list + first;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll 1
      for (Word left = keys[i]; left != 0; left &= left - 1)
        *own++ = Shape::key(lane_col_, lowest_bit(left)) * Shape::kWarpRows + row_ + i;
    }
    warp_barrier();
#pragma unroll 1
    for (int place = lane_; place < all; place += 32) {
      const auto row = static_cast<int>(list[place] % Shape::kWarpRows);
      const float score = exact_score(row, static_cast<int>(list[place] / Shape::kWarpRows));
      list[place] = as_word(approx_exp(add(score, -as_float(top_of_row[row]))));
    }
    warp_barrier();
    own = list + first;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int j = 0; j < kKeys; ++j) {
        if ((keys[i] >> j & 1) != 0) weights[i][j] = as_float(*own++);
      }
    }
  }

  CMPSHIM_DEVICE void read_step(int step, Chunk& weights, Word (&values)[8]) const {
    weights = quad_at(rows(step)[row_]);
    Word* const line = &shared().values[step][4 * lane_col_];
    const Chunk both[2] = {quad_at(line[0]), quad_at(line[32])};
#pragma unroll
    for (int j = 0; j < 8; ++j) values[j] = both[j / 4].word[j % 4];
  }

  /// A run is 8 steps: a weight that dominates its row rounds away the small ones that follow it.
  CMPSHIM_DEVICE void weigh(Chunk (&output)[4]) const {
    Run<Half2Policy, 4, 8> sums;
    Chunk a[2];
    Word b[2][8];
#pragma unroll 1
    for (int first = 0; 2 * first < call_.keys; first += 8) {
      Run<Half2Policy, 4, 8> run;
      read_step(first, a[0], b[0]);
#pragma unroll
      for (int step = 0; step < 8; ++step) {
        if (step < 7) read_step(first + step + 1, a[1 - step % 2], b[1 - step % 2]);
        run.step(a[step % 2].word, b[step % 2]);
      }
      for_each_cell<4, 8>([&](int i, int j) { sums.sums[i][j] = half2_join(run.sums[i][j], sums.sums[i][j]); });
    }
    constexpr Word kUnscale = 0x20002000U;  // 1 / kWeightSum
    Word not_finite = 0;
    for_each_cell<4, 4>([&](int i, int w) {
      output[i].word[w] = half2_mul(half2_totals(sums.sums[i][2 * w], sums.sums[i][2 * w + 1]), kUnscale);
      not_finite = half2_mul_add(output[i].word[w], 0, not_finite);
    });
    if (half2_total(not_finite) != 0) [[unlikely]]
      weigh_in_float(output);
  }

  CMPSHIM_DEVICE void weigh_in_float(Chunk (&output)[4]) const {
    Run<SplitPolicy, 4, 8> again;
#pragma unroll 1
    for (int key = 0; key < call_.keys; ++key) {
      Chunk a;
      Word b[8];
      read_step(key / 2, a, b);
      const auto widen = [&](Word& pair) { pair = as_word(half2_low(pair >> (key % 2 * 16))); };
      for_each_cell<1, 4>([&](int, int i) { widen(a.word[i]); });
      for_each_cell<1, 8>([&](int, int j) { widen(b[j]); });
      again.step(a.word, b);
    }
    // The rounded weights may sum to a little more than they should, which must not make a mean infinite.
    const auto mean = [&](int i, int j) {
      const float value = mul(again.value(i, j), 1 / kWeightSum);
      return fabsf(value) <= kFloatMax ? clamped(value, -65504.0F, 65504.0F) : value;
    };
    for_each_cell<4, 4>([&](int i, int w) { output[i].word[w] = half2_from(mean(i, 2 * w), mean(i, 2 * w + 1)); });
  }

  const CrossParams& params_;
  const AttentionCall& call_;
  int batch_, head_, kv_head_;
  float key_size_ = 0;
  Chunk queries_[4] = {};
  int lane_ = thread_index() % 32;
  int warp_ = pinned(thread_index() / 32);
  int row_ = pinned(Shape::lane_row(thread_index()));
  int lane_col_ = pinned(Shape::lane_col(thread_index()));
};

}  // namespace cmpshim
