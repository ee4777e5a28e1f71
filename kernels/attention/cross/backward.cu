// The backward pass over a short prompt: one launch for the tiles of backward.cuh, and one that sums their parts.
#include "kernels/attention/cross/backward.cuh"
#include "kernels/core/streaming.cuh"

namespace cmpshim {
namespace cross {

template <bool WholeOctets>
CMPSHIM_KERNEL(kAttentionThreads, kForTuring || !WholeOctets ? 2 : 3)
void differentiate(const BackwardParams params) {
  const Tile tile(params.call, params.plan,
                  params.first_unit * params.plan.unit_tiles() + static_cast<int>(block_index()), WholeOctets);
  if (!Half2Gradients(params, tile).compute()) [[unlikely]]
    FloatGradients(params, tile).compute();
}

/// A block sums one of each thread's chunks of dK or dV, over a unit's tiles in their order.
CMPSHIM_KERNEL(kAttentionThreads, 4)
void join_parts(const BackwardParams params) {
  constexpr int kAtOnce = 8;
  const AttentionBackwardCall& call = params.call;
  const int thread = thread_index();
  const int tiles = params.plan.unit_tiles();
  const auto block = static_cast<int>(block_index());
  const int chunk = block % (kOwnKeys / 2);
  const int which = block / (kOwnKeys / 2) % 2;
  const Part* const parts = params.parts + 2 * std::int64_t{block / kOwnKeys} * tiles + which;

  float sums[2][4] = {};
  const auto add_half2 = [&](const Chunk& pairs, float unscale) {
    for_each_cell<2, 4>([&](int j, int e) {
      sums[j][e] = SplitPolicy::mul_add(element_of<F16>(pairs, 4 * j + e), unscale, sums[j][e]);
    });
  };
#pragma unroll 1
  for (int first = 0; first < tiles; first += kAtOnce) {
    const Part* const part = parts + 2 * std::int64_t{first};
    const int count = smaller(tiles - first, kAtOnce);
    Chunk pairs[kAtOnce];
    float unscales[kAtOnce];
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) {
      pairs[n] = n < count ? load_readonly(&part[2 * n].pairs[chunk][thread]) : Chunk{};
      unscales[n] = n < count ? load_readonly(&part[2 * n].unscale) : 1;
    }
    bool has_floats = false;
#pragma unroll
    for (const float unscale : unscales) has_floats |= unscale == 0;
    if (!has_floats) [[likely]] {
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) add_half2(pairs[n], unscales[n]);
      continue;
    }
#pragma unroll 1
    for (const Part* one = part; one < part + 2 * count; one += 2) {
      if (one->unscale != 0) {
        add_half2(one->pairs[chunk][thread], one->unscale);
      } else {
        const Chunk both[2] = {one->pairs[chunk][thread], one->more[chunk][thread]};
        for_each_cell<2, 4>([&](int j, int e) { sums[j][e] = add(sums[j][e], as_float(both[j].word[e])); });
      }
    }
  }

  int batch = params.first_unit + block / kOwnKeys;
  const int kv_head = params.plan.kv_heads.take(batch);
  const HeadTensor& to = which == kOfKeys ? call.d_k : call.d_v;
  const int channel = Part::first_channel(thread);
#pragma unroll
  for (int j = 0; j < 2; ++j) {
    if (const int key = Shape::lane_col(thread) + Shape::kLanes * (2 * chunk + j); key < call.keys) {
      store_some<F16>(to.data, to.offset(batch, kv_head, key) + channel,
                      (which == kOfKeys ? call.dim : call.value_dim) - channel, sums[j]);
    }
  }
}

struct Backward {
  using OpCall = AttentionBackwardCall;

  /// A unit's parts must fit the usual scratch.
  static bool supports(const OpCall& c) { return Plan::suits(c) && unit_bytes(c) <= c.info().scratch; }

  static Work work(const OpCall& c, Sms sms) {
    const double rows = static_cast<double>(c.units()) * c.group * padded(c.queries, Shape::kRows);
    Work work = streaming_work(2 * c.least_bytes(), 10 * rows * kMostKeys, 2);
    work.bytes_apart = rows / Shape::kRows * sizeof(Part);
    const double channels = padded(c.dim, 32) + padded(c.value_dim, 32) + 3 * kWidest;
    add_arithmetic<F16, Half2Policy>(work, rows * channels * kMostKeys, kWidest, 0);
    work.efficiency = 0.7 * std::min(1.0, rows / (2.0 * Shape::kRows * sms.count));
    return work;
  }

  static std::size_t unit_bytes(const OpCall& c) {
    return 2 * sizeof(Part) * c.group * ceil_div(c.queries, Shape::kRows);
  }

  /// Of equal pieces, or 1 if none fits.
  static std::int64_t units_at_once(const OpCall& c, std::size_t limit) {
    const auto most = static_cast<std::int64_t>(std::clamp<std::size_t>(limit / unit_bytes(c), 1, c.units()));
    return ceil_div(c.units(), ceil_div(c.units(), most));
  }

  static std::size_t scratch(const OpCall& c, std::size_t limit) { return units_at_once(c, limit) * unit_bytes(c); }

  static int queue(const OpCall& c, Scratch scratch) {
    const bool whole = c.has_whole_octets() && c.d_q.has_whole_octets(c.dim) && c.d_out.has_whole_octets(c.value_dim);
    BackwardParams p{c, Plan(c), 0, static_cast<Part*>(scratch.data)};
    const std::int64_t at_once = units_at_once(c, scratch.bytes);
    int error = 0;
    for (std::int64_t first = 0; first < c.units() && error == 0; first += at_once) {
      const std::int64_t units = std::min(at_once, c.units() - first);
      p.first_unit = static_cast<int>(first);
      error = launch(whole ? differentiate<true> : differentiate<false>, units * p.plan.unit_tiles(), kAttentionThreads,
                     c.stream, p);
      if (error == 0) error = launch(join_parts, units * kOwnKeys, kAttentionThreads, c.stream, p);
    }
    return error;
  }
};

}  // namespace cross

Candidate cross_attention_backward_candidate() {
  Candidate c = candidate_of<cross::Backward>(Op::attention, DType::f16, "attention_backward_half2_cross");
  c.needs = families({PolicyTraits<Half2Policy>::kFamily});
  c.precision = Precision::balanced;
  c.typical_factor = 2;
  return c;
}

}  // namespace cmpshim
