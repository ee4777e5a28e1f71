// A GemmCall as a kernel sees it: one matrix of the batch, with scalars and pointer arrays resolved.
#pragma once

#include "kernels/core/epilogue.cuh"
#include "shim/ops/gemm_call.hpp"

namespace cmpshim {

CMPSHIM_DEVICE float value_of(const GemmCall& call, const Scalar& scalar) {
  if (scalar.device == nullptr) return scalar.value;
  return load_element(scalar.device, accumulates_in_f16(call.problem.math) ? DType::f16 : DType::f32, 0);
}

CMPSHIM_DEVICE const void* strided_matrix(const void* base, const Strides& strides, DType type, std::int64_t batch) {
  return static_cast<const char*>(base) + batch * strides.batch * size_of(type);
}

CMPSHIM_DEVICE const void* matrix_of(const GemmCall& call, const void* base, const Strides& strides, DType type,
                                     std::int64_t batch) {
  return call.problem.pointer_arrays ? static_cast<const void* const*>(base)[batch]
                                     : strided_matrix(base, strides, type, batch);
}

template <class T>
CMPSHIM_DEVICE const typename T::Bits* input_of(const GemmCall& call, const void* base, const Strides& strides,
                                                std::int64_t batch) {
  return static_cast<const typename T::Bits*>(matrix_of(call, base, strides, T::kType, batch));
}

CMPSHIM_DEVICE Epilogue epilogue_of(const GemmCall& call, std::int64_t batch) {
  const GemmProblem& p = call.problem;
  const float beta = value_of(call, call.beta);
  return {const_cast<void*>(matrix_of(call, call.d, p.d, p.output, batch)),
          beta == 0 ? nullptr : matrix_of(call, call.c, p.c, p.output, batch),
          call.bias == nullptr ? nullptr : strided_matrix(call.bias, p.bias, p.bias_type, batch),
          p.d,
          p.c,
          p.bias,
          static_cast<int>(p.m),
          static_cast<int>(p.n),
          value_of(call, call.alpha),
          beta,
          p.output,
          p.bias_type,
          p.activation};
}

}  // namespace cmpshim
