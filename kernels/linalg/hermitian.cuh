#pragma once

#include "kernels/linalg/scalar.cuh"
#include "shim/ops/eigh.hpp"

namespace cmpshim {

template <class Real>
CMPSHIM_DEVICE ComplexOf<Real> load_complex(const EighCall& c, const void* base, std::int64_t index) {
  const auto* from = static_cast<const Real*>(base);
  return c.is_complex() ? ComplexOf<Real>{from[2 * index], from[2 * index + 1]} : ComplexOf<Real>{from[index], 0};
}

/// An element of the whole matrix that the call's triangle stands for.
template <class Real>
CMPSHIM_DEVICE ComplexOf<Real> hermitian_at(const EighCall& c, std::int64_t matrix, std::int64_t row,
                                            std::int64_t col) {
  const bool mirrored = col > row;
  const ComplexOf<Real> z = load_complex<Real>(
      c, c.a, matrix * c.batch_stride + (mirrored ? col : row) * c.row_stride + (mirrored ? row : col) * c.col_stride);
  return {z.re, row == col ? 0 : mirrored != c.conjugate ? -z.im : z.im};
}

}  // namespace cmpshim
