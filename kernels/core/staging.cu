#include "kernels/core/divisor.cuh"
#include "kernels/core/math.cuh"
#include "kernels/core/staging.hpp"

namespace cmpshim {

inline constexpr int kStagingWarps = 8;
inline constexpr int kStagingThreads = 32 * kStagingWarps;
inline constexpr int kStagedByThread = 4;

struct CopyRowsParams {
  RowTensor from, to;
  const float* factors;
  Divisor cols, rows;
  int elements;
};

CMPSHIM_KERNEL(kStagingThreads, 1)
void copy_rows_kernel(const CopyRowsParams p) {
  const int first = static_cast<int>(block_index()) * kStagingThreads * kStagedByThread + thread_index();
  float values[kStagedByThread];
  std::int64_t places[kStagedByThread];
  // All loads come first, so that they are in flight together.
#pragma unroll
  for (int i = 0; i < kStagedByThread; ++i) {
    int plane = first + i * kStagingThreads;
    if (plane >= p.elements) break;
    const int col = p.cols.take(plane);
    const int row = p.rows.take(plane);
    values[i] = load_element(p.from.data, p.from.type, plane * p.from.plane_step + row * p.from.row_step + col);
    if (p.factors != nullptr) values[i] = mul(values[i], p.factors[row]);
    places[i] = plane * p.to.plane_step + row * p.to.row_step + col;
  }
#pragma unroll
  for (int i = 0; i < kStagedByThread; ++i) {
    if (first + i * kStagingThreads < p.elements) store_element(p.to.data, p.to.type, places[i], values[i]);
  }
}

struct RowFactorsParams {
  RowShape shape;
  RowTensor rows;
  float* factors;
};

/// A block for each row.
CMPSHIM_KERNEL(kStagingThreads, 1)
void row_factors_kernel(const RowFactorsParams p) {
  // That leaves room above for sums of products, and values 2^23 times smaller keep all their digits.
  constexpr int kTopExponent = 9;
  const float* row = static_cast<const float*>(p.rows.data) + block_index() * p.rows.row_step;
  float top[1] = {0};
#pragma unroll 4
  for (int col = thread_index(); col < p.shape.cols; col += kStagingThreads) top[0] = fmaxf(top[0], fabsf(row[col]));
  block_reduce(top, shared_memory<float[kStagingWarps][1]>(), Larger());
  if (thread_index() != 0) return;
  const int exponent = smaller(kTopExponent - exponent_of(top[0]), 126);
  p.factors[block_index()] = power_of_two(exponent);
  p.factors[p.shape.rows + block_index()] = power_of_two(-exponent);
}

int copy_rows(const RowShape& shape, const RowTensor& from, const RowTensor& to, const float* factors, Stream stream) {
  const auto elements = static_cast<int>(shape.cols * shape.rows * shape.planes);
  return launch(copy_rows_kernel, ceil_div(elements, kStagingThreads * kStagedByThread), kStagingThreads, stream,
                {from, to, factors, Divisor(shape.cols), Divisor(shape.rows), elements});
}

int find_row_factors(const RowShape& shape, const RowTensor& rows, float* factors, Stream stream) {
  return launch(row_factors_kernel, shape.rows, kStagingThreads, stream, {shape, rows, factors});
}

}  // namespace cmpshim
