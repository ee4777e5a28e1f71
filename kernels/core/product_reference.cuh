// The `Reference` of an operation whose outputs are sums of products with an epilogue.
//
// A `Product` shows one call. `output(sample)` is a Sampled; `term(sample, k)` one product of that output, for k below
// `depth()`; `scan(thread, threads, visit)` calls visit(value, Seen bit) for this thread's share of the two inputs.
#pragma once

#include "kernels/core/reference.cuh"

namespace cmpshim {

template <class Layout>
struct Sampled {
  Epilogue<Layout> epilogue;
  int row, col;
};

template <class Product>
struct VerificationParams {
  Product view;
  Product trial;
  Verification* results;
  int blocks;
};

template <class Product>
CMPSHIM_KERNEL(kVerificationThreads, 1)
void scan_kernel(const VerificationParams<Product> params) {
  Word seen = 0;
  if (params.view.output(0).epilogue.alpha != 0) {
    params.view.scan(std::int64_t{block_index()} * kVerificationThreads + thread_index(),
                     params.blocks * kVerificationThreads, [&](float value, Word nonzero) {
                       seen |= !(fabsf(value) <= kFloatMax) ? Word{kNotFinite} : value != 0 ? nonzero : 0;
                     });
  }
  for (Word bit = 1; bit <= kNotFinite; bit *= 2) {
    if (barrier_any((seen & bit) != 0) && thread_index() == 0) atomic_or(&params.results->seen, bit);
  }
}

/// One block for each sample.
template <class Product>
CMPSHIM_KERNEL(kVerificationThreads, 1)
void terms_kernel(const VerificationParams<Product> params) {
  const auto at = params.view.output(block_index());
  ReferenceSums terms{};
  const auto add_terms = [&](const ReferenceSums& more) {
    terms = {add(terms.sum, more.sum), add(terms.magnitudes, more.magnitudes), add(terms.squares, more.squares)};
  };
  const auto add_term = [&](double term) { add_terms({term, fabs(term), mul(term, term)}); };
  for (std::int64_t k = thread_index(); k < params.view.depth(); k += kVerificationThreads) {
    add_term(mul(params.view.term(block_index(), k), double{at.epilogue.alpha}));
  }
  auto& shares = shared_memory<ReferenceSums[kVerificationThreads]>();
  shares[thread_index()] = terms;
  barrier();
  if (thread_index() != 0) return;
  for (int i = 1; i < kVerificationThreads; ++i) add_terms(shares[i]);
  add_term(mul(double{at.epilogue.beta}, double{at.epilogue.c_at(at.row, at.col)}));
  add_term(at.epilogue.bias_at(at.row, at.col));
  params.results->terms[block_index()] = terms;
}

/// One thread for each sample. It reads them into `results`, or resets them if that is null.
template <class Product>
CMPSHIM_KERNEL(kSamples, 1)
void samples_kernel(const VerificationParams<Product> params) {
  const auto at = params.trial.output(thread_index());
  const auto& out = at.epilogue;
  const std::int64_t index = out.layout.d(at.row, at.col);
  if (params.results != nullptr) {
    params.results->observed[thread_index()] = load_element(out.d, out.type, index);
  } else {
    const bool reads_old = out.c == out.d && out.beta != 0;
    store_element(out.d, out.type, index,
                  reads_old ? params.view.output(thread_index()).epilogue.c_at(at.row, at.col) : as_float(0x7fc00000U));
  }
}

template <class Product, class OpCall>
VerificationParams<Product> params_for(const Call& call, const Call& trial, Verification* results, int blocks = 0) {
  return {Product(std::get<OpCall>(call)), Product(std::get<OpCall>(trial)), results, blocks};
}

template <class Product, class OpCall>
Reference product_reference() {
  Reference reference;
  reference.scan = [](const Call& any, Verification* results) {
    const auto& call = std::get<OpCall>(any);
    const int blocks = static_cast<int>(std::clamp(least_bytes(call.problem) / 16384, 1.0, 2048.0));
    return launch(scan_kernel<Product>, blocks, kVerificationThreads, call.stream,
                  params_for<Product, OpCall>(any, any, results, blocks));
  };
  reference.terms = [](const Call& call, Verification* results) {
    const Stream stream = std::get<OpCall>(call).stream;
    return launch(terms_kernel<Product>, kSamples, kVerificationThreads, stream,
                  params_for<Product, OpCall>(call, call, results));
  };
  reference.samples = [](const Call& call, const Call& trial, Verification* results) {
    return launch(samples_kernel<Product>, 1, kSamples, std::get<OpCall>(call).stream,
                  params_for<Product, OpCall>(call, trial, results));
  };
  add_redirection<Product, OpCall>(reference);
  return reference;
}

inline constexpr std::size_t kScratchAlignment = 256;

/// Where `output`, which covers `span`, lies in scratch if it is to keep its alignment.
inline void* place_in_scratch(void* scratch, const void* output, const Span& span) {
  return static_cast<char*>(scratch) + span.begin % kScratchAlignment +
         (reinterpret_cast<std::uintptr_t>(output) - span.begin);
}

}  // namespace cmpshim
