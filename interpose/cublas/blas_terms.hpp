// From the terms that cuBLAS and cuBLASLt share to a GemmCall. Whatever is invalid or unknown gives nothing.
#pragma once

#include <cublas_v2.h>

#include <optional>

#include "shim/dispatch/dispatcher.hpp"

namespace cmpshim::blas {

/// A matrix as the product uses it, after any transposition.
struct Matrix {
  const void* data = nullptr;
  cudaDataType type = CUDA_R_32F;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  Strides strides;
};

/// The op(X) of a stored column-major matrix.
std::optional<Matrix> apply(cublasOperation_t op, const Matrix& stored);

/// D = alpha * A * B + beta * C.
struct Product {
  Matrix a, b, c, d;
  std::int64_t batch = 1;
  bool pointer_arrays = false;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  const void* alpha = nullptr;
  const void* beta = nullptr;
  bool scalars_on_device = false;
  Stream stream = nullptr;
};

std::optional<GemmCall> to_gemm(const Product& product);

cublasComputeType_t half_compute_type(VendorMath math);

/// alpha and beta, for a call that accumulates in fp16.
struct HalfScalars {
  explicit HalfScalars(const GemmCall& call)
      : alpha(__float2half(call.alpha.value)), beta(__float2half(call.beta.value)) {}
  __half alpha, beta;
};

using GetProperty = cublasStatus_t (*)(libraryPropertyType, int*);
Library describe_library(GetProperty get_property);

}  // namespace cmpshim::blas
