// A GemmCall as a kernel sees it: one matrix of the batch, with scalars and pointer arrays resolved.
#pragma once

#include "kernels/core/epilogue.cuh"
#include "shim/call/call.hpp"

namespace cmpshim {

/// The same product with its shorter side as the rows.
inline GemmCall upright(const Call& call) {
  const auto& gemm = std::get<GemmCall>(call);
  return gemm.problem.n < gemm.problem.m ? transposed(gemm) : gemm;
}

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

struct MatrixLayout {
  static constexpr bool kBiasByRow = false;
  static constexpr bool kStrided = true;
  const GemmProblem& p;

  CMPSHIM_DEVICE std::int64_t d(int row, int col) const { return row * p.d.row + col * p.d.col; }
  CMPSHIM_DEVICE std::int64_t c(int row, int col) const { return row * p.c.row + col * p.c.col; }
  CMPSHIM_DEVICE std::int64_t bias(int row, int col) const { return row * p.bias.row + col * p.bias.col; }

  template <class Bits>
  CMPSHIM_DEVICE bool fits_quads(const Bits* d, const Bits* c) const {
    const auto fits = [](const Bits* base, const Strides& s) {
      return s.col == 1 && is_aligned(base, s.row, 4 * sizeof(Bits));
    };
    return fits(d, p.d) && (c == nullptr || fits(c, p.c)) && p.bias.row == 0;
  }

  CMPSHIM_DEVICE bool fits_lines() const { return p.d.col == 1 && p.bias.row == 0; }
};

CMPSHIM_DEVICE Epilogue<MatrixLayout> epilogue_of(const GemmCall& call, std::int64_t batch) {
  const GemmProblem& p = call.problem;
  const float beta = value_of(call, call.beta);
  return {const_cast<void*>(matrix_of(call, call.d, p.d, p.output, batch)),
          beta == 0 ? nullptr : matrix_of(call, call.c, p.c, p.output, batch),
          call.bias == nullptr ? nullptr : strided_matrix(call.bias, p.bias, p.bias_type, batch),
          {p},
          static_cast<int>(p.m),
          static_cast<int>(p.n),
          value_of(call, call.alpha),
          beta,
          p.output,
          p.bias_type,
          p.activation};
}

}  // namespace cmpshim
