// Attention over a few keys, as along the frames of a video. Its scores are in fp32, and the weighted sum is in fp32
// or in half2.
//
// A thread owns two rows, and holds all of their scores. A block takes as many units as have rows for its threads, or
// some rows of one unit. It passes their K, and then their V, through shared memory, a slab of channels at a time.
#include "kernels/attention/half2_mean.cuh"
#include "kernels/attention/mask.cuh"
#include "kernels/core/divisor.cuh"
#include "kernels/core/streaming.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

struct ShortParams {
  static constexpr int kThreads = 64;
  static constexpr int kMostKeys = 32;
  static constexpr int kSharedOctets = 640;

  AttentionCall call;
  Divisor kv_heads, queries;
  Divisor team;        ///< the threads of a block that share a unit
  Divisor row_blocks;  ///< of one unit
  Divisor keys;        ///< up to a multiple of 4
  Divisor slab;        ///< in octets
  int block_units;
  bool has_whole_octets;
};

template <class T, int MostKeys>
class ShortRows {
 public:
  using Scores = float[2][MostKeys];

  CMPSHIM_DEVICE explicit ShortRows(const ShortParams& params)
      : params_(params), call_(params.call), first_unit_(static_cast<int>(block_index())) {
    const int row_block = params.row_blocks.take(first_unit_);
    first_unit_ *= params.block_units;
    units_ = smaller(params.block_units, static_cast<int>(call_.units()) - first_unit_);
    unit_ = thread_index();
    const int first_row = 2 * (row_block * params.team.value + params.team.take(unit_));
    real_rows_ = unit_ < units_ ? call_.group * call_.queries - first_row : 0;
    unit_ = smaller(unit_, units_ - 1);
    batch_ = first_unit_ + unit_;
    const int kv_head = params.kv_heads.take(batch_);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      head_[r] = smaller(first_row + r, call_.group * call_.queries - 1);
      query_[r] = params.queries.take(head_[r]);
      head_[r] += kv_head * call_.group;
    }
  }

  CMPSHIM_DEVICE void score(Scores& scores) const {
    Octet<T> next[2];
    const auto fetch = [&](int channel) {
      with_usual_flag(params_.has_whole_octets, [&](auto whole) {
#pragma unroll
        for (int r = 0; r < 2; ++r)
          next[r].load(whole, call_.q.data, start(call_.q, r), channel, call_.dim, call_.q.col);
      });
    };
    fetch(0);
    for_each_octet<F32>(call_.k, call_.dim, [&](int channel, const Chunk* of_keys) {
      float q[2][8];
      for_each_cell<2, 8>([&](int r, int i) { q[r][i] = next[r][i]; });
      if (channel + 8 < call_.dim) fetch(channel + 8);
      for_each_value(of_keys, [&](int r, int key, int i, float k) {
        scores[r][key] = SplitPolicy::mul_add(q[r][i], k, scores[r][key]);
      });
    });
  }

  /// Turns scores into weights that sum to `wanted`.
  CMPSHIM_DEVICE void soften(Scores& scores, float wanted) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float(&row)[MostKeys] = scores[r];
      for_each_key([&](int key) { row[key] = key < call_.keys ? mul(row[key], call_.scale) : -kInfinity; });
      if (call_.mask_kind != MaskKind::none) {
        for_each_key([&](int key) {
          row[key] = masked(row[key], mask_term(call_, batch_, head_[r], query_[r], smaller(key, call_.keys - 1)));
        });
      }
      float top = -kInfinity;
      float sum = 0;
      for_each_key([&](int key) { top = fmaxf(top, row[key]); });
      for_each_key([&](int key) {
        row[key] = approx_exp(add(row[key], -exponent_base(top)));
        sum = add(sum, row[key]);
      });
      const float scale = mul(normaliser(sum), wanted);
      for_each_key([&](int key) { row[key] = mul(row[key], scale); });
      if (call_.log_sums != nullptr && r < real_rows_)
        *call_.log_sum_of(batch_, head_[r], query_[r]) = log_sum(top, sum);
    }
  }

  CMPSHIM_DEVICE void weigh(const Scores& weights) const {
    for_each_octet<F32>(call_.v, call_.value_dim, [&](int channel, const Chunk* of_keys) {
      float sums[2][8] = {};
      for_each_value(of_keys, [&](int r, int key, int i, float v) {
        sums[r][i] = SplitPolicy::mul_add(weights[r][key], v, sums[r][i]);
      });
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        if (r < real_rows_)
          store_some<T>(call_.out.data, start(call_.out, r) + channel, call_.value_dim - channel, sums[r]);
      }
    });
  }

  CMPSHIM_DEVICE void weigh_in_half2(const Scores& weights) const {
    Word pairs[MostKeys][1] = {};
    for_each_key([&](int key) { pairs[key][0] = half2_from(weights[0][key], weights[1][key]); });
    auto* const out = static_cast<F16::Bits*>(call_.out.data);
    F16::Bits* const starts[2] = {out + start(call_.out, 0), out + start(call_.out, 1)};
    for_each_octet<F16>(call_.v, call_.value_dim, [&](int channel, const Chunk* of_keys) {
      Diagonals<1> runs[MostKeys / kMeanRun];
      for_each_key([&](int key) { runs[key / kMeanRun].add(pairs[key], of_keys[key]); });
      if constexpr (MostKeys > kMeanRun) runs[0].add(runs[1]);
      Chunk rows[2];
      runs[0].to_rows(rows);
      to_means(rows, [&](auto add_key) { for_each_key([&](int key) { add_key(pairs[key], of_keys[key]); }); });
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        if (r < real_rows_)
          store_octet(starts[r] + channel, rows[r], call_.value_dim - channel, params_.has_whole_octets);
      }
    });
  }

 private:
  CMPSHIM_DEVICE std::int64_t start(const HeadTensor& tensor, int r) const {
    return tensor.offset(batch_, head_[r], query_[r]);
  }

  template <class F>
  CMPSHIM_DEVICE void for_each_key(F f) const {
#pragma unroll
    for (int first = 0; first < MostKeys; first += 4) {
      if (first >= call_.keys) break;
#pragma unroll
      for (int key = first; key < first + 4; ++key) f(key);
    }
  }

  /// f(row, key, channel, value), for one octet of each key.
  template <class F>
  CMPSHIM_DEVICE void for_each_value(const Chunk* of_keys, F f) const {
    for_each_key([&](int key) {
      const Chunk values[2] = {of_keys[2 * key], of_keys[2 * key + 1]};
      for_each_cell<8, 2>([&](int i, int r) { f(r, key, i, as_float(values[i / 4].word[i % 4])); });
    });
  }

  /// Shared memory holds `Held` values as [unit][octet][key], with a gap after each octet's keys to spread them over
  /// the banks.
  template <class Held>
  CMPSHIM_DEVICE Chunk* staged(int unit, int octet) const {
    auto& chunks = shared_memory<Chunk[2 * ShortParams::kSharedOctets + ShortParams::kSharedOctets / 4]>();
    return chunks + (unit * params_.slab.value + octet) * (8 / kPerChunk<Held> * params_.keys.value + 1);
  }

  /// f(the first of eight channels, their values for each key of this thread's unit)
  template <class Held, class F>
  CMPSHIM_DEVICE void for_each_octet(const HeadTensor& tensor, int channels, F f) const {
#pragma unroll 1
    for (int channel = 0; channel < channels;) {
      barrier();
      stage<Held>(tensor, channel, channels);
      barrier();
#pragma unroll 1
      for (int octet = 0; octet < params_.slab.value && channel < channels; ++octet, channel += 8)
        f(channel, staged<Held>(unit_, octet));
    }
  }

  /// Keys and channels past the end are zeros.
  template <class Held>
  CMPSHIM_DEVICE void stage(const HeadTensor& tensor, int first_channel, int channels) const {
    constexpr int kAtOnce = 5;
    const int count = units_ * params_.keys.value * params_.slab.value;
#pragma unroll 1
    for (int first = thread_index(); first < count; first += kAtOnce * ShortParams::kThreads) {
      Octet<T> octets[kAtOnce];
      Chunk* to[kAtOnce];
      with_usual_flag(params_.has_whole_octets, [&](auto whole) {
#pragma unroll
        for (int n = 0; n < kAtOnce; ++n) {
          int unit = smaller(first + n * ShortParams::kThreads, count - 1);
          const int octet = params_.slab.take(unit);
          const int key = params_.keys.take(unit);
          to[n] = staged<Held>(unit, octet) + 8 / kPerChunk<Held> * key;
          int batch = first_unit_ + unit;
          const int kv_head = params_.kv_heads.take(batch);
          octets[n].load(whole, tensor.data, tensor.offset(batch, kv_head, key), first_channel + 8 * octet,
                         key < call_.keys ? channels : 0, tensor.col);
        }
      });
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        const bool is_real = first + n * ShortParams::kThreads < count;
        if constexpr (kIsF16<Held>) {
          if (is_real) *to[n] = octets[n].chunks[0];
        } else {
          float values[8];
#pragma unroll
          for (int i = 0; i < 8; ++i) values[i] = octets[n][i];
          if (is_real) store_vector<F32>(to[n], 0, values);
        }
      }
    }
  }

  const ShortParams& params_;
  const AttentionCall& call_;
  int first_unit_, units_;
  int unit_;  ///< in the block
  int real_rows_;
  int batch_, head_[2], query_[2];
};

template <class T, class Policy, int MostKeys>
CMPSHIM_KERNEL(ShortParams::kThreads, MostKeys < ShortParams::kMostKeys ? 8
                                      : kIsHalf2<Policy>                ? 4
                                                                        : 6)
void attention_short(const ShortParams params) {
  const ShortRows<T, MostKeys> rows(params);
  typename ShortRows<T, MostKeys>::Scores scores = {};
  rows.score(scores);
  if constexpr (kIsHalf2<Policy>) {
    rows.soften(scores, power_of_two(kWeightSumExponent));
    rows.weigh_in_half2(scores);
  } else {
    rows.soften(scores, 1);
    rows.weigh(scores);
  }
}

namespace {

template <class Policy>
struct ShortAttention {
  using OpCall = AttentionCall;

  static ShortParams params_of(const AttentionCall& c) {
    constexpr int kOctets = ShortParams::kSharedOctets;
    const int pairs = ceil_div(c.group * c.queries, 2);
    const int team = std::min(pairs, ShortParams::kThreads);
    const int keys = ceil_div(c.keys, 4) * 4;
    const int units = std::min(ShortParams::kThreads / team, kOctets / keys);
    const int octets = ceil_div(std::max(c.dim, c.value_dim), 8);
    const int slab = ceil_div(octets, ceil_div(octets, kOctets / (units * keys)));
    return {c,
            Divisor(c.kv_heads),
            Divisor(c.queries),
            Divisor(team),
            Divisor(ceil_div(pairs, team)),
            Divisor(keys),
            Divisor(slab),
            units,
            c.has_whole_octets()};
  }

  static std::int64_t blocks(const ShortParams& p) {
    return ceil_div<std::int64_t>(p.call.units(), p.block_units) * p.row_blocks.value;
  }

  static bool supports(const AttentionCall& c) {
    return c.keys <= ShortParams::kMostKeys && std::max(c.dim, c.value_dim) <= kLongestPlainSum &&
           std::int64_t{c.group} * c.queries <= kLargestExtent && blocks(params_of(c)) <= kLargestGrid;
  }

  static Work work(const AttentionCall& c, Sms sms) {
    const ShortParams p = params_of(c);
    const double threads = static_cast<double>(blocks(p)) * ShortParams::kThreads;
    Work work = streaming_work(c.least_bytes(), 4 * threads * p.keys.value * (c.dim + 8));
    add_arithmetic<F16, Policy>(work, 2 * threads * p.keys.value * c.value_dim, INFINITY, 0);
    work.efficiency = 0.6 * std::min(1.0, threads / (256.0 * sms.count));
    return work;
  }

  static int queue(const AttentionCall& c, Scratch /*scratch*/) {
    const ShortParams p = params_of(c);
    const auto queue_as = [&]<class T>(T) {
      constexpr int kMost = ShortParams::kMostKeys;
      return launch(c.keys <= kMost / 2 ? attention_short<T, Policy, kMost / 2> : attention_short<T, Policy, kMost>,
                    blocks(p), p.kThreads, c.stream, p);
    };
    if constexpr (kIsHalf2<Policy>) {
      return queue_as(F16{});
    } else {
      return for_type(c.type, queue_as);
    }
  }
};

}  // namespace

std::vector<Candidate> short_attention_candidates() {
  std::vector<Candidate> list;
  add_for_each_type<ShortAttention<SplitPolicy>>(list, Op::attention, "attention_short");
  list = of_generation(1, list);
  Candidate& half2 =
      list.emplace_back(candidate_of<ShortAttention<Half2Policy>>(Op::attention, DType::f16, "attention_half2_short"));
  half2.needs = families({Family::fmul_fadd, PolicyTraits<Half2Policy>::kFamily});
  half2.precision = Precision::balanced;
  half2.generation = 3;
  for (Candidate& candidate : list) candidate.typical_factor = 2;
  return list;
}

}  // namespace cmpshim
