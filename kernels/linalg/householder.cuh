// Householder's QR of a block's matrix, with the reflectors that LAPACK chooses. Q is orthonormal whatever the rank.
#pragma once

#include "kernels/linalg/columns.cuh"

namespace cmpshim {

/// Afterwards R lies above the matrix's diagonal, and its own diagonal, which is real, in `diagonal`. The k-th
/// reflector is I - tau v v^H. Column k has tau on the diagonal, in the place of v's 1, and the rest of v below.
template <class Element>
class Householder {
  using Real = typename Element::Real;

 public:
  /// Columns after the first `count` are reflected too. With an `order`, they are taken in that.
  CMPSHIM_DEVICE Householder(const BlockMatrix<Element>& w, int count, Real* diagonal,
                             const std::uint8_t* order = nullptr)
      : w_(w), count_(count), diagonal_(diagonal), order_(order) {}

  /// The warp that finishes a column makes its reflector at once, which saves a barrier.
  CMPSHIM_DEVICE void factor() const {
#pragma unroll 1
    for (int k = -1; k < count_; ++k) {
      for_each_team(k + 1, w_.cols, [&](int col, bool has_it) {
        if (k >= 0) reflect(k, column(col), 1, has_it, true);
        if (k + 1 < count_ && warp_ballot(col == k + 1) != 0) make_reflector(k + 1, has_it && col == k + 1);
      });
      barrier();
    }
  }

  /// Multiplies a team's column by Q, leaving out the reflectors after `last`. The warp's teams start from `first`.
  CMPSHIM_DEVICE void multiply(Element* to, int step, bool has_it, int first, int last) const {
#pragma unroll 1
    for (int k = smaller(first, count_ - 1); k >= 0; --k) reflect(k, to, step, has_it && k <= last, false);
  }

  /// Writes the first `count` columns of Q, or their conjugates. With `positive`, they have the signs that would leave
  /// no negative number on R's diagonal. No barrier follows.
  CMPSHIM_DEVICE void form(Matrices q, std::int64_t matrix, int count, bool positive, bool conjugated) const {
    for_each_team(0, count, [&](int col, bool has_it) {
      Element* const to = static_cast<Element*>(q.data) + q.offset(matrix, 0, col);
      const auto step = static_cast<int>(q.row);
      const int rows = has_it ? w_.rows : 0;
      const Element unit = Element::of(positive && col < count_ && diagonal_[col] < 0 ? -1 : 1);
      for_own_rows(0, rows, [&](int row) { to[row * step] = row == col ? unit : Element{}; });
      multiply(to, step, has_it, col | (32 / kTeamLanes - 1), col);
      if (Element::kParts == 2 && conjugated)
        for_own_rows(0, rows, [&](int row) { to[row * step] = to[row * step].conjugate(); });
    });
  }

 private:
  CMPSHIM_DEVICE Element* column(int k) const { return w_[order_ == nullptr ? k : order_[k]]; }

  /// The column is scaled to about 1, so that no square overflows or vanishes.
  CMPSHIM_DEVICE void make_reflector(int k, bool has_it) const {
    Element* const x = column(k);
    const int end = has_it ? w_.rows : 0;
    const bool has_head = has_it && k % kTeamLanes == team_lane();
    // It is the identity for a column that has nothing to clear.
    bool is_clear = !has_head || Element::kParts == 1 || x[k].part[Element::kParts - 1] == 0;
    int exponent = kLeastExponent<Real>;
    for_own_rows(k, end, [&](int row) {
      exponent = std::max(exponent, x[row].exponent());
      is_clear &= row == k || x[row].is_zero();
    });
    exponent = team_largest(exponent);
    is_clear = team_largest(is_clear ? 0 : 1) == 0;
    const Real scale = real_power_of_two<Real>(-exponent);
    Real squares = 0;
    for_own_rows(k, end, [&](int row) { squares = add(squares, (x[row] * scale).square()); });
    squares = warp_sum(squares, kTeamLanes);
    const Element head = has_head ? x[k] * scale : Element{};
    const bool is_negative = team_largest(has_head && x[k].part[0] < 0 ? 1 : 0) != 0;
    const Real per_beta = mul(inverse_root(is_clear ? 1 : squares), is_negative ? Real{1} : Real{-1});
    const Real beta = mul(squares, per_beta);
    const Element gap = warp_sum(head, kTeamLanes) + Element::of(-beta);
    const Element per_gap = gap.conjugate() * reciprocal(is_clear ? 1 : gap.square());
    for_own_rows(k + 1, end, [&](int row) { x[row] = is_clear ? x[row] : x[row] * scale * per_gap; });
    if (!has_head) return;
    diagonal_[k] = is_clear ? x[k].part[0] : mul(beta, real_power_of_two<Real>(exponent));
    x[k] = is_clear ? Element{} : gap * -per_beta;
  }

  CMPSHIM_DEVICE void reflect(int k, Element* to, int step, bool has_it, bool adjoint) const {
    const Element* const v = column(k);
    const Element tau = adjoint ? v[k].conjugate() : v[k];
    const int end = has_it && !tau.is_zero() ? w_.rows : 0;
    const bool has_head = end != 0 && k % kTeamLanes == team_lane();
    Element product = has_head ? to[k * step] : Element{};
    for_own_rows(k + 1, end, [&](int row) { product = product + v[row].conjugate() * to[row * step]; });
    product = warp_sum(product, kTeamLanes) * tau * Real{-1};
    if (has_head) to[k * step] = to[k * step] + product;
    for_own_rows(k + 1, end, [&](int row) { to[row * step] = to[row * step] + v[row] * product; });
  }

  BlockMatrix<Element> w_;
  int count_;
  Real* diagonal_;
  const std::uint8_t* order_;
};

}  // namespace cmpshim
