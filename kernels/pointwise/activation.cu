// A function of each element.
#include "kernels/core/activations.cuh"
#include "kernels/core/divisor.cuh"
#include "kernels/core/streaming.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

inline constexpr int kActivationThreads = 128;

/// A unit is what one instruction loads: a chunk, or one element where chunks are not aligned.
template <int Width>
inline constexpr int kUnitsPerThread = Width == 1 ? 8 : 4;

struct ActivationParams {
  PointwiseCall call;
  Divisor row_units;
  std::int64_t units;
  bool y_has_gaps;
};

template <class T, int Width>
CMPSHIM_KERNEL(kActivationThreads, 8)
void activation_kernel(const ActivationParams params) {
  constexpr int kUnits = kUnitsPerThread<Width>;
  const PointwiseCall& call = params.call;
  const std::int64_t first = std::int64_t{block_index()} * (kUnits * kActivationThreads) + thread_index();
  const auto left = static_cast<int>(smaller<std::int64_t>(params.units - first, kUnits * kActivationThreads));
  const auto gap_before = [&](int u) -> std::int64_t {
    return call.rows == 1 ? 0
                          : params.row_units.quotient(static_cast<int>(first) + u * kActivationThreads) *
                                (call.stride - call.length);
  };
  RawVector<T, Width> raw[kUnits] = {};
#pragma unroll
  for (int u = 0; u < kUnits; ++u) {
    const std::int64_t place = (first + u * kActivationThreads) * Width + gap_before(u);
    if (u * kActivationThreads < left) raw[u].load(call.x, place);
  }

  using F = Activations<kIsF32<T>>;
  const auto apply = [&](auto function) {
#pragma unroll
    for (int u = 0; u < kUnits; ++u) {
      if (u * kActivationThreads >= left) return;
      float values[Width];
      raw[u].widen(values);
#pragma unroll
      for (float& value : values) value = function(value);
      store_vector<T>(call.y, (first + u * kActivationThreads) * Width + (params.y_has_gaps ? gap_before(u) : 0),
                      values);
    }
  };
  const float(&p)[3] = call.parameters;
  switch (call.function) {
    case Function::silu:
      apply([](float x) { return F::silu(x); });
      break;
    case Function::gelu:
      apply([](float x) { return F::gelu(x); });
      break;
    case Function::gelu_tanh:
      apply([](float x) { return F::gelu_tanh(x); });
      break;
    case Function::sigmoid:
      apply([](float x) { return F::sigmoid(x); });
      break;
    case Function::tanh:
      apply([](float x) { return F::tanh(x); });
      break;
    case Function::mish:
      apply([](float x) { return F::mish(x); });
      break;
    case Function::softplus:
      apply([&](float x) { return F::softplus(x, p[0], p[1], gradual_reciprocal(p[0])); });
      break;
    case Function::elu:
      apply([&](float x) { return F::elu(x, mul(p[0], p[1]), p[1], p[2]); });
      break;
    case Function::softsign:
      apply([](float x) { return F::softsign(x); });
      break;
    case Function::softshrink:
      apply([&](float x) { return F::softshrink(x, p[0]); });
      break;
  }
}

namespace {

struct ActivationKernel {
  using OpCall = PointwiseCall;

  static bool supports(const PointwiseCall& c) { return c.rows == 1 || c.rows * c.length <= kLargestExtent; }
  static Work work(const PointwiseCall& c, Sms /*sms*/) {
    return streaming_work(c.least_bytes(), 12 * static_cast<double>(c.rows * c.length));
  }

  static int queue(const PointwiseCall& call, Scratch /*scratch*/) {
    return for_type(call.type, [&]<class T>(T) {
      // In place there must be one launch: were a second to fail, the vendor would apply the function again.
      const bool ragged = call.length % kPerChunk<T> != 0;
      if (!call.has_aligned_rows() || (ragged && (call.length < kPerChunk<T> || call.x == call.y)))
        return queue_in_units<T, 1>(call);
      // A last, partial chunk is left only where there is one row.
      PointwiseCall chunks = call;
      PointwiseCall rest = call;
      rest.length = call.length % kPerChunk<T>;
      chunks.length -= rest.length;
      rest.x = static_cast<const typename T::Bits*>(call.x) + chunks.length;
      rest.y = static_cast<typename T::Bits*>(call.y) + chunks.length;
      const int error = queue_in_units<T, kPerChunk<T>>(chunks);
      return error != 0 || rest.length == 0 ? error : queue_in_units<T, 1>(rest);
    });
  }

  template <class T, int Width>
  static int queue_in_units(const PointwiseCall& call) {
    const ActivationParams params{call, Divisor(call.rows == 1 ? 1 : call.length / Width),
                                  call.rows * call.length / Width, call.rows > 1 && call.x == call.y};
    return launch(activation_kernel<T, Width>,
                  ceil_div<std::int64_t>(params.units, kUnitsPerThread<Width> * kActivationThreads), kActivationThreads,
                  call.stream, params);
  }
};

}  // namespace

std::vector<Candidate> pointwise_candidates() {
  std::vector<Candidate> list;
  add_for_each_type<ActivationKernel>(list, Op::pointwise, "activation");
  return list;
}

}  // namespace cmpshim
