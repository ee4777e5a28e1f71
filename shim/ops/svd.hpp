// The singular value decomposition A = U diag(S) V^H of a batch of matrices, with S in descending order.
#pragma once

#include <algorithm>

#include "shim/ops/matrices.hpp"

namespace cmpshim {

/// A has at least as many rows as columns. A caller gives a wide one transposed, and likewise U for V^H and V^H for U.
struct SvdCall {
  DType type = DType::f32;  ///< f32, f64, c64 or c128
  Vectors vectors = Vectors::reduced;
  std::int64_t batch = 1;
  int m = 1;
  int n = 1;
  Matrices a{}, u{}, vh{};
  void* values = nullptr;
  /// One for each matrix. Unless it is 0 afterwards, A was not finite or extremely scaled, or the iteration did not
  /// converge, and its results are void.
  int* faults = nullptr;
  Stream stream = nullptr;

  CMPSHIM_PACKED(type, vectors, batch, m, n, a, u, vh, values, faults)
  static constexpr OpTraits kTraits = kFactorisationTraits;

  static SvdCall parse(Fields& f, DType type) {
    const int rows = f.size("m");
    const int cols = f.size("n");
    return {type, f.choice("vectors", Vectors::reduced), f.size("batch", 1), std::max(rows, cols),
            std::min(rows, cols)};
  }

  [[nodiscard]] CallInfo info() const { return {type, type, {m, n, n, batch}, stream, kFactorisationScratch}; }

  void write_key(KeyWriter& key) const {
    write_sides(key, *this);
    key.choice("vectors", vectors);
  }

  [[nodiscard]] Work vendor_work(const Rates& /*rates*/) const { return {{}, least_bytes()}; }
  [[nodiscard]] double least_bytes() const { return 2.0 * batch * m * n * size_of(type); }
  [[nodiscard]] constexpr int left_vectors() const { return vectors == Vectors::full ? m : n; }
};

}  // namespace cmpshim
