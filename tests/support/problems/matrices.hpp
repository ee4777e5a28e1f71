// Batches of real or complex matrices, for the factorisations' problems.
#pragma once

#include <algorithm>
#include <complex>

#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {

/// One matrix of a batch, by rows. Long, so that the check's own rounding is far below fp64's.
struct Dense {
  using Entry = std::complex<long double>;

  Dense(const Values& reals, DType type, std::int64_t matrix, int rows, int cols) : rows(rows), cols(cols) {
    for (std::int64_t i = matrix * rows * cols; i < (matrix + 1) * rows * cols; ++i)
      entries.push_back(type == real_of(type) ? Entry(reals[i]) : Entry(reals[2 * i], reals[2 * i + 1]));
  }

  Entry operator()(int row, int col) const { return entries[row * cols + col]; }

  /// The largest entry of its Gram matrix less the identity.
  [[nodiscard]] long double skew() const {
    long double worst = 0;
    for (int at = 0; at < cols * cols; ++at) {
      Entry sum = at / cols == at % cols ? -1 : 0;
      for (int i = 0; i < rows; ++i) sum += std::conj((*this)(i, at / cols)) * (*this)(i, at % cols);
      if (!(std::abs(sum) <= worst) && !std::isnan(worst)) worst = std::abs(sum);
    }
    return worst;
  }

  /// Of a column, from `first` down.
  [[nodiscard]] long double norm(int col, int first = 0) const {
    long double squares = 0;
    for (int row = first; row < rows; ++row) squares += std::norm((*this)(row, col));
    return sqrtl(squares);
  }

  int rows, cols;
  std::vector<Entry> entries;
};

/// In any layout. It points `to` at them.
inline std::shared_ptr<Tensor> draw_matrices(Draw& draw, DType type, Extent extent, Matrices& to, const Fill& fill) {
  const int parts = type == real_of(type) ? 1 : 2;
  Axes axes = draw.layout({extent.batch, extent.rows, extent.cols});
  to = {nullptr, axes[0].stride, axes[1].stride, axes[2].stride};
  for (Axis& axis : axes) axis.stride *= parts;
  axes.push_back({parts, 1});
  const auto of_part = [&](auto at, auto /*part*/, Random& random) {
    return fill(at / extent.cols, at % extent.cols, random);
  };
  auto tensor = std::make_shared<Tensor>(real_of(type), axes, parts * draw.slack(), of_part, draw.random);
  to.data = tensor->data();
  return tensor;
}

/// That of docs/precision.md.
inline double factorisation_bound(DType type, int m, int n) {
  return (16 + m + n) * (real_of(type) == DType::f64 ? 0x1p-52 : 0x1p-23);
}

}  // namespace cmpshim::test
