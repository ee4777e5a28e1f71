// Householder's QR of a block's matrix, for the sake of Q: orthonormal whatever the matrix's rank.
#pragma once

#include "kernels/linalg/columns.cuh"

namespace cmpshim {

/// The columns are taken in the given order. Each keeps its reflector from the diagonal down, and R's diagonal is
/// made real and not negative.
template <class Element>
class Householder {
  using Real = typename Element::Real;

 public:
  CMPSHIM_DEVICE Householder(const BlockMatrix<Element>& w, const std::uint8_t* order) : w_(w), order_(order) {}

  /// Every team works out each reflector for itself, which saves a barrier.
  CMPSHIM_DEVICE void factor() const {
#pragma unroll 1
    for (int k = 0; k + 1 < w_.cols; ++k) {
      for_each_team(k + 1, w_.cols, [&](int col, bool has_it) { reflect(k, w_[order_[col]], 1, has_it); });
      barrier();
    }
  }

  /// Writes the first `count` columns of Q, or their conjugates. No barrier follows.
  CMPSHIM_DEVICE void form(Element* q, int row_step, int col_step, int count, bool conjugated) const {
    for_each_team(0, count, [&](int col, bool has_it) {
      Element* const to = q + col * col_step;
      const int rows = has_it ? w_.rows : 0;
      const Element first = col < w_.cols ? phase_of(w_[order_[col]][col]) * Real{-1} : Element::of(1);
      for_own_rows(0, rows, [&](int row) { to[row * row_step] = row == col ? first : Element{}; });
      // The later reflectors leave it as it is. The warp's teams start from the same one.
#pragma unroll 1
      for (int k = smaller(col | (32 / kTeamLanes - 1), w_.cols - 1); k >= 0; --k) reflect(k, to, row_step, has_it);
      if (Element::kParts == 2 && conjugated)
        for_own_rows(0, rows, [&](int row) { to[row * row_step] = to[row * row_step].conjugate(); });
    });
  }

 private:
  /// Of a column so small that its squares could underflow. It is taken as zero.
  static constexpr Real kVanishing = sizeof(Real) == 4 ? 0x1p-80 : 0x1p-240;

  static CMPSHIM_DEVICE Element phase_of(Element z) {
    const Element lifted = z * Real{0x1p20};
    return lifted.square() < kVanishing * Real{0x1p-40} ? Element::of(1) : lifted * inverse_root(lifted.square());
  }

  /// Applies I - 2 v v^H / (v^H v), where v is column k from its diagonal down, with its norm added to its head.
  CMPSHIM_DEVICE void reflect(int k, Element* to, int step, bool has_it) const {
    const Element* const x = w_[order_[k]];
    const int end = has_it ? w_.rows : 0;
    const bool has_head = has_it && k % kTeamLanes == team_lane();
    Real squares = 0;
    Element product{};
    for_own_rows(k + 1, end, [&](int row) {
      squares = add(squares, x[row].square());
      product = product + x[row].conjugate() * to[row * step];
    });
    const Real below = warp_sum(squares, kTeamLanes);
    const Real all = add(below, x[k].square());
    const Element head = x[k] + phase_of(x[k]) * mul(all, inverse_root(all < kVanishing ? 1 : all));
    if (has_head) product = product + head.conjugate() * to[k * step];
    product = warp_sum(product, kTeamLanes);
    if (all < kVanishing) return;
    product = product * mul(Real{-2}, reciprocal(add(below, head.square())));
    if (has_head) to[k * step] = to[k * step] + head * product;
    for_own_rows(k + 1, end, [&](int row) { to[row * step] = to[row * step] + x[row] * product; });
  }

  BlockMatrix<Element> w_;
  const std::uint8_t* order_;
};

}  // namespace cmpshim
