// Softmax. A Summary is the largest value, and the sum of the exponentials about it.
#include "kernels/core/rows.cuh"

namespace cmpshim {

struct SoftmaxParams {
  SoftmaxCall call;
  RowLayout layout;
};

template <class T, int Width, int Values>
CMPSHIM_KERNEL(largest_team(Width > 1), 1)
void softmax_kernel(const SoftmaxParams params) {
  const RowLayout& layout = params.layout;
  auto& scratch = shared_memory<float[2][32]>();
  Segment<T, Width, Values> segment(layout, params.call.x);
  float top = -kInfinity;
  if (layout.pass == RowPass::rewrite) {
    top = layout.of_rows[segment.row].first;
  } else {
    segment.for_each([&](float x) { top = fmaxf(top, x); });
    top = segment.reduce(top, scratch[0], -kInfinity, Larger());
  }

  // A row of nothing but -Inf has the sum 0, and gives NaN as in PyTorch.
  const float base = exponent_base(top);
  float sum = 0;
  segment.for_each([&](float& x) {
    x = gradual_exp2(mul(add(x, -base), kLog2E));
    sum = add(sum, x);
  });
  sum =
      layout.pass == RowPass::rewrite ? layout.of_rows[segment.row].second : segment.reduce(sum, scratch[1], 0, Plus());
  if (layout.pass == RowPass::summarise) {
    if (segment.lane == 0) layout.of_segments[segment.number] = {top, sum, 0};
    return;
  }

  const float scale = approx_reciprocal(sum);
  segment.for_each([&](float& x) { x = mul(x, scale); });
  segment.for_each_unit([&](const float(&unit)[Width], int at) {
    if (params.call.output == T::kType) {
      store_vector<T>(params.call.y, segment.row_start() + at, unit);
    } else {
      store_vector<F32>(params.call.y, segment.row_start() + at, unit);
    }
  });
}

CMPSHIM_KERNEL(32, 1)
void combine_exponentials(const RowLayout layout) {
  const Summary* parts = layout.of_segments + std::int64_t{block_index()} * layout.segments.value;
  float top = -kInfinity;
  for (int s = thread_index(); s < layout.segments.value; s += 32) top = fmaxf(top, parts[s].first);
  for (int distance = 16; distance > 0; distance /= 2) top = fmaxf(top, warp_exchange(top, distance));
  float sum = 0;
  for (int s = thread_index(); s < layout.segments.value; s += 32) {
    sum = add(sum, mul(parts[s].second, approx_exp(add(parts[s].first, -exponent_base(top)))));
  }
  sum = warp_sum(sum);
  if (thread_index() == 0) layout.of_rows[block_index()] = {top, sum, 0};
}

inline constexpr int kColumnWarps = 8;

/// A thread's start costs as much as several values, so short columns get fewer threads.
constexpr int column_team_log2(std::int64_t length) { return length > 64 ? 3 : length > 32 ? 2 : length > 16 ? 1 : 0; }

/// Along an axis that is not the last. A team of warps takes 32 neighbouring columns, and shares their length.
template <class T>
CMPSHIM_KERNEL(32 * kColumnWarps, 1)
void softmax_columns(const SoftmaxCall call) {
  auto& scratch = shared_memory<float[2][kColumnWarps][32]>();
  const int lane = thread_index() % 32;
  const int warp = thread_index() / 32;
  const int team_log2 = column_team_log2(call.length);
  const int team = 1 << team_log2;
  const int member = warp & (team - 1);
  const std::int64_t column = ((std::int64_t{block_index()} * kColumnWarps + warp) >> team_log2) * 32 + lane;
  const std::int64_t start = column / call.inner * call.length * call.inner + column % call.inner;
  const auto for_each = [&](auto f) {
    if (column >= call.outer * call.inner) return;
#pragma unroll 4
    for (std::int64_t i = member; i < call.length; i += team) {
      const std::int64_t at = start + i * call.inner;
      f(to_float<T>(load_readonly(static_cast<const typename T::Bits*>(call.x) + at)), at);
    }
  };
  const auto reduce = [&](float value, float(&shares)[kColumnWarps][32], auto combine) {
    shares[warp][lane] = value;
    barrier();
    value = shares[warp - member][lane];
    for (int w = 1; w < team; ++w) value = combine(value, shares[warp - member + w][lane]);
    return value;
  };

  float top = -kInfinity;
  for_each([&](float x, std::int64_t) { top = fmaxf(top, x); });
  top = reduce(top, scratch[0], Larger());
  float sum = 0;
  for_each([&](float x, std::int64_t) { sum = add(sum, approx_exp(add(x, -top))); });
  const float scale = approx_reciprocal(reduce(sum, scratch[1], Plus()));
  for_each([&](float x, std::int64_t at) {
    store_element(call.y, call.output, at, mul(gradual_exp2(mul(add(x, -top), kLog2E)), scale));
  });
}

namespace {

struct Softmax {
  using OpCall = SoftmaxCall;
  static constexpr double kOperations = 4;

  static std::int64_t rows(const SoftmaxCall& c) { return c.outer; }
  static bool supports(const SoftmaxCall& c) { return c.inner == 1; }

  static int queue_pass(const SoftmaxCall& c, const RowLayout& layout) {
    return for_type(c.type, [&]<class T>(T) {
      return launch(c.has_whole_chunks()                  ? softmax_kernel<T, kPerChunk<T>, kValuesInChunks>
                    : layout.values == kValuesOfShortRows ? softmax_kernel<T, 1, kValuesOfShortRows>
                                                          : softmax_kernel<T, 1, kSingleValues>,
                    layout.blocks(), layout.team * layout.teams_per_block, c.stream, SoftmaxParams{c, layout});
    });
  }

  static int queue_combine(const SoftmaxCall& c, const RowLayout& layout) {
    return launch(combine_exponentials, layout.rows, 32, c.stream, layout);
  }
};

struct Columns {
  using OpCall = SoftmaxCall;

  static std::int64_t blocks(const SoftmaxCall& c) {
    return ceil_div<std::int64_t>(c.outer * c.inner, 32 * kColumnWarps >> column_team_log2(c.length));
  }
  static bool supports(const SoftmaxCall& c) {
    return c.inner > 1 && c.length <= kLongestPlainSum && blocks(c) <= kLargestGrid;
  }
  static Work work(const SoftmaxCall& c, Sms /*sms*/) {
    return streaming_work(2 * c.least_bytes(), 6 * static_cast<double>(c.elements()));
  }

  static int queue(const SoftmaxCall& c, Scratch /*scratch*/) {
    return for_type(c.type,
                    [&]<class T>(T) { return launch(softmax_columns<T>, blocks(c), 32 * kColumnWarps, c.stream, c); });
  }
};

}  // namespace

std::vector<Candidate> staged_softmax_candidates();

std::vector<Candidate> softmax_candidates() {
  std::vector<Candidate> list = staged_softmax_candidates();
  add_for_each_type<WholeRows<Softmax>>(list, Op::softmax, "softmax_rows");
  add_for_each_type<SplitRows<Softmax>>(list, Op::softmax, "softmax_segments");
  add_for_each_type<Columns>(list, Op::softmax, "softmax_columns");
  return list;
}

}  // namespace cmpshim
