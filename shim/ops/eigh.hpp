// The eigenvalues, in ascending order, and the eigenvectors of a batch of symmetric or Hermitian matrices.
#pragma once

#include "shim/call/operation.hpp"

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

  CMPSHIM_PACKED(type, conjugate, wants_vectors, batch, n, batch_stride, row_stride, col_stride, a, values, vectors,
                 faults)
  static constexpr OpTraits kTraits{.least_type = DType::f32,
                                    .most_type = DType::c128,
                                    .vendor_relies_on = {},
                                    .has_projection = false,
                                    .loads_a_library = true};

  static EighCall parse(Fields& f, DType type) {
    return {type, false, f.flag("vectors", true), f.size("batch", 1), f.size("n")};
  }

  [[nodiscard]] CallInfo info() const { return {type, type, {n, n, n, batch}, stream, std::size_t{1} << 30}; }

  void write_key(KeyWriter& key) const {
    key.size("batch", batch);
    key.size("n", n);
    key.flag("vectors", wants_vectors);
  }

  /// It counts no instructions, so that only measurement can take a call from the vendor.
  [[nodiscard]] Work vendor_work(const Rates& /*rates*/) const { return {{}, least_bytes()}; }

  [[nodiscard]] double least_bytes() const { return 2.0 * batch * n * n * size_of(type); }
  [[nodiscard]] constexpr bool is_complex() const { return type >= DType::c64; }
  [[nodiscard]] constexpr bool is_double() const { return type == DType::f64 || type == DType::c128; }
};

}  // namespace cmpshim
