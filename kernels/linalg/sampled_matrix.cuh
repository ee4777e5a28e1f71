// What the references of the factorisations share, for matrices of f32, f64, c64 or c128.
#pragma once

#include "kernels/core/reference.cuh"
#include "kernels/linalg/scalar.cuh"
#include "shim/ops/matrices.hpp"

namespace cmpshim {

CMPSHIM_DEVICE ComplexOf<double> load_widened(DType type, const void* base, std::int64_t index) {
  const auto part = [&](std::int64_t at) {
    return real_of(type) == DType::f64 ? static_cast<const double*>(base)[at]
                                       : double{static_cast<const float*>(base)[at]};
  };
  return type == real_of(type) ? ComplexOf<double>{part(index), 0}
                               : ComplexOf<double>{part(2 * index), part(2 * index + 1)};
}

/// The float that holds a real result's exponent, where a NaN makes one in either precision.
CMPSHIM_DEVICE std::int64_t float_of_exponent(DType type, std::int64_t index) {
  return real_of(type) == DType::f64 ? 2 * index + 1 : index;
}

/// It is not finite if the mean is beyond a float.
CMPSHIM_DEVICE double root_mean(double squares, std::int64_t count) {
  const double mean = mul(squares, fine_reciprocal(static_cast<double>(count)));
  if (mean > kFloatMax) return INFINITY;
  return mean == 0 ? 0 : mul(mean, fine_inverse_root(mean));
}

/// The kernels may leave other matrices to the vendor.
CMPSHIM_DEVICE bool is_of_usual_size(double size) { return size < 1e13 && !(size > 0 && size < 1e-13); }

/// The real parts, or for doubles their upper halves, which as floats are not finite where the doubles are not.
inline Scanned scanned_matrices(DType type, const void* data, std::array<std::int64_t, 3> sizes,
                                std::array<std::int64_t, 3> strides) {
  const std::int64_t floats = size_of(type) / 4;
  return {static_cast<const float*>(data) + (real_of(type) == DType::f64 ? 1 : 0),
          DType::f32,
          {1, 1, sizes[0], sizes[1], sizes[2]},
          {0, 0, floats * strides[0], floats * strides[1], floats * strides[2]}};
}

using WideElement = MatrixElement<double, true>;

/// The start of a View, for a call on a batch of matrices A, of m by n.
template <class OpCall>
struct MatrixSamples {
  OpCall c;

  CMPSHIM_DEVICE std::int64_t matrix(unsigned sample) const { return sampled_position(sample, 2, c.batch); }
  CMPSHIM_DEVICE int row(unsigned sample) const { return static_cast<int>(sampled_position(sample, 0, c.m)); }
  CMPSHIM_DEVICE int col(unsigned sample) const { return static_cast<int>(sampled_position(sample, 1, c.n)); }

  CMPSHIM_DEVICE WideElement at(const Matrices& matrices, unsigned sample, int at_row, int at_col) const {
    const auto [re, im] = load_widened(c.type, matrices.data, matrices.offset(matrix(sample), at_row, at_col));
    return {{re, im}};
  }

  /// The float with the exponent of such an element's real part.
  CMPSHIM_DEVICE std::int64_t float_of(const Matrices& matrices, unsigned sample, int at_row, int at_col) const {
    const int parts = c.type == real_of(c.type) ? 1 : 2;
    return float_of_exponent(c.type, parts * matrices.offset(matrix(sample), at_row, at_col));
  }

  [[nodiscard]] Scanned scanned(const Matrices& matrices, int cols) const {
    return scanned_matrices(c.type, matrices.data, {c.batch, c.m, cols}, {matrices.batch, matrices.row, matrices.col});
  }
};

}  // namespace cmpshim
