// One decoder for each cuBLAS prototype. Each has the vendor's parameter list, and only gathers the arguments.
#pragma once

#include <cublas_v2.h>

#include <cstdint>
#include <type_traits>

namespace cmpshim::cublas {

/// A matrix with its leading dimension, or a vector with its increment.
struct Operand {
  const void* data;
  cudaDataType type;
  std::int64_t step;
  std::int64_t batch_stride = 0;
};

struct Arguments {
  cublasHandle_t handle;
  cublasOperation_t op_a, op_b;
  std::int64_t m, n, k;
  const void* alpha;
  const void* beta;
  Operand a, b, c;
  cublasComputeType_t compute;
  cublasGemmAlgo_t algo = CUBLAS_GEMM_DEFAULT;
  std::int64_t batch = 1;
  bool pointer_arrays = false;
  bool vectors = false;  ///< gemv: A is stored m x n, b is x, and c is y
};

template <class T>
inline constexpr cudaDataType kType = std::is_same_v<T, float> ? CUDA_R_32F : CUDA_R_16F;
template <class T>
inline constexpr cublasComputeType_t kCompute = std::is_same_v<T, float> ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_16F;

inline Arguments strided(Arguments call, long long a, long long b, long long c, std::int64_t batch) {
  call.a.batch_stride = a;
  call.b.batch_stride = b;
  call.c.batch_stride = c;
  call.batch = batch;
  return call;
}

inline Arguments in_arrays(Arguments call, const void* a, const void* b, const void* c, std::int64_t batch) {
  call.a.data = a;
  call.b.data = b;
  call.c.data = c;
  call.batch = batch;
  call.pointer_arrays = true;
  return call;
}

template <class Int>
Arguments gemm_ex(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, Int m, Int n, Int k,
                  const void* alpha, const void* a, cudaDataType a_type, Int lda, const void* b, cudaDataType b_type,
                  Int ldb, const void* beta, void* c, cudaDataType c_type, Int ldc, cublasComputeType_t compute,
                  cublasGemmAlgo_t algo) {
  return {handle,           op_a,    op_b, m, n, k, alpha, beta, {a, a_type, lda}, {b, b_type, ldb},
          {c, c_type, ldc}, compute, algo};
}

template <class Int>
Arguments gemm_batched_ex(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, Int m, Int n, Int k,
                          const void* alpha, const void* const* a, cudaDataType a_type, Int lda, const void* const* b,
                          cudaDataType b_type, Int ldb, const void* beta, void* const* c, cudaDataType c_type, Int ldc,
                          Int batch, cublasComputeType_t compute, cublasGemmAlgo_t algo) {
  return in_arrays(gemm_ex(handle, op_a, op_b, m, n, k, alpha, {}, a_type, lda, {}, b_type, ldb, beta, {}, c_type, ldc,
                           compute, algo),
                   a, b, c, batch);
}

template <class Int>
Arguments gemm_strided_ex(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, Int m, Int n, Int k,
                          const void* alpha, const void* a, cudaDataType a_type, Int lda, long long stride_a,
                          const void* b, cudaDataType b_type, Int ldb, long long stride_b, const void* beta, void* c,
                          cudaDataType c_type, Int ldc, long long stride_c, Int batch, cublasComputeType_t compute,
                          cublasGemmAlgo_t algo) {
  return strided(
      gemm_ex(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute, algo),
      stride_a, stride_b, stride_c, batch);
}

template <class Int>
Arguments sgemm_ex(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, Int m, Int n, Int k,
                   const float* alpha, const void* a, cudaDataType a_type, Int lda, const void* b, cudaDataType b_type,
                   Int ldb, const float* beta, void* c, cudaDataType c_type, Int ldc) {
  return gemm_ex(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc,
                 CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

template <class T, class Int>
Arguments gemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, Int m, Int n, Int k,
               const T* alpha, const T* a, Int lda, const T* b, Int ldb, const T* beta, T* c, Int ldc) {
  return gemm_ex(handle, op_a, op_b, m, n, k, alpha, a, kType<T>, lda, b, kType<T>, ldb, beta, c, kType<T>, ldc,
                 kCompute<T>, CUBLAS_GEMM_DEFAULT);
}

template <class T, class Int>
Arguments gemm_batched(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, Int m, Int n, Int k,
                       const T* alpha, const T* const* a, Int lda, const T* const* b, Int ldb, const T* beta,
                       T* const* c, Int ldc, Int batch) {
  return in_arrays(gemm<T>(handle, op_a, op_b, m, n, k, alpha, {}, lda, {}, ldb, beta, {}, ldc), a, b, c, batch);
}

template <class T, class Int>
Arguments gemm_strided(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, Int m, Int n, Int k,
                       const T* alpha, const T* a, Int lda, long long stride_a, const T* b, Int ldb, long long stride_b,
                       const T* beta, T* c, Int ldc, long long stride_c, Int batch) {
  return strided(gemm(handle, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc), stride_a, stride_b, stride_c,
                 batch);
}

template <class Int>
Arguments gemv(cublasHandle_t handle, cublasOperation_t op, Int m, Int n, const float* alpha, const float* a, Int lda,
               const float* x, Int incx, const float* beta, float* y, Int incy) {
  Arguments call = gemm(handle, op, CUBLAS_OP_N, m, n, Int{0}, alpha, a, lda, x, incx, beta, y, incy);
  call.vectors = true;
  return call;
}

template <class Int>
Arguments gemv_batched(cublasHandle_t handle, cublasOperation_t op, Int m, Int n, const float* alpha,
                       const float* const* a, Int lda, const float* const* x, Int incx, const float* beta,
                       float* const* y, Int incy, Int batch) {
  return in_arrays(gemv(handle, op, m, n, alpha, {}, lda, {}, incx, beta, {}, incy), a, x, y, batch);
}

template <class Int>
Arguments gemv_strided(cublasHandle_t handle, cublasOperation_t op, Int m, Int n, const float* alpha, const float* a,
                       Int lda, long long stride_a, const float* x, Int incx, long long stride_x, const float* beta,
                       float* y, Int incy, long long stride_y, Int batch) {
  return strided(gemv(handle, op, m, n, alpha, a, lda, x, incx, beta, y, incy), stride_a, stride_x, stride_y, batch);
}

}  // namespace cmpshim::cublas
