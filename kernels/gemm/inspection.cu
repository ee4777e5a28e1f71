#include <algorithm>

#include "kernels/device/inspection.hpp"
#include "kernels/gemm/operands.cuh"

namespace cmpshim {
namespace {

constexpr int kThreads = 128;
constexpr std::size_t kAlignment = 256;

struct Position {
  int row, col;
  std::int64_t batch;
};

/// The first eight samples are the corners, where a fault at an edge would show.
CMPSHIM_DEVICE Position position_of(const GemmProblem& p, unsigned sample) {
  const auto pick = [&](unsigned axis, std::int64_t extent) -> std::int64_t {
    if (sample < 8) return (sample >> axis & 1) != 0 ? extent - 1 : 0;
    std::uint64_t hash = (3 * sample + axis) * 0x9e3779b97f4a7c15U;
    hash = (hash ^ (hash >> 31)) * 0xbf58476d1ce4e5b9U;
    return static_cast<std::int64_t>((hash >> 32) * static_cast<std::uint64_t>(extent) >> 32);
  };
  return {static_cast<int>(pick(0, p.m)), static_cast<int>(pick(1, p.n)), pick(2, p.batch)};
}

std::size_t rounded_up(std::size_t bytes) { return ceil_div(bytes, kAlignment) * kAlignment; }

Span output_span(const GemmCall& call) {
  const GemmProblem& p = call.problem;
  return span_of(call.d, p.d, p.output, p.m, p.n, p.pointer_arrays ? 1 : p.batch);
}

}  // namespace

struct ScanParams {
  GemmCall call;
  Inspection* results;
  int blocks;
};

/// Each warp takes lines along the contiguous axis.
CMPSHIM_KERNEL(kThreads, 1)
void gemm_scan(const ScanParams params) {
  const GemmProblem& p = params.call.problem;
  Word seen = 0;
  const auto scan = [&](const void* base, const Strides& strides, std::int64_t rows, Word nonzero) {
    const bool along_k = strides.col == 1 || rows == 1;
    const Strides s = along_k ? strides : transposed(strides);
    const std::int64_t lines = along_k ? rows : p.k;
    const std::int64_t length = along_k ? p.k : rows;
    const std::int64_t warp = (std::int64_t{block_index()} * kThreads + thread_index()) / 32;
    for (std::int64_t line = warp; line < p.batch * lines; line += params.blocks * kThreads / 32) {
      const void* matrix = matrix_of(params.call, base, strides, p.input, line / lines);
      const std::int64_t start = line % lines * s.row;
      for (std::int64_t i = thread_index() % 32; i < length; i += 32) {
        const float size = fabsf(load_element(matrix, p.input, start + i * s.col));
        seen |= !(size <= kFloatMax) ? Word{kNotFinite} : size > 0 ? nonzero : 0;
      }
    }
  };
  if (value_of(params.call, params.call.alpha) != 0) {
    scan(params.call.a, p.a, p.m, kNonzeroInFirst);
    scan(params.call.b, p.b, p.n, kNonzeroInSecond);
  }
  for (Word bit = 1; bit <= kNotFinite; bit *= 2) {
    if (barrier_any((seen & bit) != 0) && thread_index() == 0) atomic_or(&params.results->seen, bit);
  }
}

struct SampleParams {
  GemmCall call;
  GemmCall trial;
  Inspection* results;
};

/// One block for each sample.
CMPSHIM_KERNEL(kThreads, 1)
void gemm_terms(const SampleParams params) {
  const GemmCall& call = params.call;
  const GemmProblem& p = call.problem;
  const Position at = position_of(p, block_index());
  const void* a = matrix_of(call, call.a, p.a, p.input, at.batch);
  const void* b = matrix_of(call, call.b, p.b, p.input, at.batch);
  const auto epilogue = epilogue_of(call, at.batch);

  Terms terms{};
  const auto add_term = [&](double term) {
    terms = {add(terms.sum, term), add(terms.magnitudes, fabs(term)), add(terms.squares, mul(term, term))};
  };
  for (std::int64_t k = thread_index(); k < p.k; k += kThreads) {
    const double x = load_element(a, p.input, at.row * p.a.row + k * p.a.col);
    const double y = load_element(b, p.input, at.col * p.b.row + k * p.b.col);
    add_term(mul(mul(x, y), double{epilogue.alpha}));
  }
  auto& shares = shared_memory<Terms[kThreads]>();
  shares[thread_index()] = terms;
  barrier();
  if (thread_index() != 0) return;
  for (int i = 1; i < kThreads; ++i) {
    terms = {add(terms.sum, shares[i].sum), add(terms.magnitudes, shares[i].magnitudes),
             add(terms.squares, shares[i].squares)};
  }
  add_term(mul(double{epilogue.beta}, double{epilogue.c_at(at.row, at.col)}));
  add_term(epilogue.bias_at(at.row, at.col));
  params.results->terms[block_index()] = terms;
}

/// One thread for each sample. It reads them into `results`, or resets them if that is null.
CMPSHIM_KERNEL(kSamples, 1)
void gemm_samples(const SampleParams params) {
  const GemmProblem& p = params.call.problem;
  const Position at = position_of(p, thread_index());
  void* output = epilogue_of(params.trial, at.batch).d;
  const std::int64_t index = at.row * p.d.row + at.col * p.d.col;
  if (params.results != nullptr) {
    params.results->observed[thread_index()] = load_element(output, p.output, index);
  } else {
    const auto original = epilogue_of(params.call, at.batch);
    const bool reads_old = params.trial.c == params.trial.d && original.beta != 0;
    store_element(output, p.output, index, reads_old ? original.c_at(at.row, at.col) : as_float(0x7fc00000U));
  }
}

struct PointerParams {
  void** pointers;
  char* first;
  std::int64_t stride, count;
};

CMPSHIM_KERNEL(kThreads, 1)
void fill_pointers(const PointerParams params) {
  const std::int64_t i = std::int64_t{block_index()} * kThreads + thread_index();
  if (i < params.count) params.pointers[i] = params.first + i * params.stride;
}

int scan_inputs(const GemmCall& call, Inspection* results) {
  const int blocks = static_cast<int>(std::clamp(least_bytes(call.problem) / 16384, 1.0, 2048.0));
  return launch(gemm_scan, blocks, kThreads, call.stream, ScanParams{call, results, blocks});
}

int compute_terms(const GemmCall& call, Inspection* results) {
  return launch(gemm_terms, kSamples, kThreads, call.stream, SampleParams{call, call, results});
}

Activation activation_of(const GemmCall& call) { return call.problem.activation; }

int reset_samples(const GemmCall& call, const GemmCall& trial) {
  return launch(gemm_samples, 1, kSamples, call.stream, SampleParams{call, trial, nullptr});
}

int read_samples(const GemmCall& trial, Inspection* results) {
  return launch(gemm_samples, 1, kSamples, trial.stream, SampleParams{trial, trial, results});
}

std::size_t scratch_bytes(const GemmCall& call) {
  const Span span = output_span(call);
  const std::size_t bytes = rounded_up(span.end - span.begin);
  const auto batch = static_cast<std::size_t>(call.problem.batch);
  return call.problem.pointer_arrays ? batch * bytes + batch * sizeof(void*) : bytes + kAlignment;
}

int redirect_output(GemmCall& call, void* scratch) {
  const Span span = output_span(call);
  const bool c_is_d = call.c == call.d;
  auto* first = static_cast<char*>(scratch);
  int error = 0;
  if (call.problem.pointer_arrays) {
    const auto stride = static_cast<std::int64_t>(rounded_up(span.end - span.begin));
    const PointerParams params{reinterpret_cast<void**>(first + call.problem.batch * stride), first, stride,
                               call.problem.batch};
    error = launch(fill_pointers, ceil_div<std::int64_t>(params.count, kThreads), kThreads, call.stream, params);
    call.d = static_cast<void*>(params.pointers);
  } else {
    call.d = first + span.begin % kAlignment + (reinterpret_cast<std::uintptr_t>(call.d) - span.begin);
  }
  if (c_is_d) call.c = call.d;
  return error;
}

}  // namespace cmpshim
