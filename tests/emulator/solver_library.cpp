// The host twin of kernels/linalg/solver_library.cpp: Jacobi's rotations, in fp64. Its work space is a MiB for each
// matrix, so that a large batch must be split. With the variable EMULATED_OLD_SOLVER, it lacks the driver of
// cuSOLVER 11.7.1. EMULATED_SOLVER_FAULT spoils the last matrix's result: its `values`, the `length` of a vector, or
// their `order`. A `component` of one vector is spoiled by half of what the bound allows.
#include "kernels/linalg/solver_library.hpp"

#include <algorithm>
#include <complex>
#include <cstdlib>
#include <limits>
#include <numeric>

namespace cmpshim {
namespace {

using Number = std::complex<double>;
using Matrix = std::vector<Number>;  ///< column by column

/// Makes `a` diagonal, and returns the eigenvectors.
Matrix diagonalise(Matrix& a, int n) {
  Matrix v(a.size());
  for (int i = 0; i < n; ++i) v[i * n + i] = 1;
  for (int step = 0; step < 12 * n * n; ++step) {
    const int p = step / n % n;
    const int q = step % n;
    const Number corner = a[q * n + p];
    if (p >= q || std::abs(corner) < 1e-200) continue;
    const double angle = 0.5 * std::atan(2 * std::abs(corner) / (a[q * n + q].real() - a[p * n + p].real()));
    const auto rotate = [&](Number& x, Number& y, Number sine) {
      std::tie(x, y) = std::pair(std::cos(angle) * x - std::conj(sine) * y, sine * x + std::cos(angle) * y);
    };
    const Number sine = std::sin(angle) * corner / std::abs(corner);
    for (int i = 0; i < n; ++i) rotate(a[p * n + i], a[q * n + i], sine);
    for (int i = 0; i < n; ++i) rotate(a[i * n + p], a[i * n + q], std::conj(sine));
    for (int i = 0; i < n; ++i) rotate(v[p * n + i], v[q * n + i], sine);
  }
  return v;
}

template <class Real, class Element>
void solve(const EighCall& call, std::int64_t matrix) {
  const auto n = static_cast<int>(call.n);
  Element* elements = static_cast<Element*>(call.vectors) + matrix * n * n;
  Matrix a(elements, elements + n * n);
  const Matrix v = diagonalise(a, n);
  std::vector<int> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return a[i * n + i].real(); });
  for (int k = 0; k < n; ++k) {
    static_cast<Real*>(call.values)[matrix * n + k] = a[order[k] * n + order[k]].real();
    for (int i = 0; i < n; ++i) {
      if constexpr (std::is_same_v<Real, Element>) {
        elements[k * n + i] = v[order[k] * n + i].real();
      } else {
        elements[k * n + i] = Element(v[order[k] * n + i]);
      }
    }
  }
  call.faults[matrix] = 0;

  const char* variable = std::getenv("EMULATED_SOLVER_FAULT");
  const std::string_view fault = variable == nullptr || matrix + 1 < call.batch ? "" : variable;
  Element* last = elements + (n - 1) * n;
  constexpr auto kMore = static_cast<Real>(sizeof(Real) == 4 ? 1 + 1e-3 : 1 + 1e-11);
  if (fault == "values") static_cast<Real*>(call.values)[matrix * n + n - 1] *= kMore;
  if (fault == "length") std::transform(last, last + n, last, [&](Element x) { return x * kMore; });
  if (fault == "component") *last += 4 * n * std::numeric_limits<Real>::epsilon();
  if (fault == "order") std::swap_ranges(last, last + n, last - n);
}

}  // namespace

bool has_driver(EighDriver driver) {
  return driver == EighDriver::syevj || std::getenv("EMULATED_OLD_SOLVER") == nullptr;
}
std::optional<std::size_t> driver_work_bytes(EighDriver /*driver*/, const EighCall& call) { return call.batch << 20; }

int run_driver(EighDriver driver, const EighCall& call, Scratch work) {
  if (work.bytes < driver_work_bytes(driver, call)) return 1;
  for (std::int64_t matrix = 0; matrix < call.batch; ++matrix) {
    if (call.type == DType::f32) solve<float, float>(call, matrix);
    if (call.type == DType::f64) solve<double, double>(call, matrix);
    if (call.type == DType::c64) solve<float, std::complex<float>>(call, matrix);
    if (call.type == DType::c128) solve<double, Number>(call, matrix);
  }
  return 0;
}

}  // namespace cmpshim
