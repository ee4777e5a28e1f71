#include "kernels/core/product_reference.cuh"
#include "kernels/gemm/operands.cuh"

namespace cmpshim {

struct GemmView {
  explicit GemmView(const GemmCall& gemm) : call(gemm) {}
  GemmCall call;

  static std::size_t trial_bytes(const GemmCall& call);
  static int redirect(GemmCall& call, void* scratch);

  CMPSHIM_DEVICE std::int64_t depth() const { return call.problem.k; }
  CMPSHIM_DEVICE std::int64_t batch_of(unsigned sample) const {
    return sampled_position(sample, 2, call.problem.batch);
  }

  CMPSHIM_DEVICE Sampled<MatrixLayout> output(unsigned sample) const {
    return {epilogue_of(call, batch_of(sample)), static_cast<int>(sampled_position(sample, 0, call.problem.m)),
            static_cast<int>(sampled_position(sample, 1, call.problem.n))};
  }

  CMPSHIM_DEVICE double term(unsigned sample, std::int64_t k) const {
    const GemmProblem& p = call.problem;
    const auto factor = [&](const void* base, const Strides& s, std::int64_t row) -> double {
      return load_element(matrix_of(call, base, s, p.input, batch_of(sample)), p.input, row * s.row + k * s.col);
    };
    return mul(factor(call.a, p.a, sampled_position(sample, 0, p.m)),
               factor(call.b, p.b, sampled_position(sample, 1, p.n)));
  }

  /// Each warp takes lines along the contiguous axis.
  template <class Visit>
  CMPSHIM_DEVICE void scan(std::int64_t thread, int threads, Visit visit) const {
    const GemmProblem& p = call.problem;
    const auto scan_one = [&](const void* base, const Strides& strides, std::int64_t rows, Word bit) {
      const bool along_k = strides.col == 1 || rows == 1;
      const Strides s = along_k ? strides : transposed(strides);
      const std::int64_t lines = along_k ? rows : p.k;
      for (std::int64_t line = thread / 32; line < p.batch * lines; line += threads / 32) {
        const void* matrix = matrix_of(call, base, strides, p.input, line / lines);
        const std::int64_t start = line % lines * s.row;
        for (std::int64_t i = thread % 32; i < (along_k ? p.k : rows); i += 32)
          visit(load_element(matrix, p.input, start + i * s.col), bit);
      }
    };
    scan_one(call.a, p.a, p.m, kNonzeroInFirst);
    scan_one(call.b, p.b, p.n, kNonzeroInSecond);
  }
};

struct PointerParams {
  void** pointers;
  char* first;
  std::int64_t stride, count;
};

CMPSHIM_KERNEL(kVerificationThreads, 1)
void fill_pointers(const PointerParams params) {
  const std::int64_t i = std::int64_t{block_index()} * kVerificationThreads + thread_index();
  if (i < params.count) params.pointers[i] = params.first + i * params.stride;
}

namespace {

/// Of one matrix, if they are given by pointers.
Span output_span(const GemmCall& call) {
  const GemmProblem& p = call.problem;
  return span_of(call.d, p.d, p.output, p.m, p.n, p.pointer_arrays ? 1 : p.batch);
}

std::size_t output_bytes(const GemmCall& call) {
  const Span span = output_span(call);
  return ceil_div(span.end - span.begin, kScratchAlignment) * kScratchAlignment;
}

}  // namespace

std::size_t GemmView::trial_bytes(const GemmCall& call) {
  const auto batch = static_cast<std::size_t>(call.problem.batch);
  return call.problem.pointer_arrays ? batch * (output_bytes(call) + sizeof(void*))
                                     : output_bytes(call) + kScratchAlignment;
}

int GemmView::redirect(GemmCall& call, void* scratch) {
  const bool c_is_d = call.c == call.d;
  int error = 0;
  if (call.problem.pointer_arrays) {
    auto* first = static_cast<char*>(scratch);
    const auto stride = static_cast<std::int64_t>(output_bytes(call));
    const PointerParams params{reinterpret_cast<void**>(first + call.problem.batch * stride), first, stride,
                               call.problem.batch};
    error = launch(fill_pointers, ceil_div<std::int64_t>(params.count, kVerificationThreads), kVerificationThreads,
                   call.stream, params);
    call.d = params.pointers;
  } else {
    call.d = place_in_scratch(scratch, call.d, output_span(call));
  }
  if (c_is_d) call.c = call.d;
  return error;
}

Reference gemm_reference() { return product_reference<GemmView, GemmCall>(); }

}  // namespace cmpshim
