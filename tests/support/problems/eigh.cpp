#include <gtest/gtest.h>

#include <algorithm>
#include <complex>

#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

/// Long, so that the check's own rounding is far below fp64's.
using Entry = std::complex<long double>;
using Entries = std::vector<Entry>;

Entries entries_of(const Values& reals, const EighCall& c, std::int64_t matrix) {
  Entries entries;
  for (std::int64_t i = matrix * c.n * c.n; i < (matrix + 1) * c.n * c.n; ++i)
    entries.push_back(c.is_complex() ? Entry(reals[2 * i], reals[2 * i + 1]) : Entry(reals[i]));
  return entries;
}

/// The whole matrix, by rows, that the call's triangle stands for.
Entries whole_matrix(const Values& reals, const EighCall& c, std::int64_t matrix) {
  Entries a = entries_of(reals, c, matrix);
  for (std::int64_t i = 0; i < c.n; ++i) {
    a[i * c.n + i].imag(0);
    for (std::int64_t j = 0; j < i; ++j) {
      if (c.conjugate) a[i * c.n + j] = std::conj(a[i * c.n + j]);
      a[j * c.n + i] = std::conj(a[i * c.n + j]);
    }
  }
  return a;
}

/// Whether the kernels must leave it to the vendor.
bool is_extreme(const Entries& a, const EighCall& c) {
  const long double limit = c.is_double() ? 1e150 : 1e15;
  long double largest = 0;
  for (const Entry& z : a) {
    const long double size = std::abs(z.real()) + std::abs(z.imag());
    largest = size < limit ? std::max(largest, size) : INFINITY;
  }
  return largest >= limit || (largest > 0 && largest <= 1 / limit);
}

/// The largest of the errors that docs/precision.md bounds, each relative to its own scale.
double backward_error(const Entries& a, const double* values, const Entries& vectors, const EighCall& c) {
  const std::int64_t n = c.n;
  long double squares = 0;
  long double trace = 0;
  long double value_squares = 0;
  for (const Entry& z : a) squares += std::norm(z);
  for (std::int64_t k = 0; k < n; ++k) {
    trace += a[k * n + k].real() - values[k];
    value_squares += std::pow(static_cast<long double>(values[k]), 2);
  }
  const long double size = std::sqrt(squares) + 1e-300L;
  long double error =
      std::max(std::abs(trace) / std::sqrt(n), std::abs(std::sqrt(value_squares) - std::sqrt(squares))) / size;
  long double residual = 0;
  for (std::int64_t at = 0; at < n * n && c.wants_vectors; ++at) {
    const auto [k, i] = std::div(at, n);
    Entry product = -static_cast<long double>(values[k]) * vectors[at];
    Entry skew = k == i ? -1 : 0;
    for (std::int64_t j = 0; j < n; ++j) {
      product += a[i * n + j] * vectors[k * n + j];
      skew += std::conj(vectors[i * n + j]) * vectors[k * n + j];
    }
    residual += std::norm(product);
    error = std::max(error, std::abs(skew));
  }
  return static_cast<double>(std::isnan(residual) ? residual : std::max(error, std::sqrt(residual) / size));
}

}  // namespace

std::optional<Problem> draw_eigh(Draw& draw, DType type, const Wanted& wanted) {
  EighCall c{.type = type,
             .conjugate = draw.one_in(2),
             .wants_vectors = !draw.one_in(3),
             .batch = draw.extent(6, 100),
             .n = draw.extent(kOnGpu ? 40 : 14, 100)};
  if (!draw.affords((draw.small ? 2 : 30) * c.batch * c.n * c.n * c.n, 0) || !wanted(c)) return std::nullopt;

  const DType real = c.is_double() ? DType::f64 : DType::f32;
  const int parts = c.is_complex() ? 2 : 1;
  Axes axes = draw.layout({c.batch, c.n, c.n});
  std::tie(c.batch_stride, c.row_stride, c.col_stride) = std::tuple(axes[0].stride, axes[1].stride, axes[2].stride);
  for (Axis& axis : axes) axis.stride *= parts;
  axes.push_back({parts, 1});
  const Fill fill = draw.values(real, c.n * c.n, {60, draw.between(-132, 120)});
  const auto lower = [&](auto at, auto /*part*/, Random& random) {
    return at % c.n > at / c.n && draw.theme != Theme::ordinary ? NAN : fill(at / c.n, at % c.n, random);
  };
  const auto a = std::make_shared<Tensor>(real, axes, parts * draw.slack(), lower, draw.random);
  // The adapter allocates the results, so they are aligned.
  const auto values = std::make_shared<Tensor>(real, flat_axes(c.batch * c.n), 0, constant(NAN), draw.random);
  const auto vectors =
      std::make_shared<Tensor>(real, flat_axes(std::ssize(a->values())), 0, constant(NAN), draw.random);
  const Buffer faults((c.batch + 1) * sizeof(int));
  c.a = a->data();
  c.values = values->data();
  c.vectors = vectors->data();
  c.faults = reinterpret_cast<int*>(faults.data());

  const auto reset = [=] {
    values->reset();
    vectors->reset();
    set_bytes(c.faults, kNanByte, (c.batch + 1) * sizeof(int));
  };
  const auto judge = [=, ordinary = draw.theme == Theme::ordinary](const Candidate& kernel) {
    const Values got_values = values->read();
    const Values got_vectors = vectors->read();
    const bool faulted = std::ranges::max(faults.read()) != 0;
    bool extreme = false;
    double worst = 0;
    for (std::int64_t m = 0; m < c.batch; ++m) {
      const Entries whole = whole_matrix(a->values(), c, m);
      extreme = extreme || is_extreme(whole, c);
      if (faulted) continue;
      const double* of_matrix = &got_values[m * c.n];
      EXPECT_TRUE(std::is_sorted(of_matrix, of_matrix + c.n)) << "matrix " << m;
      const double bound = 8 * c.n * (c.is_double() ? 0x1p-52 : 0x1p-23);
      const double share = backward_error(whole, of_matrix, entries_of(got_vectors, c, m), c) / bound;
      if (!(share <= worst) && !std::isnan(worst)) worst = share;
    }
    // A fault hands the call to the vendor. An ordinary matrix must not cause that, except that Jacobi's driver comes
    // near the bound on a very small one.
    const bool easy = ordinary && (c.n >= 8 || kernel.name.ends_with("syev"));
    EXPECT_TRUE(faulted ? !easy : !extreme) << (faulted ? "a needless fault" : "no fault");
    EXPECT_LE(worst, 1);
    return worst;
  };
  return Problem{"eigh", c, reset, judge};
}

}  // namespace cmpshim::test
