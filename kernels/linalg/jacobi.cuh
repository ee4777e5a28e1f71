// One-sided Jacobi: rotates pairs of columns until all are orthogonal. Their norms are then the singular values.
#pragma once

#include "kernels/linalg/columns.cuh"

namespace cmpshim {

/// Returns whether it had to rotate. With `rows` of 0 it only keeps step with its warp.
template <class Element, class Real = typename Element::Real>
CMPSHIM_DEVICE bool rotate_pair(Element* x, Element* y, int rows, Real tolerance) {
  Real of_x = 0;
  Real of_y = 0;
  Element across{};
  for_own_rows(0, rows, [&](int row) {
    of_x = add(of_x, x[row].square());
    of_y = add(of_y, y[row].square());
    across = across + x[row].conjugate() * y[row];
  });
  of_x = warp_sum(of_x, kTeamLanes);
  of_y = warp_sum(of_y, kTeamLanes);
  across = warp_sum(across, kTeamLanes);
  if (smaller(of_x, of_y) < kNegligible<Real>) return false;
  const Real per_norms = mul(inverse_root(of_x), inverse_root(of_y));
  const Element cosine = across * per_norms;
  if (cosine.square() <= mul(tolerance, tolerance)) return false;

  // The tangent is the smaller root of t^2 + 2 zeta t = 1. Past the cap, zeta's square would overflow and 1 is lost in
  // it.
  const Real per_cosine = inverse_root(cosine.square());
  const Real zeta = mul(mul(add(of_y, -of_x), per_norms), mul(per_cosine, Real{0.5}));
  const Real size = zeta < 0 ? -zeta : zeta;
  const Real square = add(Real{1}, mul(size, size));
  const Real root = size > Real{0x1p30} ? size : mul(square, inverse_root(square));
  const Real tangent = mul(zeta < 0 ? Real{-1} : Real{1}, reciprocal(add(size, root)));
  const Real c = inverse_root(add(Real{1}, mul(tangent, tangent)));
  const Real s = mul(c, tangent);
  // Adding only the change keeps the many small rotations from lengthening the columns, as a c rounded to 1 would.
  const Real c_less_1 = -mul(mul(s, s), reciprocal(add(Real{1}, c)));
  const Element to_y = cosine * mul(per_cosine, s);
  const Element to_x = to_y.conjugate() * Real{-1};
  for_own_rows(0, rows, [&](int row) {
    const Element a = x[row];
    const Element b = y[row];
    x[row] = a + (a * c_less_1 + b * to_x);
    y[row] = b + (b * c_less_1 + a * to_y);
  });
  return true;
}

/// The largest element must be about 1. Returns, on every thread, whether it converged.
template <class Element, class Real = typename Element::Real>
CMPSHIM_DEVICE bool orthogonalise(const BlockMatrix<Element>& w) {
  constexpr int kMostSweeps = 60;
  // Rounding leaves about so much in a cosine.
  const auto rows = static_cast<Real>(w.rows);
  const Real tolerance = mul(kEpsilon<Real>, add(Real{2}, mul(mul(rows, inverse_root(rows)), Real{0.25})));
  // A round-robin: one column stays, and the others move round a circle. With an odd number, the one that stays is
  // absent.
  const int circle = w.cols - 1 + w.cols % 2;
#pragma unroll 1
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    bool rotated = false;
#pragma unroll 1
    for (int round = 0; round < circle; ++round) {
      for_each_team(w.cols % 2, (circle + 1) / 2, [&](int pair, bool has_it) {
        const int first = round + pair - (round + pair < circle ? 0 : circle);
        const int second = pair == 0 ? circle : round - pair + (round < pair ? circle : 0);
        rotated |= rotate_pair(w[first], w[second], has_it ? w.rows : 0, tolerance);
      });
      barrier();
    }
    if (!barrier_any(rotated)) return true;
  }
  return false;
}

}  // namespace cmpshim
