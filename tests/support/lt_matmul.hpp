// cuBLASLt's descriptors for a GemmCall, on the stack as PyTorch may have them.
#pragma once

#include <cublasLt.h>

#include "shim/ops/gemm.hpp"

namespace cmpshim::test {

inline cudaDataType cuda_type(DType type) { return std::array{CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F}[index_of(type)]; }

inline cublasComputeType_t compute_type(VendorMath math) {
  return std::array{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_PEDANTIC, CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_COMPUTE_16F,
                    CUBLAS_COMPUTE_16F_PEDANTIC}[index_of(math)];
}

/// Column-major, so their A is our B. A matrix with the other axis contiguous is given in row order, or for an input
/// with `transposes`, as a transposed one.
struct LtMatmul {
  cublasLtMatmulDescOpaque_t description{};
  cublasLtMatrixLayoutOpaque_t a{}, b{}, c{}, d{};

  explicit LtMatmul(const GemmCall& call, bool transposes = true) {
    const GemmProblem& p = call.problem;
    cublasLtMatmulDescInit(&description, compute_type(p.math), accumulates_in_f16(p.math) ? CUDA_R_16F : CUDA_R_32F);
    const auto input = [&](cublasLtMatrixLayoutOpaque_t& layout, auto attribute, auto rows, auto cols, Strides s) {
      const bool turn = transposes && (s.row != 1 || s.col < rows);
      set(attribute, turn ? CUBLAS_OP_T : CUBLAS_OP_N);
      describe(layout, p.input, turn ? cols : rows, turn ? rows : cols, turn ? transposed(s) : s, p.batch);
    };
    input(a, CUBLASLT_MATMUL_DESC_TRANSA, p.n, p.k, p.b);
    input(b, CUBLASLT_MATMUL_DESC_TRANSB, p.k, p.m, transposed(p.a));
    describe(c, p.output, p.n, p.m, transposed(p.c), p.batch);
    describe(d, p.output, p.n, p.m, transposed(p.d), p.batch);

    constexpr std::array<std::uint32_t, 3> kActivations{0, CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_GELU};
    const std::uint32_t epilogue =
        kActivations[index_of(p.activation)] | (call.bias != nullptr ? CUBLASLT_EPILOGUE_BIAS : 0);
    if (epilogue != 0) set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias);
    if (call.bias != nullptr && p.batch > 1) set(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, p.bias.batch);
    if (call.alpha.device != nullptr) set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    cublasLtMatmulDescSetAttribute(&description, attribute, static_cast<const void*>(&value), sizeof value);
  }

  template <class T>
  static void set(cublasLtMatrixLayoutOpaque_t& layout, cublasLtMatrixLayoutAttribute_t attribute, T value) {
    cublasLtMatrixLayoutSetAttribute(&layout, attribute, &value, sizeof value);
  }

 private:
  static void describe(cublasLtMatrixLayoutOpaque_t& layout, DType type, std::int64_t rows, std::int64_t cols,
                       Strides s, std::int64_t batch) {
    const bool column_major = s.row == 1 && s.col >= rows;
    cublasLtMatrixLayoutInit(&layout, cuda_type(type), rows, cols, column_major ? s.col : s.row);
    set(layout, CUBLASLT_MATRIX_LAYOUT_ORDER, column_major ? CUBLASLT_ORDER_COL : CUBLASLT_ORDER_ROW);
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, s.batch);
  }
};

}  // namespace cmpshim::test
