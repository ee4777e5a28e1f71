// Layer, RMS and group norm.
//
// The mean is held as a rough one plus a correction, and the variance is summed about it. So a mean that is far larger
// than the deviation costs no accuracy. The rough one is summed about the row's first value, which makes it exact for a
// constant row. A Summary is the rough mean, the correction and the variance.
#include "kernels/core/rows.cuh"

namespace cmpshim {

struct NormParams {
  NormCall call;
  RowLayout layout;
  Divisor inner, groups;
  int row_channels;
};

template <class T, RowAccess Access>
CMPSHIM_DEVICE Summary moments_of(Segment<T, Access>& segment, const void* input, bool centred) {
  auto& scratch = shared_memory<float[3][32]>();
  const float share = approx_reciprocal(static_cast<float>(segment.length));
  float rough = 0;
  float correction = 0;
  float squares = 0;
  if (centred) {
    const auto* values = static_cast<const typename T::Bits*>(input);
    const float pivot = to_float<T>(values[segment.length > 0 ? segment.row_start() : 0]);
    segment.for_each([&](float x) { rough = add(rough, add(x, -pivot)); });
    rough = add(pivot, mul(segment.reduce(rough, scratch[0], 0, Plus()), share));
    segment.for_each([&](float& x) {
      x = add(x, -rough);
      correction = add(correction, x);
    });
    correction = mul(segment.reduce(correction, scratch[1], 0, Plus()), share);
    segment.for_each([&](float& x) { x = add(x, -correction); });
  }
  segment.for_each([&](float x) { squares = add(squares, mul(x, x)); });
  return {rough, correction, mul(segment.reduce(squares, scratch[2], 0, Plus()), share)};
}

template <class T, RowAccess Access>
CMPSHIM_KERNEL(largest_team(Access), 1)
void norm_kernel(const NormParams params) {
  const NormCall& call = params.call;
  const RowLayout& layout = params.layout;
  Segment<T, Access> segment(layout, call.x);
  Summary moments;
  if (layout.pass == RowPass::rewrite) {
    moments = layout.of_rows[segment.row];
    segment.for_each([&](float& x) { x = add(add(x, -moments.first), -moments.second); });
  } else {
    moments = moments_of(segment, call.x, call.kind != NormKind::rms);
  }
  if (layout.pass == RowPass::summarise) {
    if (segment.lane == 0) layout.of_segments[segment.number] = moments;
    return;
  }

  const float scale = approx_inverse_root(add(moments.third, call.epsilon));
  int row = segment.row;
  const int first_channel = params.groups.take(row) * params.row_channels;
  segment.for_each_unit([&]<int Width>(float(&unit)[Width], int at) {
    const int channel = first_channel + params.inner.quotient(at);
    const auto combine_with = [&](const void* parameters, auto combine) {
      if (parameters == nullptr) return;
      const auto* const from = static_cast<const typename T::Bits*>(parameters);
      if constexpr (Access == RowAccess::ragged) {
#pragma unroll
        for (int i = 0; i < Width; ++i) {
          const int own = first_channel + params.inner.quotient(at + i);
          unit[i] = combine(unit[i], to_float<T>(load_readonly(from + own)));
        }
      } else if (Width > 1 && call.inner == 1) {
        float values[Width];
        load_vector<T>(parameters, channel, values);
#pragma unroll
        for (int i = 0; i < Width; ++i) unit[i] = combine(unit[i], values[i]);
      } else {
        const float value = to_float<T>(from[channel]);
#pragma unroll
        for (float& x : unit) x = combine(x, value);
      }
    };
#pragma unroll
    for (int i = 0; i < Width; ++i) unit[i] = mul(unit[i], scale);
    combine_with(call.weight, [](float x, float weight) { return mul(x, weight); });
    combine_with(call.bias, Plus());
    store_vector<T>(call.y, segment.row_start() + at, unit);
  });
}

CMPSHIM_KERNEL(32, 1)
void combine_moments(const RowLayout layout) {
  const Summary* parts = layout.of_segments + std::int64_t{block_index()} * layout.segments.value;
  const float share = approx_reciprocal(static_cast<float>(layout.length));
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for (int s = thread_index(); s < layout.segments.value; s += 32) {
      sum = add(sum, mul(term(parts[s]), mul(static_cast<float>(layout.segment_length(s)), share)));
    }
    return warp_sum(sum);
  };
  const float pivot = parts[0].first;
  const float rough = add(pivot, mean_of([&](const Summary& part) { return add(part.first, -pivot); }));
  const auto offset = [&](const Summary& part) { return add(add(part.first, -rough), part.second); };
  const float correction = mean_of(offset);
  const float variance = mean_of([&](const Summary& part) {
    const float distance = add(offset(part), -correction);
    return add(part.third, mul(distance, distance));
  });
  if (thread_index() == 0) layout.of_rows[block_index()] = {rough, correction, variance};
}

namespace {

struct Norm {
  using OpCall = NormCall;
  static constexpr double kOperations = 11;

  static std::int64_t rows(const NormCall& c) { return c.rows; }
  static bool supports(const NormCall& c) { return c.kind != NormKind::batch && c.channels <= kLargestExtent; }

  template <class T, RowAccess Access>
  static auto kernel() {
    return &norm_kernel<T, Access>;
  }

  static int queue_pass(const NormCall& c, const RowLayout& layout) {
    const NormParams params{c, layout, Divisor(c.inner), Divisor(c.channels * c.inner / c.length),
                            static_cast<int>(c.length / c.inner)};
    return launch_rows<Norm>(params);
  }

  static int queue_combine(const NormCall& c, const RowLayout& layout) {
    return launch(combine_moments, layout.rows, 32, c.stream, layout);
  }
};

}  // namespace

void add_batch_norm(std::vector<Candidate>& list);

std::vector<Candidate> norm_candidates() {
  std::vector<Candidate> list;
  add_for_each_type<WholeRows<Norm>>(list, Op::norm, "norm_rows");
  add_for_each_type<SplitRows<Norm>>(list, Op::norm, "norm_segments");
  add_batch_norm(list);
  return list;
}

}  // namespace cmpshim
