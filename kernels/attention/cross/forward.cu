// The kernel of cross.cuh, and its host side.
#include "kernels/attention/cross.cuh"
#include "kernels/core/streaming.cuh"

namespace cmpshim {

CMPSHIM_KERNEL(kAttentionThreads, CrossParams::kBlocksPerSm)
void attention_cross(const CrossParams params) {
  using Shape = CrossRows::Shape;
  auto batch = static_cast<int>(block_index());
  const int block = params.blocks.take(batch);
  const int head = params.heads.take(batch);
  const int step = params.blocks.value * Shape::kRows;
  int first = block * Shape::kRows + thread_index() / 32 * Shape::kWarpRows;
  CrossRows rows(params, batch, head, first);
#pragma unroll 1
  for (; first < params.call.queries; first += step) rows.attend(first, first + step);
}

namespace {

struct CrossAttention {
  using OpCall = AttentionCall;
  static constexpr int kRows = CrossRows::Shape::kRows;

  static bool supports(const AttentionCall& c) {
    return c.mask_kind == MaskKind::none && c.keys <= CrossParams::kMostKeys &&
           std::max(c.dim, c.value_dim) <= CrossParams::kWidest && c.queries <= 1 << 29;
  }

  /// The blocks of one head, for the least time of all waves. Staging K and V costs a block about half a tile of rows.
  static int blocks(const AttentionCall& c, Sms sms) {
    const int tiles = ceil_div(c.queries, kRows);
    const std::int64_t wave = sms.wave(CrossRows::shared_bytes(), CrossParams::kBlocksPerSm);
    const auto time = [&](int each) {
      return ceil_div(c.units() * c.group * ceil_div(tiles, each), wave) * (2 * each + 1);
    };
    return ceil_div(tiles, std::min({1, 2, 3, 4, 6, 8}, [&](int a, int b) { return time(a) < time(b); }));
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
    const CrossParams p{c,
                        Divisor(c.heads()),
                        Divisor(c.group),
                        Divisor(blocks(c, multiprocessors())),
                        ScoreError::in_float(c.dim, ceil_div(c.dim, 2 * CrossRows::Shape::kSteps), c.scale),
                        c.has_whole_octets()};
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
