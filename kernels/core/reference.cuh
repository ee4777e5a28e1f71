// Makes an operation's `Reference` (kernels/device/verification.hpp) from its `View<OpCall>`, which has:
//
//   terms(sample, block)     one output in fp64, without DFMA. Every thread of a block calls it
//   place(sample)            that output's index
//   output(), inputs()       its tensors, on the host
//   partial(sample, block)   optional: a share of a long sum. `terms` then finds them all in `block.partials`
//   tensor(sample)           optional: the output that holds it, where there are several
//   observe(sample)          optional: what to compare, in place of the output itself
//   trial_bytes, redirect    for calls that are not repeatable
#pragma once

#include <algorithm>

#include "kernels/core/epilogue.cuh"
#include "kernels/device/verification.hpp"

namespace cmpshim {

inline constexpr int kVerificationThreads = 128;

/// A position along one of three axes. The first eight samples are the corners, where a fault at an edge would show.
CMPSHIM_DEVICE std::int64_t sampled_position(unsigned sample, unsigned axis, std::int64_t extent) {
  if (sample < 8) return (sample >> axis & 1) != 0 ? extent - 1 : 0;
  std::uint64_t hash = (3 * sample + axis) * 0x9e3779b97f4a7c15U;
  hash = (hash ^ (hash >> 31)) * 0xbf58476d1ce4e5b9U;
  return static_cast<std::int64_t>((hash >> 32) * static_cast<std::uint64_t>(extent) >> 32);
}

CMPSHIM_DEVICE ReferenceSums single_term(double value, double spread = 0) {
  return {value, add(fabs(value), spread), mul(spread, spread)};
}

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
constexpr bool kHasPartials = requires { &View<OpCall>::partial; };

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

/// One thread for each sample. It reads them into `results`, or resets them if that is null.
template <class OpCall>
CMPSHIM_KERNEL(kSamples, 1)
void observe_kernel(const SamplingParams<OpCall> params) {
  Output out = params.output;
  if constexpr (requires { params.view.tensor(0); }) out.data = params.view.tensor(thread_index());
  if (params.results == nullptr) {
    store_element(out.data, out.type, params.view.place(thread_index()), as_float(0x7ff80000U));
  } else if constexpr (requires { params.view.observe(0); }) {
    params.results->observed[thread_index()] = params.view.observe(thread_index());
  } else {
    params.results->observed[thread_index()] = load_element(out.data, out.type, params.view.place(thread_index()));
  }
}

template <class OpView, class OpCall>
void add_redirection(Reference& reference) {
  if constexpr (requires { &OpView::redirect; }) {
    reference.trial_bytes = [](const Call& call) { return OpView::trial_bytes(std::get<OpCall>(call)); };
    reference.redirect = [](Call& call, void* scratch) { return OpView::redirect(std::get<OpCall>(call), scratch); };
  } else {
    static_assert(!requires { &OpCall::is_repeatable; }, "its trials need somewhere else to write");
  }
}

template <class OpCall>
Reference reference_of() {
  Reference reference;
  reference.scan = [](const Call& any, Verification* results) {
    const auto& call = std::get<OpCall>(any);
    for (const Scanned& input : View<OpCall>{call}.inputs()) {
      if (const int error = scan_tensor(input, call.stream, results)) return error;
    }
    return 0;
  };
  reference.terms = [](const Call& any, Verification* results) {
    const auto& call = std::get<OpCall>(any);
    const SamplingParams<OpCall> params{{call}, {}, results};
    if constexpr (kHasPartials<OpCall>) {
      if (const int error = launch(reference_kernel<OpCall, true>, kSamples, kVerificationThreads, call.stream, params))
        return error;
    }
    return launch(reference_kernel<OpCall, false>, kSamples, kVerificationThreads, call.stream, params);
  };
  reference.samples = [](const Call& /*call*/, const Call& any, Verification* results) {
    const auto& trial = std::get<OpCall>(any);
    const View<OpCall> view{trial};
    return launch(observe_kernel<OpCall>, 1, kSamples, trial.stream, {view, view.output(), results});
  };
  add_redirection<View<OpCall>, OpCall>(reference);
  return reference;
}

}  // namespace cmpshim
