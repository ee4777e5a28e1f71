#include <cstring>

#include "interpose/cublas/blas_terms.hpp"
#include "interpose/cublas/cublas.hpp"
#include "interpose/raw_args.hpp"

namespace cmpshim::cublas {
namespace {

/// op(X), which is to be rows x cols.
std::optional<blas::Matrix> matrix(const Operand& x, cublasOperation_t op, std::int64_t rows, std::int64_t cols) {
  if (op != CUBLAS_OP_N) std::swap(rows, cols);
  if (x.step < rows) return std::nullopt;
  return blas::apply(op, {x.data, x.type, rows, cols, {1, x.step, x.batch_stride}});
}

/// With a negative increment, BLAS starts at the far end. That cannot be applied to pointers in device memory.
std::optional<blas::Matrix> vector(const Operand& x, std::int64_t length, bool pointer_arrays) {
  if (x.step == 0 || x.data == nullptr || length <= 0 || (x.step < 0 && pointer_arrays)) return std::nullopt;
  const float* first = static_cast<const float*>(x.data) + (x.step < 0 ? (1 - length) * x.step : 0);
  return blas::Matrix{first, x.type, length, 1, {x.step, 0, x.batch_stride}};
}

bool is_known(cublasGemmAlgo_t algo) {
  return (algo >= CUBLAS_GEMM_DEFAULT && algo <= CUBLAS_GEMM_ALGO23) ||
         (algo >= CUBLAS_GEMM_DEFAULT_TENSOR_OP && algo <= CUBLAS_GEMM_ALGO15_TENSOR_OP);
}

/// The handle's math mode refines the plain compute types.
cublasComputeType_t effective_compute(const Arguments& call, cublasMath_t math) {
  constexpr int kModeBits = 7;  // the higher ones are flags
  const int mode = math & kModeBits;
  if (mode == CUBLAS_PEDANTIC_MATH) {
    if (call.compute == CUBLAS_COMPUTE_16F) return CUBLAS_COMPUTE_16F_PEDANTIC;
    const bool fp32 = call.compute == CUBLAS_COMPUTE_32F ||
                      (call.a.type == CUDA_R_32F && call.compute >= CUBLAS_COMPUTE_32F_FAST_16F &&
                       call.compute <= CUBLAS_COMPUTE_32F_FAST_TF32);
    return fp32 ? CUBLAS_COMPUTE_32F_PEDANTIC : call.compute;
  }
  const bool tensor = mode == CUBLAS_TF32_TENSOR_OP_MATH || mode == CUBLAS_TENSOR_OP_MATH;
  if (tensor && !call.vectors && call.a.type == CUDA_R_32F && call.compute == CUBLAS_COMPUTE_32F) {
    return CUBLAS_COMPUTE_32F_FAST_TF32;
  }
  return call.compute;
}

}  // namespace

std::optional<GemmCall> to_gemm(const Arguments& call, const HandleState& state) {
  std::optional<blas::Matrix> a;
  std::optional<blas::Matrix> b;
  std::optional<blas::Matrix> c;
  if (call.vectors) {
    const auto [rows, cols] = call.op_a == CUBLAS_OP_N ? std::pair(call.m, call.n) : std::pair(call.n, call.m);
    a = matrix(call.a, call.op_a, rows, cols);
    b = vector(call.b, cols, call.pointer_arrays);
    c = vector(call.c, rows, call.pointer_arrays);
  } else {
    a = matrix(call.a, call.op_a, call.m, call.k);
    b = matrix(call.b, call.op_b, call.k, call.n);
    c = matrix(call.c, CUBLAS_OP_N, call.m, call.n);
  }
  if (!a || !b || !c || !is_known(call.algo)) return std::nullopt;
  return blas::to_gemm({*a, *b, *c, *c, call.batch, call.pointer_arrays, effective_compute(call, state.math),
                        call.alpha, call.beta, state.pointer_mode == CUBLAS_POINTER_MODE_DEVICE, state.stream});
}

[[gnu::hot]] std::uint64_t fast_hash(const Arguments& x, const HandleState& state) {
  if (x.m <= 0 || x.n <= 0 || x.k <= 0 || x.batch <= 0 || x.beta == nullptr) return 0;
  std::uint16_t beta = 0;  // the end that holds its exponent
  if (state.pointer_mode == CUBLAS_POINTER_MODE_HOST)
    std::memcpy(&beta, static_cast<const char*>(x.beta) + (x.compute >= CUBLAS_COMPUTE_32F ? 2 : 0), sizeof beta);
  const auto hash_of = [](auto... parts) {
    std::uint64_t hash = 1;
    ((hash = mixed(hash, static_cast<std::uint64_t>(parts))), ...);
    return hash;
  };
  return hash_of(x.m, x.n, x.k, x.batch, x.op_a, x.op_b, x.a.type, x.c.type, x.compute, state.math, state.pointer_mode,
                 beta, x.a.step, x.b.step, x.c.step, x.a.batch_stride, x.b.batch_stride, x.c.batch_stride,
                 x.pointer_arrays, (to_word(x.a.data) | to_word(x.b.data) | to_word(x.c.data)) % 16);
}

}  // namespace cmpshim::cublas
