// The forward pass over a short prompt, in one launch and with no scratch.
#include "kernels/attention/cross/weights.cuh"
#include "kernels/core/streaming.cuh"

namespace cmpshim {
namespace cross {

struct ForwardParams {
  Plan plan;
  AttentionCall call;
};

/// V follows K, and a warp's weights its queries. Three blocks then fit on Turing.
struct ForwardShared {
  Line keys[kMostKeys];
  union {
    Line queries[Shape::kWarpRows];
    Quad weights[kMostKeys][Shape::kWarpRows / 4];
  } of_warps[kWarps];
};

static_assert(3 * sizeof(ForwardShared) <= 64 << 10);

template <bool WholeOctets>
CMPSHIM_KERNEL(kAttentionThreads, WholeOctets ? 3 : 2)
void attend(const ForwardParams params) {
  const AttentionCall& call = params.call;
  const Tile tile(call, params.plan, static_cast<int>(block_index()), WholeOctets);
  auto& shared = shared_memory<ForwardShared>();
  auto& own = shared.of_warps[tile.warp];

  KeyPart part;
  Rows rows;
  tile.load_samples(part, call.k, call.dim);
  tile.load_part(part, call.k, call.dim);
  tile.load_rows(rows, call.q, call.dim);
  warp_barrier();
  Softmax softmax(tile, shared.keys, own.queries);
  softmax.stage_keys(part);
  softmax.stage_queries(rows);
  barrier();

  softmax.score<WholeOctets>();
  tile.load_part(part, call.v, call.value_dim);
  softmax.soften(1);
  if (call.log_sums != nullptr) {
    const float log_sum = softmax.log_sum_exp();
    if (const int query = tile.first_query + tile.col; tile.col < 4 && query < call.queries)
      *call.log_sum_of(tile.batch, tile.head, query) = log_sum;
  }
  float scales[4];
  Quad quads[kOwnKeys];
  softmax.normalisers(power_of_two(kWeightSumExponent), scales);
  narrow(softmax.weights, scales, quads);
  barrier();
  tile.stage_part(part, shared.keys);
#pragma unroll
  for (int j = 0; j < kOwnKeys; ++j) own.weights[tile.own_key(j)][tile.row / 4] = quads[j];
  barrier();

  weigh<Shape::kWarpRows / 4>(tile, &own.weights[0][tile.row / 4], shared.keys, rows);
  to_means(rows, [&](auto add_key) {
#pragma unroll 1
    for (int key = 0; key < call.keys; ++key)
      add_key(own.weights[key][tile.row / 4].pairs, shared.keys[key].octets[tile.col]);
  });
  tile.store_rows(rows, call.out, call.value_dim);
}

struct Forward {
  using OpCall = AttentionCall;

  static bool supports(const AttentionCall& c) { return Plan::suits(c); }

  static Work work(const AttentionCall& c, Sms sms) {
    const double rows = static_cast<double>(c.units()) * c.group * padded(c.queries, Shape::kRows);
    Work work = streaming_work(c.least_bytes(), 5 * rows * kMostKeys);
    add_arithmetic<F16, Half2Policy>(work, rows * (padded(c.dim, 32) * kMostKeys + padded(c.keys, 16) * kWidest), 40,
                                     0);
    work.efficiency = 0.6 * std::min(1.0, rows / (2.0 * Shape::kRows * sms.count));
    return work;
  }

  static int queue(const AttentionCall& c, Scratch /*scratch*/) {
    const ForwardParams p{Plan(c), c};
    return launch(c.has_whole_octets() ? attend<true> : attend<false>, c.units() * p.plan.unit_tiles(),
                  kAttentionThreads, c.stream, p);
  }
};

}  // namespace cross

std::vector<Candidate> cross_attention_candidates() {
  Candidate c = candidate_of<cross::Forward>(Op::attention, DType::f16, "attention_half2_cross");
  c.needs = families({PolicyTraits<Half2Policy>::kFamily});
  c.precision = Precision::balanced;
  c.typical_factor = 2;
  return of_generation(1, {c});
}

}  // namespace cmpshim
