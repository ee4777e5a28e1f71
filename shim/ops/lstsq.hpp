// The least-squares solution of A X = B for a batch of matrices of full rank, as LAPACK's gels gives it. Where A is
// wide, it is the solution of least norm.
#pragma once

#include <algorithm>

#include "shim/ops/matrices.hpp"

namespace cmpshim {

struct LstsqCall {
  DType type = DType::f32;  ///< f32, f64, c64 or c128
  std::int64_t batch = 1;
  int m = 1;
  int n = 1;
  int rhs = 1;  ///< the columns of B
  /// X has `longer()` rows. Those after the first n have the norm of the residual.
  Matrices a{}, b{}, x{};
  /// One for each matrix. Unless it is 0 afterwards, A lacked rank or X is not finite, and its results are void.
  int* faults = nullptr;
  Stream stream = nullptr;

  CMPSHIM_PACKED(type, batch, m, n, rhs, a, b, x, faults)

  static bool claims(const Fields& f) { return f.has("rhs"); }

  static LstsqCall parse(Fields& f, DType type) {
    return {type, f.size("batch", 1), f.size("m"), f.size("n"), f.size("rhs")};
  }

  [[nodiscard]] CallInfo info() const { return {type, type, {m, n, rank(), batch}, stream, kFactorisationScratch}; }

  void write_key(KeyWriter& key) const {
    write_sides(key, *this);
    key.size("rhs", rhs);
  }

  [[nodiscard]] Work vendor_work(const Rates& /*rates*/) const { return {{}, least_bytes()}; }
  [[nodiscard]] double least_bytes() const { return (1.0 * n + 2.0 * rhs) * batch * m * size_of(type); }
  [[nodiscard]] constexpr int rank() const { return std::min(m, n); }
  [[nodiscard]] constexpr int longer() const { return std::max(m, n); }
};

}  // namespace cmpshim
