// The kernels behind kernels/device/verification.hpp, for any operation.
//
// A `View` shows one call. `output(sample)` is a Sampled; `term(sample, k)` one product of that output, for k below
// `depth()`; `scan(thread, threads, visit)` calls visit(value, Seen bit) for this thread's share of the two inputs.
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

template <class Layout>
struct Sampled {
  Epilogue<Layout> epilogue;
  int row, col;
};

template <class View>
struct VerificationParams {
  View view;
  View trial;
  Verification* results;
  int blocks;
};

template <class View>
CMPSHIM_KERNEL(kVerificationThreads, 1)
void scan_kernel(const VerificationParams<View> params) {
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
template <class View>
CMPSHIM_KERNEL(kVerificationThreads, 1)
void terms_kernel(const VerificationParams<View> params) {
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
template <class View>
CMPSHIM_KERNEL(kSamples, 1)
void samples_kernel(const VerificationParams<View> params) {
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

template <class View, class OpCall>
struct Verifier {
  static int scan(const OpCall& call, Verification* results) {
    const int blocks = static_cast<int>(std::clamp(least_bytes(call.problem) / 16384, 1.0, 2048.0));
    return launch(scan_kernel<View>, blocks, kVerificationThreads, call.stream, params(call, call, results, blocks));
  }

  static int terms(const OpCall& call, Verification* results) {
    return launch(terms_kernel<View>, kSamples, kVerificationThreads, call.stream, params(call, call, results));
  }

  static int samples(const OpCall& call, const OpCall& trial, Verification* results) {
    return launch(samples_kernel<View>, 1, kSamples, call.stream, params(call, trial, results));
  }

 private:
  static VerificationParams<View> params(const OpCall& call, const OpCall& trial, Verification* results,
                                         int blocks = 0) {
    return {View(call), View(trial), results, blocks};
  }
};

inline constexpr std::size_t kScratchAlignment = 256;

/// Where `output`, which covers `span`, lies in scratch if it is to keep its alignment.
inline void* place_in_scratch(void* scratch, const void* output, const Span& span) {
  return static_cast<char*>(scratch) + span.begin % kScratchAlignment +
         (reinterpret_cast<std::uintptr_t>(output) - span.begin);
}

}  // namespace cmpshim
