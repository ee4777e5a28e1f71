#include <algorithm>

#include "interpose/cublas/blas_terms.hpp"
#include "interpose/cublas/cublas.hpp"
#include "interpose/process.hpp"
#include "interpose/raw_args.hpp"
#include "interpose/vendor_functions.hpp"

namespace cmpshim::cublas {
namespace {

struct Functions {
  decltype(&cublasGetStream_v2) get_stream;
  decltype(&cublasGetPointerMode_v2) get_pointer_mode;
  decltype(&cublasGetMathMode) get_math_mode;
  blas::GetProperty get_property;

  static Functions find(void* library) {
    return {CMPSHIM_FIND(library, cublasGetStream_v2), CMPSHIM_FIND(library, cublasGetPointerMode_v2),
            CMPSHIM_FIND(library, cublasGetMathMode), CMPSHIM_FIND(library, cublasGetProperty)};
  }

  [[nodiscard]] bool is_complete() const {
    return get_stream != nullptr && get_pointer_mode != nullptr && get_math_mode != nullptr && get_property != nullptr;
  }
};

/// Without the stream, which the fast hash does not need.
std::optional<HandleState> modes_of(const Functions* functions, cublasHandle_t handle) {
  HandleState state;
  const bool known = functions != nullptr && handle != nullptr &&
                     functions->get_pointer_mode(handle, &state.pointer_mode) == CUBLAS_STATUS_SUCCESS &&
                     functions->get_math_mode(handle, &state.math) == CUBLAS_STATUS_SUCCESS;
  return known ? std::optional(state) : std::nullopt;
}

int run_in_f16(const InterceptedCall& intercepted, const Arguments& x, const GemmCall& call) {
  if (std::max({x.m, x.n, x.k, x.a.step, x.b.step, x.c.step, x.batch}) > std::numeric_limits<int>::max()) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const blas::HalfScalars scalars(call);
  const cublasComputeType_t compute = blas::half_compute_type(call.problem.math);
  if (x.pointer_arrays) {
    return forward_typed(intercepted, Symbol::cublasGemmBatchedEx, x.handle, x.op_a, x.op_b, x.m, x.n, x.k,
                         &scalars.alpha, x.a.data, x.a.type, x.a.step, x.b.data, x.b.type, x.b.step, &scalars.beta,
                         call.d, x.c.type, x.c.step, x.batch, compute, CUBLAS_GEMM_DEFAULT);
  }
  return forward_typed(intercepted, Symbol::cublasGemmStridedBatchedEx, x.handle, x.op_a, x.op_b, x.m, x.n, x.k,
                       &scalars.alpha, x.a.data, x.a.type, x.a.step, x.a.batch_stride, x.b.data, x.b.type, x.b.step,
                       x.b.batch_stride, &scalars.beta, call.d, x.c.type, x.c.step, x.c.batch_stride, x.batch, compute,
                       CUBLAS_GEMM_DEFAULT);
}

[[gnu::noinline]] int dispatch(Process& process, const InterceptedCall& intercepted, const Arguments& arguments,
                               Layout layout, std::optional<HandleState> state, std::uint64_t hash) {
  const auto* functions = functions_of<Functions>(intercepted);
  std::optional<GemmCall> original;
  const auto decode = [&] {
    if (state && functions->get_stream(arguments.handle, &state->stream) == CUBLAS_STATUS_SUCCESS)
      original = to_gemm(arguments, *state);
    return std::optional<Call>(original);
  };
  const auto vendor = [&](const Call& call) {
    const auto& gemm = std::get<GemmCall>(call);
    if (gemm.problem.math != original->problem.math) return run_in_f16(intercepted, arguments, gemm);
    if (gemm.d == original->d) return intercepted.pass_on();
    RawArgs words{};
    std::copy_n(intercepted.arguments, layout.count, words.begin());
    words[layout.output] += to_word(gemm.d) - to_word(original->d);
    return intercepted.forward(intercepted.copy, intercepted.symbol, words.data());
  };
  const auto describe = [&] { return blas::describe_library(functions->get_property); };
  return process.intercept(intercepted, Op::gemm, decode, describe, Vendor(&vendor), {}, hash,
                           state.value_or(HandleState()).loosest());
}

}  // namespace

[[gnu::hot, gnu::flatten]] int intercept(const InterceptedCall& intercepted, const Arguments& arguments,
                                         Layout layout) {
  Process* process = Process::get();
  if (process == nullptr) return intercepted.pass_on();
  const std::optional<HandleState> state = modes_of(functions_of<Functions>(intercepted), arguments.handle);
  const std::uint64_t hash = state ? fast_hash(arguments, *state) : 0;
  if (process->passes_through(intercepted, Op::gemm, hash)) return intercepted.pass_on();
  return dispatch(*process, intercepted, arguments, layout, state, hash);
}

}  // namespace cmpshim::cublas
