// Moves a caller's fp32 operands into fp16 for our kernels, and their results back. Each function queues one kernel,
// and returns the launch's error.
#pragma once

#include "shim/types.hpp"

namespace cmpshim {

/// Contiguous rows, in planes. The steps are in elements.
struct RowTensor {
  void* data;
  DType type;
  std::int64_t row_step;
  std::int64_t plane_step = 0;
};

/// Of at most kMostStaged elements in all.
struct RowShape {
  std::int64_t cols;
  std::int64_t rows;
  std::int64_t planes = 1;
};

inline constexpr std::int64_t kMostStaged = std::int64_t{1} << 30;

/// Converts each element, times its row's factor if there are any. `to` may be `from`.
int copy_rows(const RowShape& shape, const RowTensor& from, const RowTensor& to, const float* factors, Stream stream);

/// For each row of one plane of floats, writes the power of two that fits it into fp16. Their inverses follow them.
int find_row_factors(const RowShape& shape, const RowTensor& rows, float* factors, Stream stream);

}  // namespace cmpshim
