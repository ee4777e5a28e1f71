// What the calls of the batched factorisations share.
#pragma once

#include "shim/call/operation.hpp"

namespace cmpshim {

/// Steps in elements.
struct Matrices {
  void* data = nullptr;
  std::int64_t batch = 0;
  std::int64_t row = 0;
  std::int64_t col = 0;
  CMPSHIM_PACKED(data, batch, row, col)

  [[nodiscard]] constexpr std::int64_t offset(std::int64_t matrix, int at_row, int at_col) const {
    return matrix * batch + at_row * row + at_col * col;
  }

  [[nodiscard]] constexpr Matrices transposed() const { return {data, batch, col, row}; }
};

/// Which orthonormal vectors are wanted. With `full`, they make a square matrix.
enum class Vectors : std::uint8_t { none, reduced, full };

template <>
inline constexpr auto kNames<Vectors> = names("none", "reduced", "full");

/// Their work counts no instructions, so that only measurement can take a call from the vendor.
inline constexpr OpTraits kFactorisationTraits{
    .least_type = DType::f32, .most_type = DType::c128, .vendor_relies_on = {}, .has_projection = false};

inline constexpr std::size_t kFactorisationScratch = std::size_t{128} << 20;

/// The start of a key, for a batch of matrices of m by n.
template <class OpCall>
void write_sides(KeyWriter& key, const OpCall& call) {
  key.size("batch", call.batch);
  key.size("m", call.m);
  key.size("n", call.n);
}

}  // namespace cmpshim
