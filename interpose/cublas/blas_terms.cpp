#include "interpose/cublas/blas_terms.hpp"

#include <cstring>

#include "kernels/candidates.hpp"

namespace cmpshim::blas {
namespace {

std::optional<DType> dtype_of(cudaDataType type) {
  if (type == CUDA_R_16F) return DType::f16;
  if (type == CUDA_R_16BF) return DType::bf16;
  if (type == CUDA_R_32F) return DType::f32;
  return std::nullopt;
}

/// Only for the combinations of types that the vendor documents.
std::optional<VendorMath> math_of(cublasComputeType_t compute, DType input, DType output) {
  switch (compute) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC:
      if (input != DType::f16 || output != DType::f16) return std::nullopt;
      return compute == CUBLAS_COMPUTE_16F ? VendorMath::f16 : VendorMath::f16_pedantic;
    case CUBLAS_COMPUTE_32F:
      return VendorMath::f32;
    case CUBLAS_COMPUTE_32F_PEDANTIC:
      return VendorMath::f32_pedantic;
    case CUBLAS_COMPUTE_32F_FAST_16F:
    case CUBLAS_COMPUTE_32F_FAST_16BF:
    case CUBLAS_COMPUTE_32F_FAST_TF32:
      return input == DType::f32 ? std::optional(VendorMath::tf32) : std::nullopt;
    default:
      return std::nullopt;
  }
}

Scalar scalar_of(const void* pointer, bool on_device, VendorMath math) {
  if (on_device) return {0, pointer};
  if (accumulates_in_f16(math)) {
    __half_raw half{};
    std::memcpy(&half.x, pointer, sizeof half.x);
    return {__half2float(half), nullptr};
  }
  Scalar scalar;
  std::memcpy(&scalar.value, pointer, sizeof scalar.value);
  return scalar;
}

bool is_usable(const void* pointer, std::size_t alignment) {
  return pointer != nullptr && (reinterpret_cast<std::uintptr_t>(pointer) & (alignment - 1)) == 0;
}

}  // namespace

std::optional<Matrix> apply(cublasOperation_t op, const Matrix& stored) {
  if (op == CUBLAS_OP_N) return stored;
  if (op != CUBLAS_OP_T && op != CUBLAS_OP_C) return std::nullopt;
  return Matrix{stored.data, stored.type, stored.cols, stored.rows, transposed(stored.strides)};
}

std::optional<GemmCall> to_gemm(const Product& product) {
  const auto& [a, b, c, d] = std::tie(product.a, product.b, product.c, product.d);
  const auto input = dtype_of(a.type);
  const auto output = dtype_of(d.type);
  if (!input || !output || b.type != a.type || c.type != d.type || (output != input && output != DType::f32)) return {};
  const auto math = math_of(product.compute, *input, *output);
  if (!math || product.alpha == nullptr || product.beta == nullptr) return {};

  if (d.rows <= 0 || d.cols <= 0 || a.cols <= 0 || product.batch <= 0) return {};
  if (a.rows != d.rows || b.cols != d.cols || a.cols != b.rows || c.rows != d.rows || c.cols != d.cols) return {};
  // Outputs that overlap have no defined result.
  if (product.batch > 1 && !product.pointer_arrays && d.strides.batch == 0) return {};

  GemmCall call;
  call.problem = {d.cols,
                  d.rows,
                  a.cols,
                  product.batch,
                  transposed(b.strides),
                  a.strides,
                  transposed(c.strides),
                  transposed(d.strides),
                  {},
                  *input,
                  *output,
                  *output,
                  Activation::none,
                  *math,
                  product.pointer_arrays};
  call.a = b.data;
  call.b = a.data;
  call.c = c.data;
  call.d = const_cast<void*>(d.data);
  call.alpha = scalar_of(product.alpha, product.scalars_on_device, *math);
  call.beta = scalar_of(product.beta, product.scalars_on_device, *math);
  call.stream = product.stream;

  const auto alignment = [&](DType type) { return product.pointer_arrays ? sizeof(void*) : size_of(type); };
  const bool needs_c = product.scalars_on_device || call.beta.value != 0;
  if (!is_usable(a.data, alignment(*input)) || !is_usable(b.data, alignment(*input)) ||
      !is_usable(d.data, alignment(*output)) || (needs_c && !is_usable(c.data, alignment(*output)))) {
    return {};
  }
  const std::size_t scalar_size = accumulates_in_f16(*math) ? 2 : 4;
  if (product.scalars_on_device && !(is_usable(product.alpha, scalar_size) && is_usable(product.beta, scalar_size)))
    return {};

  // The kernels store fastest along n, so a row-major output is turned round.
  if (d.strides.row != 1 && d.strides.col == 1 && d.cols > 1) call = transposed(call);
  drop_unused_strides(call.problem);
  return call;
}

cublasComputeType_t half_compute_type(VendorMath math) {
  return math == VendorMath::f16_pedantic ? CUBLAS_COMPUTE_16F_PEDANTIC : CUBLAS_COMPUTE_16F;
}

Library describe_library(GetProperty get_property) {
  const auto property = [&](libraryPropertyType which) {
    int value = 0;
    get_property(which, &value);
    return value;
  };
  return {fmt::format("cublas{}.{}.{}", property(MAJOR_VERSION), property(MINOR_VERSION), property(PATCH_LEVEL)),
          {Op::gemm},
          kCublasKernelRevision};
}

}  // namespace cmpshim::blas
