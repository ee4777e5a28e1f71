// The kernels behind `Sampling` in kernels/device/verification.hpp.
//
// A `View<OpCall>` has `terms(sample, block)`, which every thread of a block calls and which gives one output in fp64;
// `place(sample)`, that output's index; and on the host `output()` and `inputs()`. fp64 goes without DFMA too.
// Where samples can share a long sum, it has `partial(sample, block)`, and `terms` finds them all in `block.partials`.
#pragma once

#include "kernels/core/verification.cuh"

namespace cmpshim {

CMPSHIM_DEVICE double fine_exp(double x) {
  if (!(x > -700)) return x != x ? x : 0;
  const double whole = rint(mul(x, 1.4426950408889634));
  const double rest = add(x, mul(whole, -0.6931471805599453));
  double sum = 1;
#pragma unroll
  for (int n = 10; n > 0; --n) sum = add(1.0, mul(mul(rest, sum), 1.0 / n));
  const int exponent = static_cast<int>(whole);
  return exponent < -126 ? 0 : mul(sum, double{power_of_two(smaller(exponent, 127))});
}

/// Both take one Newton step from the float's, for a value in a float's range.
CMPSHIM_DEVICE double fine_reciprocal(double x) {
  const double y = approx_reciprocal(static_cast<float>(x));
  return mul(y, add(2.0, -mul(x, y)));
}

CMPSHIM_DEVICE double fine_inverse_root(double x) {
  const double y = approx_inverse_root(static_cast<float>(x));
  return mul(y, add(1.5, mul(-0.5, mul(x, mul(y, y)))));
}

/// Combines a value over the block, for all of its threads.
struct Block {
  double (&shares)[kVerificationThreads];
  const ReferenceSums* partials;

  template <class Combine>
  CMPSHIM_DEVICE double reduce(double value, Combine combine) const {
    barrier();
    shares[thread_index()] = value;
    barrier();
    value = shares[0];
#pragma unroll 1
    for (int i = 1; i < kVerificationThreads; ++i) value = combine(value, shares[i]);
    return value;
  }

  CMPSHIM_DEVICE double sum(double value) const {
    return reduce(value, [](double a, double b) { return add(a, b); });
  }
  CMPSHIM_DEVICE double largest(double value) const {
    return reduce(value, [](double a, double b) { return a > b ? a : b; });
  }

  /// The sum of term(i) for i below `count`.
  template <class Term>
  CMPSHIM_DEVICE double sum_of(std::int64_t count, Term term) const {
    double own = 0;
#pragma unroll 1
    for (std::int64_t i = thread_index(); i < count; i += kVerificationThreads) own = add(own, term(i));
    return sum(own);
  }
};

struct Output {
  void* data;
  DType type;
};

/// A strided input, for the scan.
struct Scanned {
  const void* data;
  DType type;
  std::int64_t sizes[5];
  std::int64_t strides[5];
  bool may_hold_minus_infinity = false;

  static Scanned flat(const void* data, DType type, std::int64_t count) {
    return {data, type, {1, 1, 1, 1, count}, {0, 0, 0, 0, 1}};
  }
  [[nodiscard]] constexpr std::int64_t elements() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3] * sizes[4]; }
};

/// Returns a cudaError_t.
int scan_tensor(const Scanned& tensor, Stream stream, Verification* results);

template <class OpCall>
struct View;

template <class OpCall>
struct SamplingParams {
  View<OpCall> view;
  Output output;
  Verification* results;
};

/// One block for each sample.
template <class OpCall, bool Partial>
CMPSHIM_KERNEL(kVerificationThreads, 1)
void reference_kernel(const SamplingParams<OpCall> params) {
  const Block block{shared_memory<double[kVerificationThreads]>(), params.results->partials};
  ReferenceSums terms{};
  if constexpr (Partial) {
    terms = params.view.partial(block_index(), block);
  } else {
    terms = params.view.terms(block_index(), block);
  }
  if (thread_index() == 0) (Partial ? params.results->partials : params.results->terms)[block_index()] = terms;
}

/// One thread for each sample. It reads them into `results`, or resets them if that is null. A View may have
/// `observe(sample)` in place of reading the output.
template <class OpCall>
CMPSHIM_KERNEL(kSamples, 1)
void observe_kernel(const SamplingParams<OpCall> params) {
  const Output& out = params.output;
  if (params.results == nullptr) {
    store_element(out.data, out.type, params.view.place(thread_index()), as_float(0x7ff80000U));
  } else if constexpr (requires { params.view.observe(0); }) {
    params.results->observed[thread_index()] = params.view.observe(thread_index());
  } else {
    params.results->observed[thread_index()] = load_element(out.data, out.type, params.view.place(thread_index()));
  }
}

template <class OpCall>
int Sampling<OpCall>::scan(const OpCall& call, Verification* results) {
  for (const Scanned& input : View<OpCall>{call}.inputs()) {
    if (const int error = scan_tensor(input, call.stream, results)) return error;
  }
  return 0;
}

template <class OpCall>
int Sampling<OpCall>::terms(const OpCall& call, Verification* results) {
  const SamplingParams<OpCall> params{{call}, {}, results};
  if constexpr (std::is_same_v<OpCall, NormCall>) {
    if (const int error = launch(reference_kernel<OpCall, true>, kSamples, kVerificationThreads, call.stream, params))
      return error;
  }
  return launch(reference_kernel<OpCall, false>, kSamples, kVerificationThreads, call.stream, params);
}

template <class OpCall>
int Sampling<OpCall>::samples(const OpCall& trial, Verification* results) {
  const View<OpCall> view{trial};
  return launch(observe_kernel<OpCall>, 1, kSamples, trial.stream, {view, view.output(), results});
}

}  // namespace cmpshim
