#include "interpose/cublas/blas_terms.hpp"
#include "interpose/cublaslt/cublaslt.hpp"
#include "interpose/process.hpp"
#include "interpose/raw_args.hpp"
#include "interpose/vendor_functions.hpp"

namespace cmpshim::cublaslt {
namespace {

/// The product of this thread's last search for an algorithm, if that forbade sums in reduced precision.
constinit thread_local cublasLtMatmulDesc_t wants_exact = nullptr;

int forward(const InterceptedCall& intercepted, const Arguments& x) {
  return forward_typed(intercepted, Symbol::cublasLtMatmul, x.handle, x.description, x.alpha, x.a, x.a_layout, x.b,
                       x.b_layout, x.beta, x.c, x.c_layout, x.d, x.d_layout, x.algo, x.workspace, x.workspace_size,
                       x.stream);
}

/// The caller's descriptor may be shared between threads, so this builds another. The caller's algorithm was chosen
/// for its own arithmetic, and is dropped.
int run_in_f16(const InterceptedCall& intercepted, const Functions& functions, Arguments x, const GemmCall& call) {
  cublasLtMatmulDesc_t description = nullptr;
  int status = functions.create(&description, blas::half_compute_type(call.problem.math), CUDA_R_16F);
  if (status != CUBLAS_STATUS_SUCCESS) return status;
  for (const auto attribute : {CUBLASLT_MATMUL_DESC_TRANSA, CUBLASLT_MATMUL_DESC_TRANSB, CUBLASLT_MATMUL_DESC_EPILOGUE,
                               CUBLASLT_MATMUL_DESC_BIAS_POINTER, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE}) {
    std::uint64_t value = 0;
    std::size_t size = 0;
    if (status == 0) status = functions.get(x.description, attribute, nullptr, 0, &size);
    if (status == 0) status = functions.get(x.description, attribute, &value, std::min(size, sizeof value), &size);
    if (status == 0) status = functions.set(description, attribute, &value, size);
  }
  const blas::HalfScalars scalars(call);
  x.description = description;
  x.alpha = &scalars.alpha;
  x.beta = &scalars.beta;
  x.algo = nullptr;
  if (status == 0) status = forward(intercepted, x);
  functions.destroy(description);
  return status;
}

[[gnu::noinline]] int dispatch(Process& process, const InterceptedCall& intercepted, const Functions* functions,
                               const Arguments& arguments, std::uint64_t hash) {
  VendorMath math{};
  const auto decode = [&] {
    const auto call = functions == nullptr ? std::nullopt : to_gemm(*functions, arguments);
    if (call) math = call->problem.math;
    return std::optional<Call>(call);
  };
  const auto vendor = [&](const Call& call) {
    const auto& gemm = std::get<GemmCall>(call);
    Arguments changed = arguments;
    changed.c = gemm.c;
    changed.d = gemm.d;
    return gemm.problem.math == math ? forward(intercepted, changed)
                                     : run_in_f16(intercepted, *functions, changed, gemm);
  };
  return process.intercept(
      intercepted, Op::gemm, decode, [&] { return blas::describe_library(functions->get_property); }, Vendor(&vendor),
      [&] { return vendor_accepts(*functions, arguments); }, hash,
      arguments.description == wants_exact ? Precision::exact : Precision::fast);
}

}  // namespace

[[gnu::hot, gnu::flatten]] int intercept(const InterceptedCall& intercepted, const Arguments& arguments) {
  Process* process = Process::get();
  if (process == nullptr) return intercepted.pass_on();
  const auto* functions = functions_of<Functions>(intercepted);
  const std::uint64_t hash = functions == nullptr ? 0 : fast_hash(*functions, arguments);
  if (process->passes_through(intercepted, Op::gemm, hash)) return intercepted.pass_on();
  return dispatch(*process, intercepted, functions, arguments, hash);
}

[[gnu::hot, gnu::flatten]] int intercept(const InterceptedCall& intercepted, const Search& search) {
  const int status = intercepted.pass_on();
  const auto* functions = status == CUBLAS_STATUS_SUCCESS ? functions_of<Functions>(intercepted) : nullptr;
  wants_exact = functions != nullptr && forbids_reduced_precision(*functions, search) ? search.description : nullptr;
  return status;
}

}  // namespace cmpshim::cublaslt
