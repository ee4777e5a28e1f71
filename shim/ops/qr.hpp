// The factorisation A = Q R of a batch of matrices, with LAPACK's signs.
#pragma once

#include <algorithm>

#include "shim/ops/matrices.hpp"

namespace cmpshim {

struct QrCall {
  DType type = DType::f32;  ///< f32, f64, c64 or c128
  Vectors vectors = Vectors::reduced;
  std::int64_t batch = 1;
  int m = 1;
  int n = 1;
  Matrices a{}, q{}, r{};  ///< R gets its zeros too
  Stream stream = nullptr;

  CMPSHIM_PACKED(type, vectors, batch, m, n, a, q, r)
  static constexpr OpTraits kTraits = kFactorisationTraits;

  static QrCall parse(Fields& f, DType type) {
    return {type, f.choice("vectors", Vectors::reduced), f.size("batch", 1), f.size("m"), f.size("n")};
  }

  [[nodiscard]] CallInfo info() const { return {type, type, {m, n, rank(), batch}, stream, kFactorisationScratch}; }

  void write_key(KeyWriter& key) const {
    write_sides(key, *this);
    key.choice("vectors", vectors);
  }

  [[nodiscard]] Work vendor_work(const Rates& /*rates*/) const { return {{}, least_bytes()}; }
  [[nodiscard]] double least_bytes() const { return 2.0 * batch * m * n * size_of(type); }
  [[nodiscard]] constexpr int rank() const { return std::min(m, n); }

  /// The columns of Q, and the rows of R.
  [[nodiscard]] constexpr int inner() const { return vectors == Vectors::full ? m : rank(); }
};

}  // namespace cmpshim
