#include <gtest/gtest.h>

#include "tests/support/problems/matrices.hpp"

namespace cmpshim::test {
namespace {

/// Whether the kernels must leave it to the vendor.
bool is_extreme(const Dense& matrix) {
  float largest = 0;
  for (const Dense::Entry& z : matrix.entries) {
    for (const long double part : {z.real(), z.imag()})
      largest = std::isfinite(part) ? std::max({largest, std::abs(static_cast<float>(part)), part == 0 ? 0 : 1e-36F})
                                    : INFINITY;
  }
  return largest >= 0x1p100F || (largest > 0 && largest < 0x1p-100F);
}

/// The largest of the errors that docs/precision.md bounds. Without vectors, the values must give the traces of A^H A
/// and of its square.
double svd_error(const SvdCall& c, const Dense& a, const double* values, const Dense& u, const Dense& vh) {
  std::array<long double, 2> of_matrix{};
  std::array<long double, 2> of_values{};
  for (int at = 0; at < c.n * c.n; ++at) {
    Dense::Entry gram = 0;
    for (int i = 0; i < c.m; ++i) gram += std::conj(a(i, at / c.n)) * a(i, at % c.n);
    of_matrix = {of_matrix[0] + (at / c.n == at % c.n ? gram.real() : 0), of_matrix[1] + std::norm(gram)};
  }
  for (int k = 0; k < c.n; ++k) of_values = {of_values[0] + powl(values[k], 2), of_values[1] + powl(values[k], 4)};
  long double residual = powl(sqrtl(of_matrix[0]) - sqrtl(of_values[0]), 2);
  residual = std::max(residual, powl(powl(of_matrix[1], 0.25) - powl(of_values[1], 0.25), 2));
  const long double size = sqrtl(of_matrix[0]) + 1e-300L;
  if (c.vectors == Vectors::none) return static_cast<double>(sqrtl(residual) / size);

  residual = 0;
  for (int at = 0; at < c.m * c.n; ++at) {
    Dense::Entry sum = -a.entries[at];
    for (int k = 0; k < c.n; ++k) sum += u(at / c.n, k) * static_cast<long double>(values[k]) * vh(k, at % c.n);
    residual += std::norm(sum);
  }
  const long double errors[] = {sqrtl(residual) / size, u.skew(), vh.skew()};
  return std::isnan(errors[0] + errors[1] + errors[2]) ? NAN : static_cast<double>(std::ranges::max(errors));
}

}  // namespace

std::optional<Problem> draw_svd(Draw& draw, DType type, const Wanted& wanted) {
  SvdCall c{.type = type,
            .vectors = static_cast<Vectors>(draw.between(0, 2)),
            .batch = draw.extent(3, 40),
            .n = draw.extent(24, 140)};
  c.m = draw.one_in(2) ? c.n : c.n + draw.extent(c.vectors == Vectors::full ? 40 : 900, 2000);
  if (!draw.affords(8.0 * c.batch * c.m * c.n * c.left_vectors() + c.batch * c.m * c.left_vectors() * c.left_vectors(),
                    0) ||
      !wanted(c))
    return std::nullopt;

  const DType real = real_of(type);
  const Fill fill = draw.values(real, c.m * c.n, {60, draw.between(-132, 120)});
  const auto a = draw_matrices(draw, type, {c.batch, c.m, c.n}, c.a, fill);
  const auto u = draw_matrices(draw, type, {c.batch, c.m, c.left_vectors()}, c.u, constant(NAN));
  const auto vh = draw_matrices(draw, type, {c.batch, c.n, c.n}, c.vh, constant(NAN));
  const auto values = draw.output(real, flat_axes(c.batch * c.n));
  const Buffer faults(c.batch * sizeof(int));
  c.values = values->data();
  c.faults = reinterpret_cast<int*>(faults.data());

  const auto reset = [=] {
    for (const auto& result : {u, vh, values}) result->reset();
    set_bytes(c.faults, kNanByte, c.batch * sizeof(int));
  };
  const auto judge = [=](const Candidate& /*kernel*/) {
    const std::array got{values->read(), u->read(), vh->read()};
    const Bytes faulted = faults.read();
    double worst = 0;
    for (std::int64_t m = 0; m < c.batch; ++m) {
      const Dense matrix(a->values(), type, m, c.m, c.n);
      EXPECT_EQ(faulted[m * sizeof(int)], is_extreme(matrix) ? 1 : 0) << "matrix " << m;
      if (is_extreme(matrix)) continue;
      const double* of_matrix = &got[0][m * c.n];
      EXPECT_TRUE(std::is_sorted(of_matrix, of_matrix + c.n, std::greater()) && of_matrix[c.n - 1] >= 0)
          << "matrix " << m;
      const double share =
          svd_error(c, matrix, of_matrix, {got[1], type, m, c.m, c.left_vectors()}, {got[2], type, m, c.n, c.n}) /
          factorisation_bound(type, c.m, c.n);
      EXPECT_LE(share, 1) << "matrix " << m;
      worst = std::max(worst, share);
    }
    return worst;
  };
  return Problem{"svd", c, reset, judge};
}

}  // namespace cmpshim::test
