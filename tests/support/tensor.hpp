// A strided batch of matrices for a test, with NaN in every element that is not part of it.
#pragma once

#include <functional>
#include <random>
#include <vector>

#include "shim/ops/gemm_call.hpp"
#include "tests/support/memory.hpp"

namespace cmpshim::test {

using Random = std::mt19937_64;

/// The value at a row and a column. For A and B the column is k.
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

class Tensor {
 public:
  /// The allocation ends with the last element, and starts `offset` elements before the first.
  Tensor(DType type, Extent extent, Strides strides, int offset, const Fill& fill, Random& random);

  /// What it was filled with, rounded to its type.
  [[nodiscard]] const double* line(std::int64_t batch, std::int64_t row) const {
    return &values_[((strides_.batch == 0 ? 0 : batch) * extent_.rows + row) * extent_.cols];
  }

  [[nodiscard]] void* data() const;

  /// An array, in the kernels' memory, of a pointer to each matrix.
  [[nodiscard]] void* pointer_array() const { return pointers_.get(); }

  /// Puts the first contents back.
  void reset() const;

  /// The present contents, packed. It fails the test if anything between them has changed.
  [[nodiscard]] std::vector<double> read() const;

 private:
  template <class F>
  void for_each_element(F f) const;

  DType type_;
  Extent extent_;
  Strides strides_;
  int offset_;
  std::vector<double> values_;
  std::vector<unsigned char> image_;
  std::shared_ptr<void> memory_;
  std::shared_ptr<void> pointers_;
};

}  // namespace cmpshim::test
