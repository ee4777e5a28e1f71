#include "tests/support/reference.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "shim/verify.hpp"
#include "tests/support/tensor.hpp"

namespace cmpshim::test {

void Reference::expect_matched_by(const std::vector<double>& out, DType type, Check check, const Bounds& bounds) const {
  // Adding C and the bias rounds in fp32, and GELU's slope reaches 1.13.
  const double factor = plain ? bounds.error_factor : 1.13 * (bounds.error_factor + 0x1p-21);
  const bool bounded = std::isfinite(factor);
  double error_squares = 0;
  double reference_squares = 0;
  double rounding_squares = 0;
  for (std::size_t i = 0; i < out.size(); ++i) {
    const double nearest = rounded_to(type, values[i]);
    if (!std::isfinite(nearest)) {
      ASSERT_TRUE(std::isnan(nearest) ? std::isnan(out[i]) : out[i] == nearest) << "output " << i << " is " << out[i];
      continue;
    }
    if (bounded && check == Check::exact) {
      ASSERT_EQ(out[i], nearest) << "output " << i;
    }
    if (bounded) {
      ASSERT_NEAR(out[i], values[i], factor * std::fmax(magnitudes[i], 0) + ulp(type, values[i])) << "output " << i;
    }
    error_squares += std::pow(out[i] - values[i], 2);
    rounding_squares += std::pow(nearest - values[i], 2);
    reference_squares += std::pow(values[i], 2);
  }
  if (bounded && check != Check::typical && check != Check::stays_half2) return;
  const double error = std::sqrt(error_squares / std::max(reference_squares, 1e-300));
  EXPECT_LE(error, bounds.typical);
  if (check == Check::stays_half2 && bounds.half2) {
    EXPECT_GT(std::sqrt((error_squares - rounding_squares) / reference_squares), 2e-4) << "this is fp32's error";
  }
}

}  // namespace cmpshim::test
