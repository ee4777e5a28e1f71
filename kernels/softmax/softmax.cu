// Softmax. A Summary is the largest value, and the sum of the exponentials about it.
#include "kernels/core/rows.cuh"

namespace cmpshim {

struct SoftmaxParams {
  SoftmaxCall call;
  RowLayout layout;
};

template <class T, RowAccess Access>
CMPSHIM_KERNEL(largest_team(Access), 1)
void softmax_kernel(const SoftmaxParams params) {
  const RowLayout& layout = params.layout;
  auto& scratch = shared_memory<float[2][32]>();
  Segment<T, Access> segment(layout, params.call.x);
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
  segment.for_each_unit([&](const auto& unit, int at) {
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

namespace {

struct Softmax {
  using OpCall = SoftmaxCall;
  static constexpr double kOperations = 4;

  static std::int64_t rows(const SoftmaxCall& c) { return c.outer; }
  static bool supports(const SoftmaxCall& c) { return c.inner == 1; }

  template <class T, RowAccess Access>
  static auto kernel() {
    return &softmax_kernel<T, Access>;
  }

  static int queue_pass(const SoftmaxCall& c, const RowLayout& layout) {
    return launch_rows<Softmax>(SoftmaxParams{c, layout});
  }

  static int queue_combine(const SoftmaxCall& c, const RowLayout& layout) {
    return launch(combine_exponentials, layout.rows, 32, c.stream, layout);
  }
};

}  // namespace

std::vector<Candidate> staged_softmax_candidates();
void add_column_softmax(std::vector<Candidate>& list);

std::vector<Candidate> softmax_candidates() {
  std::vector<Candidate> list = staged_softmax_candidates();
  add_for_each_type<WholeRows<Softmax>>(list, Op::softmax, "softmax_rows");
  add_for_each_type<SplitRows<Softmax>>(list, Op::softmax, "softmax_segments");
  add_column_softmax(list);
  return list;
}

}  // namespace cmpshim
