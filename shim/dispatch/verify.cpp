#include "shim/dispatch/verify.hpp"

#include <algorithm>
#include <cmath>

namespace cmpshim {
namespace {

struct Format {
  int fraction_bits;
  int least_exponent;
  double largest;
};

/// Samples are observed as floats, so the wider types are checked as fp32.
constexpr std::size_t column_of(DType type) { return index_of(std::min(type, DType::f32)); }

constexpr std::array<Format, 3> kFormats{{{10, -14, 65504}, {7, -126, 3.38e38}, {23, -126, 3.4e38}}};

}  // namespace

double typical_bound(Precision precision, DType type) {
  constexpr std::array<std::array<double, 3>, kCount<Precision>> kBounds{
      {{5e-4, 3e-3, 1e-5}, {1.5e-3, 3e-3, 1e-5}, {2e-2, 2e-2, 3e-3}}};
  return kBounds[index_of(precision)][column_of(type)];
}

double ulp(DType type, double value) {
  const Format& format = kFormats[column_of(type)];
  return std::ldexp(1.0, std::max(value == 0 ? format.least_exponent : std::ilogb(value), format.least_exponent) -
                             format.fraction_bits);
}

bool can_verify(std::span<const Expected> expected, DType output) {
  const auto in_range = [&](const Expected& e) {
    return std::abs(e.value) < 0.9 * kFormats[column_of(output)].largest && e.magnitude < kFormats.back().largest;
  };
  return std::ranges::all_of(expected, in_range) &&
         std::ranges::any_of(expected, [](const Expected& e) { return e.magnitude > 0; });
}

bool is_right(std::span<const Expected> expected, std::span<const float> observed, DType output, double error_factor,
              double typical) {
  constexpr double kEpilogueFactor = 0x1p-20;
  constexpr double kSteepestActivation = 1.13;
  constexpr double kRoomForStructure = 8;
  // Constant data rounds the same way every time, and comes within a few times of the worst case.
  const bool bounded = std::isfinite(error_factor);
  const double relative = std::max(kRoomForStructure * typical, bounded ? error_factor / 3 : 0);
  double error_squares = 0;
  double allowed_squares = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const Expected& e = expected[i];
    if (!std::isfinite(e.spread)) continue;
    const double error = std::abs(observed[i] - e.value);
    const double rounding = ulp(output, e.value);
    if (bounded && !(error <= kSteepestActivation * (error_factor + kEpilogueFactor) * e.magnitude + rounding))
      return false;
    error_squares += error * error;
    allowed_squares += std::pow(relative * std::max(std::abs(e.value), e.spread) + rounding, 2);
  }
  return error_squares <= allowed_squares;
}

}  // namespace cmpshim
