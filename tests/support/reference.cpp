#include "tests/support/reference.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "shim/dispatch/verify.hpp"
#include "tests/support/tensor.hpp"

namespace cmpshim::test {

double expect_within(const Values& out, const Values& values, const Values& allowed, DType type,
                     double overflow_share) {
  double worst = 0;
  for (std::size_t i = 0; i < out.size(); ++i) {
    const double value = values[i];
    if (out[i] == value || (std::isnan(out[i]) && std::isnan(value))) continue;
    if (std::isinf(out[i]) && rounded_to(type, value + std::copysign(overflow_share * allowed[i], out[i])) == out[i])
      continue;
    const double bound = std::isfinite(value) ? allowed[i] + ulp(type, value) : 0;
    const double share = std::abs(out[i] - value) / bound;
    if (!(share <= 1)) {
      ADD_FAILURE() << "output " << i << " of " << out.size() << " is " << out[i] << ", not within " << bound << " of "
                    << value;
      return INFINITY;
    }
    worst = std::max(worst, share);
  }
  return worst;
}

double relative_error(const Values& out, const Values& values, DType type) {
  double error_squares = 0;
  double squares = 1e-300;
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (!std::isfinite(rounded_to(type, values[i]))) continue;
    error_squares += (out[i] - values[i]) * (out[i] - values[i]);
    squares += values[i] * values[i];
  }
  return std::sqrt(error_squares / squares);
}

Values Reference::allowed(double factor, const Values& more) const {
  // Adding C and the bias rounds in fp32, and GELU's slope reaches 1.13.
  Values result(values.size());
  for (std::size_t i = 0; i < result.size(); ++i) {
    const double magnitude = std::isfinite(magnitudes[i]) ? magnitudes[i] : 0;
    const double of_product = factor * magnitude + (more.empty() ? 0 : more[i]);
    result[i] = plain ? of_product : 1.13 * (of_product + 0x1p-21 * magnitude);
  }
  return result;
}

double Reference::expect_matched_by(const Values& out, DType type, Check check, const Bounds& bounds) const {
  const bool bounded = std::isfinite(bounds.error_factor);
  // Where fp32 sums give a finite result, so must half2.
  const double share = bounded ? expect_within(out, values, allowed(bounds.error_factor), type,
                                               std::min(1.0, 0x1p-12 / bounds.error_factor))
                               : 0;
  if (bounded && check == Check::worst_case) return share;
  Values nearest(out.size());
  for (std::size_t i = 0; i < out.size(); ++i) {
    nearest[i] = rounded_to(type, values[i]);
    const bool same = out[i] == nearest[i] || (std::isnan(out[i]) && std::isnan(nearest[i]));
    if (!same && (!std::isfinite(nearest[i]) || (bounded && check == Check::exact))) {
      ADD_FAILURE() << "output " << i << " is " << out[i] << ", not " << nearest[i];
      return share;
    }
  }
  if (bounded && check == Check::exact) return share;
  const double error = relative_error(out, values, type);
  EXPECT_LE(error, bounds.typical);
  if (check == Check::stays_half2 && bounds.half2) {
    const double rounding = relative_error(nearest, values, type);
    EXPECT_GT(std::sqrt(error * error - rounding * rounding), 2e-4) << "this is fp32's error";
  }
  return share;
}

}  // namespace cmpshim::test
