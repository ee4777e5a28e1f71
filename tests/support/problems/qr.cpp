#include <gtest/gtest.h>

#include "tests/support/problems/matrices.hpp"

namespace cmpshim::test {
namespace {

/// A norm counts as at least that of a vector of the least normal numbers.
long double floor_of(DType type, int length) {
  return sqrtl(length) * (real_of(type) == DType::f64 ? 0x1p-1022L : 0x1p-126L);
}

/// The largest of the errors that docs/precision.md bounds, over the columns before the first that is not finite or
/// could overflow. Without Q, each column must keep its norm.
long double qr_error(const QrCall& c, const Dense& a, const Dense& q, const Dense& r) {
  long double worst = 0;
  for (int col = 0; col < c.n; ++col) {
    if (!(a.norm(col) < 0x1p124L)) {
      EXPECT_TRUE(std::isfinite(a.norm(col)) || !std::isfinite(r.norm(col))) << "column " << col;
      return worst;
    }
    EXPECT_EQ(r.norm(col, col + 1), 0);
    EXPECT_TRUE(col >= c.rank() || r(col, col).imag() == 0);
    long double squares = c.vectors == Vectors::none ? powl(a.norm(col) - r.norm(col), 2) : 0;
    for (int row = 0; row < c.m && c.vectors != Vectors::none; ++row) {
      Dense::Entry sum = -a(row, col);
      for (int k = 0; k < std::min(col + 1, c.rank()); ++k) sum += q(row, k) * r(k, col);
      squares += std::norm(sum);
    }
    if (std::isnan(squares)) return NAN;
    worst = std::max(worst, sqrtl(squares) / (a.norm(col) + floor_of(c.type, c.m)));
  }
  return c.vectors == Vectors::none ? worst : std::max(q.skew(), worst);
}

/// The backward error of the normal equations, and that of the residual's norm.
long double lstsq_error(const LstsqCall& c, const Dense& a, const Dense& b, const Dense& x) {
  long double of_a = floor_of(c.type, c.m * c.n);
  for (int col = 0; col < c.n; ++col) of_a = hypotl(of_a, a.norm(col));
  long double worst = 0;
  for (int side = 0; side < c.rhs; ++side) {
    std::vector<Dense::Entry> slopes(c.n);
    long double residual = 0;
    long double of_x = floor_of(c.type, c.n);
    long double slope = 0;
    for (int row = 0; row < c.m; ++row) {
      Dense::Entry sum = -b(row, side);
      for (int k = 0; k < c.n; ++k) sum += a(row, k) * x(k, side);
      for (int k = 0; k < c.n; ++k) slopes[k] += std::conj(a(row, k)) * sum;
      residual = hypotl(residual, std::abs(sum));
    }
    for (int k = 0; k < c.n; ++k) {
      of_x = hypotl(of_x, std::abs(x(k, side)));
      slope = hypotl(slope, std::abs(slopes[k]));
    }
    const long double error = std::max(slope / of_a, fabsl(residual - x.norm(side, c.n)));
    if (std::isnan(error)) return NAN;
    worst = std::max(worst, error / (of_a * of_x + b.norm(side) + floor_of(c.type, c.m)));
  }
  return worst;
}

/// Square, tall or wide.
std::pair<int, int> draw_sides(Draw& draw, int most_longer) {
  const int shorter = draw.extent(24, 140);
  const int longer = draw.one_in(3) ? shorter : shorter + draw.extent(most_longer, 2000);
  return draw.one_in(2) ? std::pair(longer, shorter) : std::pair(shorter, longer);
}

}  // namespace

std::optional<Problem> draw_qr(Draw& draw, DType type, const Wanted& wanted) {
  QrCall c{.type = type, .vectors = static_cast<Vectors>(draw.between(0, 2)), .batch = draw.extent(3, 40)};
  std::tie(c.m, c.n) = draw_sides(draw, c.vectors == Vectors::full ? 40 : 900);
  if (!draw.affords(4.0 * c.batch * c.m * c.inner() * (c.n + c.inner()), 0) || !wanted(c)) return std::nullopt;

  const Fill fill = draw.values(real_of(type), c.m * c.n, {60, draw.between(-132, 120)});
  const auto a = draw_matrices(draw, type, {c.batch, c.m, c.n}, c.a, fill);
  const auto q = draw_matrices(draw, type, {c.batch, c.m, c.inner()}, c.q, constant(NAN));
  const auto r = draw_matrices(draw, type, {c.batch, c.inner(), c.n}, c.r, constant(NAN));
  const auto reset = [=] {
    for (const auto& result : {q, r}) result->reset();
  };
  const auto judge = [=](const Candidate& /*kernel*/) {
    const std::array got{q->read(), r->read()};
    double worst = 0;
    for (std::int64_t m = 0; m < c.batch; ++m) {
      const auto share =
          static_cast<double>(qr_error(c, {a->values(), type, m, c.m, c.n}, {got[0], type, m, c.m, c.inner()},
                                       {got[1], type, m, c.inner(), c.n}) /
                              factorisation_bound(type, c.m, c.n));
      EXPECT_LE(share, 1) << "matrix " << m;
      worst = std::max(worst, share);
    }
    return worst;
  };
  return Problem{"qr", c, reset, judge};
}

std::optional<Problem> draw_lstsq(Draw& draw, DType type, const Wanted& wanted) {
  LstsqCall c{.type = type, .batch = draw.extent(3, 40), .rhs = draw.extent(40, 100)};
  std::tie(c.m, c.n) = draw_sides(draw, 900);
  if (!draw.affords(4.0 * c.batch * c.m * c.n * (c.rank() + c.rhs), 0) || !wanted(c)) return std::nullopt;

  const Fill of_a = draw.values(real_of(type), c.m * c.n, {60, draw.between(-132, 120)});
  const auto a = draw_matrices(draw, type, {c.batch, c.m, c.n}, c.a, of_a);
  const auto b = draw_matrices(draw, type, {c.batch, c.m, c.rhs}, c.b, draw.partner(real_of(type), c.m * c.rhs, {30}));
  const auto x = draw_matrices(draw, type, {c.batch, c.longer(), c.rhs}, c.x, constant(NAN));
  const Buffer faults(c.batch * sizeof(int));
  c.faults = reinterpret_cast<int*>(faults.data());
  const auto reset = [=] {
    x->reset();
    set_bytes(c.faults, kNanByte, c.batch * sizeof(int));
  };
  const auto judge = [=, theme = draw.theme](const Candidate& /*kernel*/) {
    const Values got = x->read();
    const Bytes faulted = faults.read();
    double worst = 0;
    for (std::int64_t m = 0; m < c.batch; ++m) {
      // A square matrix is now and then as good as singular.
      EXPECT_LE(faulted[m * sizeof(int)], theme == Theme::ordinary && c.m != c.n ? 0 : 1) << "matrix " << m;
      if (faulted[m * sizeof(int)] != 0) continue;
      const auto share =
          static_cast<double>(lstsq_error(c, {a->values(), type, m, c.m, c.n}, {b->values(), type, m, c.m, c.rhs},
                                          {got, type, m, c.longer(), c.rhs}) /
                              factorisation_bound(type, c.m, c.n));
      EXPECT_LE(share, 1) << "matrix " << m;
      worst = std::max(worst, share);
    }
    return worst;
  };
  return Problem{"lstsq", c, reset, judge};
}

}  // namespace cmpshim::test
