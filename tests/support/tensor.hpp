// A strided tensor for a test, with NaN in every element that is not part of it.
#pragma once

#include <functional>
#include <optional>
#include <random>
#include <vector>

#include "shim/ops/gemm.hpp"
#include "tests/support/buffer.hpp"

namespace cmpshim::test {

using Random = std::mt19937_64;

/// The value at a row and a column. The column is the last axis, which for A and B is k. The row counts through the
/// axes between that and the first.
using Fill = std::function<double(std::int64_t row, std::int64_t col, Random& random)>;

Fill constant(double value);
Fill normal(double deviation = 1, double mean = 0);
Fill uniform(double low, double high);
Fill small_integers();

/// The nearest value of the type.
double rounded_to(DType type, double value);

struct Extent {
  std::int64_t batch, rows, cols;
};

struct Axis {
  std::int64_t size, stride;
};

using Axes = std::vector<Axis>;

class Tensor {
 public:
  /// The allocation ends with the last element, and starts `offset` elements before the first.
  Tensor(DType type, Axes axes, int offset, const Fill& fill, Random& random);
  Tensor(DType type, Extent extent, Strides strides, int offset, const Fill& fill, Random& random);

  /// What it was filled with, rounded to its type, in the order of its axes.
  [[nodiscard]] const std::vector<double>& values() const { return values_; }
  [[nodiscard]] const double* line(std::int64_t batch, std::int64_t row) const {
    return &values_[batch * std::ssize(values_) / axes_.front().size + row * axes_.back().size];
  }

  [[nodiscard]] void* data() const;

  /// An array, in the kernels' memory, of a pointer to each matrix.
  [[nodiscard]] void* pointer_array() const;

  /// Puts the first contents back.
  void reset() const { memory_.write(image_.data()); }

  /// The present contents, in the same order. It fails the test if anything between or around them has changed.
  [[nodiscard]] std::vector<double> read() const;

 private:
  template <class F>
  void for_each_element(F f) const;

  DType type_;
  Axes axes_;
  int offset_;
  std::vector<double> values_;
  Bytes image_;
  Buffer memory_;
  mutable std::optional<Buffer> pointers_;
};

}  // namespace cmpshim::test
