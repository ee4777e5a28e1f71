// The eigenvalues, in ascending order, and the eigenvectors of a batch of symmetric or Hermitian matrices.
#pragma once

#include "shim/hardware/rates.hpp"
#include "shim/ops/signature.hpp"

namespace cmpshim {

/// Only the lower triangle of A is read; a caller gives the upper one by exchanging the strides and conjugating.
struct EighCall {
  DType type = DType::f32;  ///< f32, f64, c64 or c128
  bool conjugate = false;
  bool wants_vectors = true;
  std::int64_t batch = 1;
  std::int64_t n = 1;
  std::int64_t batch_stride = 0;  ///< of A, in elements
  std::int64_t row_stride = 0;
  std::int64_t col_stride = 0;
  const void* a = nullptr;
  void* values = nullptr;
  void* vectors = nullptr;  ///< packed, column by column; it is written even if they are not wanted
  /// batch + 1 numbers. Unless all are 0 afterwards, A was not finite or the solver failed, and the results are void.
  int* faults = nullptr;
  Stream stream = nullptr;

  [[nodiscard]] constexpr bool is_complex() const { return type >= DType::c64; }
  [[nodiscard]] constexpr bool is_double() const { return type == DType::f64 || type == DType::c128; }
};

// As for GEMM.
CallInfo info_of(const EighCall& call);
Signature signature_of(const EighCall& call);
Work vendor_work(const EighCall& call, const Rates& rates);
double least_bytes(const EighCall& call);

}  // namespace cmpshim
