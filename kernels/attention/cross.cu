// Attention in fp16 from many queries to the tokens of a short prompt, in one launch and with no scratch.
//
// A block keeps all of one head's K and V in shared memory, with K centred as in pack.cu but neither scaled. Each warp
// then takes 16 rows at a time, laid out as in layout.cuh. Where half2 does not do, it computes again in fp32.
#include "kernels/attention/layout.cuh"
#include "kernels/attention/mask.cuh"
#include "kernels/attention/score_error.cuh"
#include "kernels/core/streaming.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

struct CrossParams {
  static constexpr int kMostKeys = 80;
  static constexpr int kWidest = 64;
  static constexpr int kBlocksPerSm = 3;

  AttentionCall call;
  Divisor heads, group;
  Divisor blocks;  ///< of one head
  ScoreError score_error;
};

class CrossRows {
 public:
  using Shape = AttentionShape<8, 2>;
  static constexpr int kWarps = kAttentionThreads / 32;

  CMPSHIM_DEVICE CrossRows(const CrossParams& params, int batch, int head)
      : params_(params), call_(params.call), batch_(batch), head_(head), kv_head_(params.group.quotient(head)) {
    stage_keys_and_values();
  }

  CMPSHIM_DEVICE void attend(int first_query) {
    const float size = stage_queries(first_query);
    Scores scores = {};
    score(scores);
    scale_and_hide(scores);
    float tops[4];
    sharpen(scores, size, tops);
    soften(scores, tops, first_query);
    float output[4][8];
    weigh(output);
    for_each_cell<4, 2>([&](int i, int quad) {
      const int query = first_query + row_ + i;
      const int column = Shape::column(lane_col_, 4 * quad);
      if (query >= call_.queries) return;
      store_some<F16>(call_.out.data, call_.out.offset(batch_, head_, query) + column, call_.value_dim - column,
                      reinterpret_cast<const float(&)[4]>(output[i][4 * quad]));
    });
  }

 private:
  static constexpr int kKeys = CrossParams::kMostKeys / Shape::kLanes;  ///< of a thread
  static constexpr int kDimSteps = CrossParams::kWidest / 2;
  static constexpr int kKeySteps = CrossParams::kMostKeys / 2;
  /// A row's weights sum to this. What their products then lose to underflow is below the output's last bit.
  static constexpr float kWeightSum = 128;
  static constexpr float kTolerance = score_tolerance(DType::f16);
  using Scores = float[4][kKeys];

  struct Shared {
    alignas(16) Word keys[kDimSteps][CrossParams::kMostKeys + 4];
    alignas(16) Word values[kKeySteps][CrossParams::kWidest];
    alignas(16) Word rows[kWarps][kKeySteps][Shape::kWarpRows];  ///< a warp's queries, and then their weights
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

  CMPSHIM_DEVICE Chunk load(const HeadTensor& tensor, int head, int row, int rows, int channel, int channels) const {
    Octet<F16> octet;
    octet.load(tensor.data, tensor.offset(batch_, head, row) + channel * tensor.col,
               row < rows ? channels - channel : 0, tensor.col);
    return octet.chunks[0];
  }

  /// Eight channels of the mean of a few keys. Any finite vector is right.
  CMPSHIM_DEVICE Chunk centre_of(int channel) const {
    constexpr int kTaken = 8;
    constexpr Word kShare = 0x30003000U;  // an eighth
    Chunk keys[kTaken];
#pragma unroll
    for (int n = 0; n < kTaken; ++n)
      keys[n] = load(call_.k, kv_head_, (2 * n + 1) * call_.keys / (2 * kTaken), call_.keys, channel, call_.dim);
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
    Chunk values[kValueLoads][2];
#pragma unroll
    for (int n = 0; n < CrossParams::kMostKeys / kAtOnce; ++n)
      keys[n] = load(call_.k, kv_head_, line + n * kAtOnce, call_.keys, channel, call_.dim);
    for_each_cell<kValueLoads, 2>([&](int n, int half) {
      values[n][half] = load(call_.v, kv_head_, 2 * (line + n * kAtOnce) + half, call_.keys, channel, call_.value_dim);
    });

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
      for (int i = 0; i < 4; ++i) pairs.word[i] = interleave(values[n][0], values[n][1], 4 * quad + i);
      if (line + n * kAtOnce < kKeySteps) quad_at(shared().values[line + n * kAtOnce][channel + 4 * quad]) = pairs;
    });
    block_reduce(largest, shared().key_sizes, LargerOrNan());
    key_size_ = root_of(largest[0]);
  }

  /// Two lanes share a row, and get its size.
  CMPSHIM_DEVICE float stage_queries(int first_query) const {
    const int row = lane_ / 2;
    const int channel = lane_ % 2 * 32;
    Chunk queries[4];
#pragma unroll
    for (int n = 0; n < 4; ++n)
      queries[n] = load(call_.q, head_, first_query + row, call_.queries, channel + 8 * n, call_.dim);
    Moments moments;
    warp_barrier();
    for_each_cell<4, 8>([&](int n, int i) { moments.take(element_of<F16>(queries[n], i)); });
    for_each_cell<4, 4>([&](int n, int w) { rows(channel / 2 + 4 * n + w)[row] = queries[n].word[w]; });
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

  CMPSHIM_DEVICE float top_of(const float (&row)[kKeys]) const {
    float top = row[0];
#pragma unroll
    for (int j = 1; j < kKeys; ++j) top = fmaxf(top, row[j]);
    return Shape::along_row(top, Larger());
  }

  CMPSHIM_DEVICE void scale_and_hide(Scores& scores) const {
    for_each_cell<4, kKeys>([&](int i, int j) {
      scores[i][j] = Shape::key(lane_col_, j) < call_.keys ? mul(scores[i][j], call_.scale) : -kInfinity;
    });
  }

  /// Computes again the scores that half2 has spoiled, and finds each row's top. `size` is what stage_queries gave.
  CMPSHIM_DEVICE void sharpen(Scores& scores, float size, float (&tops)[4]) const {
    constexpr int kMostRounds = 56;  // of repair, beyond which all scores at once cost less
    // Below these no sum overflows, and the scale does not bring out what underflows.
    size = mul(size, key_size_);
    size = size < 6e4F && fabsf(call_.scale) <= 64 ? size : kInfinity;
    float variances[4];
    bool sharp = false;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      tops[i] = top_of(scores[i]);
      variances[i] = params_.score_error.variance(as_float(warp_read(as_word(size), 2 * (row_ + i))), 0, tops[i]);
      sharp |= !(variances[i] <= kTolerance * kTolerance);
    }
    if (warp_ballot(sharp) == 0) return;

    Word keys[4];
    int count = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      keys[i] = doubtful_keys(scores[i], tops[i], variances[i]);
      count += count_bits(keys[i]);
    }
    if (warp_ballot(Shape::along_row(static_cast<float>(count), Plus()) > kMostRounds) != 0) {
      score_in_float(scores);
      scale_and_hide(scores);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) repair(scores[i], i, keys[i]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) tops[i] = top_of(scores[i]);
  }

  CMPSHIM_DEVICE void score_in_float(Scores& scores) const {
    Run<SplitPolicy, 4, kKeys> run;
#pragma unroll 1
    for (int channel = 0; channel < call_.dim; channel += 8) {
      Chunk keys[kKeys];
#pragma unroll
      for (int j = 0; j < kKeys; ++j)
        keys[j] =
            load(call_.k, kv_head_, smaller(Shape::key(lane_col_, j), call_.keys - 1), call_.keys, channel, call_.dim);
      const Chunk centre = shared().centre[channel / 8];
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const Chunk pairs = quad_at(rows(channel / 2 + e / 2)[row_]);
        Word a[4];
        Word b[kKeys];
#pragma unroll
        for (int i = 0; i < 4; ++i) a[i] = as_word(element_of<F16>(pairs, 2 * i + e % 2));
#pragma unroll
        for (int j = 0; j < kKeys; ++j) b[j] = as_word(add(element_of<F16>(keys[j], e), -element_of<F16>(centre, e)));
        run.step(a, b);
      }
    }
    for_each_cell<4, kKeys>([&](int i, int j) { scores[i][j] = run.value(i, j); });
  }

  /// Leaves the weights in shared memory.
  CMPSHIM_DEVICE void soften(Scores& scores, const float (&tops)[4], int first_query) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float top = tops[i];
      float sum = 0;
#pragma unroll
      for (float& score : scores[i]) {
        score = approx_exp(add(score, -exponent_base(top)));
        sum = add(sum, score);
      }
      sum = Shape::along_row(sum, Plus());
      const float scale = mul(normaliser(sum), kWeightSum);
#pragma unroll
      for (float& score : scores[i]) score = mul(score, scale);
      if (call_.log_sums != nullptr) [[unlikely]] {
        const float taken =
            product(own_channels(i), [&](int e) { return element_of<F16>(shared().centre[lane_col_], e); });
        if (const int query = first_query + row_ + i; query < call_.queries && lane_col_ == 0)
          *call_.log_sum_of(batch_, head_, query) = add(log_sum(top, sum), taken);
      }
    }
    warp_barrier();
#pragma unroll
    for (int j = 0; j < kKeys; j += 2) {
      Chunk pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i) pairs.word[i] = half2_from(scores[i][j], scores[i][j + 1]);
      quad_at(rows(Shape::key(lane_col_, j) / 2)[row_]) = pairs;
    }
    warp_barrier();
  }

  /// As bits. Where the small weights together would spoil the row, far smaller ones count.
  CMPSHIM_DEVICE Word doubtful_keys(const float (&row)[kKeys], float top, float variance) const {
    const float error = root_of(variance);
    float least = least_repaired(variance, kTolerance);
    float weights[kKeys];
    float excess = 0;
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
      weights[j] = approx_exp(add(row[j], -top));
      excess = add(excess, excess_doubt(weights[j] > least ? 0 : mul(weights[j], error), weights[j], kTolerance));
    }
    if (Shape::along_row(excess, Plus()) > 0)
      least = mul(kTolerance / CrossParams::kMostKeys, approx_reciprocal(error));
    Word keys = 0;
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
      const bool doubtful = !(variance < kHopelessVariance) || weights[j] > least;
      keys |= doubtful && Shape::key(lane_col_, j) < call_.keys ? 1U << j : 0;
    }
    return variance <= kTolerance * kTolerance ? 0 : keys;
  }

  /// This thread's eight of its i-th query.
  CMPSHIM_DEVICE Chunk own_channels(int i) const {
    Chunk query;
#pragma unroll
    for (int w = 0; w < 4; ++w) query.word[w] = rows(4 * lane_col_ + w)[row_ + i];
    return query;
  }

  /// The scaled product of a query and a vector, which the threads of a row share.
  template <class Element>
  CMPSHIM_DEVICE float product(const Chunk& query, Element element) const {
    float sum = 0;
#pragma unroll
    for (int e = 0; e < 8; ++e) sum = SplitPolicy::mul_add(element_of<F16>(query, e), element(e), sum);
    return mul(Shape::along_row(sum, Plus()), call_.scale);
  }

  /// The threads of a row compute one score at a time, from the caller's K.
  CMPSHIM_DEVICE void repair(float (&row)[kKeys], int i, Word keys) const {
    const Chunk query = own_channels(i);
    const Chunk centre = shared().centre[lane_col_];
    for (Word waiting = warp_ballot(keys != 0); waiting != 0; waiting = warp_ballot(keys != 0)) {
      waiting &= Shape::row_mates(lane_);
      const int owner = waiting != 0 ? lowest_bit(waiting) : lane_;
      const auto own = static_cast<int>(warp_read(keys != 0 ? lowest_bit(keys) : 0, owner));
      const Chunk key =
          load(call_.k, kv_head_, Shape::key(Shape::lane_col(owner), own), call_.keys, 8 * lane_col_, call_.dim);
      const float sum =
          product(query, [&](int e) { return add(element_of<F16>(key, e), -element_of<F16>(centre, e)); });
      const Word repaired = lane_ == owner ? keys & (0 - keys) : 0;
      keys ^= repaired;
#pragma unroll
      for (int j = 0; j < kKeys; ++j) row[j] = (repaired >> j & 1) != 0 ? sum : row[j];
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
  CMPSHIM_DEVICE void weigh(float (&output)[4][8]) const {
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
    float all = 0;
    for_each_cell<4, 8>([&](int i, int j) {
      output[i][j] = mul(sums.value(i, j), 1 / kWeightSum);
      all = add(all, output[i][j]);
    });
    if (fabsf(all) <= kFloatMax) return;

    Run<SplitPolicy, 4, 8> again;
#pragma unroll 1
    for (int key = 0; key < call_.keys; ++key) {
      read_step(key / 2, a[0], b[0]);
      const auto widen = [&](Word& pair) { pair = as_word(half2_low(pair >> (key % 2 * 16))); };
      for_each_cell<1, 4>([&](int, int i) { widen(a[0].word[i]); });
      for_each_cell<1, 8>([&](int, int j) { widen(b[0][j]); });
      again.step(a[0].word, b[0]);
    }
    for_each_cell<4, 8>([&](int i, int j) {
      // The rounded weights may sum to a little more than they should, which must not make a mean infinite.
      const float value = mul(again.value(i, j), 1 / kWeightSum);
      output[i][j] = fabsf(value) <= kFloatMax ? clamped(value, -65504.0F, 65504.0F) : value;
    });
  }

  const CrossParams& params_;
  const AttentionCall& call_;
  int batch_, head_, kv_head_;
  float key_size_ = 0;
  int lane_ = thread_index() % 32;
  int warp_ = pinned(thread_index() / 32);
  int row_ = pinned(Shape::lane_row(thread_index()));
  int lane_col_ = pinned(Shape::lane_col(thread_index()));
};

CMPSHIM_KERNEL(kAttentionThreads, CrossParams::kBlocksPerSm)
void attention_cross(const CrossParams params) {
  using Shape = CrossRows::Shape;
  auto batch = static_cast<int>(block_index());
  const int block = params.blocks.take(batch);
  const int head = params.heads.take(batch);
  CrossRows rows(params, batch, head);
#pragma unroll 1
  for (int first = block * Shape::kRows + thread_index() / 32 * Shape::kWarpRows; first < params.call.queries;
       first += params.blocks.value * Shape::kRows) {
    rows.attend(first);
  }
}

namespace {

struct CrossAttention {
  using OpCall = AttentionCall;
  static constexpr int kRows = CrossRows::Shape::kRows;

  static bool supports(const AttentionCall& c) {
    return c.mask_kind == MaskKind::none && c.keys <= CrossParams::kMostKeys &&
           std::max(c.dim, c.value_dim) <= CrossParams::kWidest && c.queries <= 1 << 30;
  }

  /// The blocks of one head. Each takes equally many tiles of rows, and few enough that the last wave is short.
  static int blocks(const AttentionCall& c, Sms sms) {
    constexpr std::int64_t kMostTiles = 4;
    const int tiles = ceil_div(c.queries, kRows);
    const std::int64_t resident = std::int64_t{sms.count} * CrossParams::kBlocksPerSm;
    return ceil_div(tiles, static_cast<int>(std::min(kMostTiles, ceil_div(c.units() * c.group * tiles, resident))));
  }

  static Work work(const AttentionCall& c, Sms sms) {
    const double heads = static_cast<double>(c.units()) * c.group;
    const double rows = heads * padded(c.queries, kRows);
    Work work = streaming_work(c.least_bytes(), 8 * rows * CrossParams::kMostKeys);
    add_arithmetic<F16, Half2Policy>(
        work, rows * (padded(c.dim, 32) * CrossParams::kMostKeys + padded(c.keys, 16) * CrossParams::kWidest), 40, 0);
    work.efficiency = 0.6 * std::min(1.0, heads * blocks(c, sms) / (2.0 * sms.count));
    return work;
  }

  static int queue(const AttentionCall& c, Scratch /*scratch*/) {
    const CrossParams p{c, Divisor(c.heads()), Divisor(c.group), Divisor(blocks(c, multiprocessors())),
                        ScoreError::in_float(c.dim, ceil_div(c.dim, 2 * CrossRows::Shape::kSteps), c.scale)};
    return launch(attention_cross, c.units() * c.group * p.blocks.value, kAttentionThreads, c.stream, p);
  }
};

}  // namespace

std::vector<Candidate> cross_attention_candidates() {
  Candidate c = candidate_of<CrossAttention>(Op::attention, DType::f16, "attention_half2_cross");
  c.needs = families({PolicyTraits<Half2Policy>::kFamily});
  c.precision = Precision::balanced;
  c.typical_factor = 2;
  return of_generation(1, {c});
}

}  // namespace cmpshim
