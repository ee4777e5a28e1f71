// A function of each element.
#include "kernels/core/activations.cuh"
#include "kernels/core/divisor.cuh"
#include "kernels/core/streaming.cuh"
#include "kernels/core/vectors.cuh"
#include "kernels/pointwise/candidates.hpp"

namespace cmpshim {

inline constexpr int kActivationThreads = 128;

/// A unit is what one instruction loads: a chunk, or one element where chunks are not aligned.
template <int Width>
inline constexpr int kUnitsPerThread = Width == 1 ? 8 : 2;

struct ActivationParams {
  PointwiseCall call;
  Divisor row_units;
  std::int64_t units;
};

template <class T, int Width>
CMPSHIM_KERNEL(kActivationThreads, 8)
void activation_kernel(const ActivationParams params) {
  constexpr int kUnits = kUnitsPerThread<Width>;
  const PointwiseCall& call = params.call;
  const std::int64_t first = std::int64_t{block_index()} * (kUnits * kActivationThreads) + thread_index();
  float values[kUnits][Width] = {};
  std::int64_t places[kUnits];
#pragma unroll
  for (int u = 0; u < kUnits; ++u) {
    const std::int64_t unit = first + u * kActivationThreads;
    const std::int64_t row = call.rows == 1 ? 0 : params.row_units.quotient(static_cast<int>(unit));
    const std::int64_t from = unit * Width + row * (call.stride - call.length);
    places[u] = call.x == call.y ? from : unit * Width;
    if (unit < params.units) load_vector<T>(call.x, from, values[u]);
  }

  using F = Activations<kIsF32<T>>;
  const auto apply = [&](auto function) {
    for_each_cell<kUnits, Width>([&](int u, int i) { values[u][i] = function(values[u][i]); });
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

#pragma unroll
  for (int u = 0; u < kUnits; ++u) {
    if (first + u * kActivationThreads < params.units) store_vector<T>(call.y, places[u], values[u]);
  }
}

namespace {

struct ActivationKernel {
  using OpCall = PointwiseCall;

  static bool supports(const PointwiseCall& c) { return c.rows == 1 || c.rows * c.length <= kLargestExtent; }
  static Work work(const PointwiseCall& c, int /*sms*/) {
    return streaming_work(least_bytes(c), 12 * static_cast<double>(c.rows * c.length));
  }

  static int queue(const PointwiseCall& call, Scratch /*scratch*/) {
    return for_type(call.type, [&]<class T>(T) {
      if (!has_aligned_rows(call) || call.length < kPerChunk<T>) return queue_in_units<T, 1>(call);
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
                                  call.rows * call.length / Width};
    return launch(activation_kernel<T, Width>,
                  ceil_div<std::int64_t>(params.units, kUnitsPerThread<Width> * kActivationThreads), kActivationThreads,
                  call.stream, params);
  }
};

}  // namespace

std::vector<Candidate> activation_candidates() {
  std::vector<Candidate> list;
  add_for_each_type<ActivationKernel>(list, Op::pointwise, "activation");
  return list;
}

}  // namespace cmpshim
