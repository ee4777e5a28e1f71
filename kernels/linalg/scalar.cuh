// Real and complex arithmetic in either precision, without FFMA or DFMA.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels/core/math.cuh"

namespace cmpshim {

template <class Real>
struct ComplexOf {
  Real re, im;
};

/// Two to the power of it, and of its negative, are normal numbers.
template <class Real>
inline constexpr int kLeastExponent = sizeof(Real) == 4 ? -126 : -1022;

CMPSHIM_DEVICE int exponent_of(double x) {
  std::uint64_t bits = 0;
  memcpy(&bits, &x, sizeof bits);
  return static_cast<int>(bits >> 52 & 0x7ff) - 1023;
}

template <class Real>
CMPSHIM_DEVICE Real real_power_of_two(int exponent) {
  if constexpr (sizeof(Real) == 4) return power_of_two(exponent);
  const std::uint64_t bits = static_cast<std::uint64_t>(exponent + 1023) << 52;
  double power = 0;
  memcpy(&power, &bits, sizeof power);
  return static_cast<Real>(power);
}

/// An element of a matrix, as it lies in memory.
template <class R, bool IsComplex>
struct MatrixElement {
  using Real = R;
  static constexpr int kParts = IsComplex ? 2 : 1;
  Real part[kParts];

  static CMPSHIM_DEVICE MatrixElement of(Real re) { return {{re}}; }

  CMPSHIM_DEVICE MatrixElement conjugate() const {
    MatrixElement z = *this;
    if constexpr (IsComplex) z.part[1] = -part[1];
    return z;
  }

  CMPSHIM_DEVICE bool is_zero() const { return part[0] == 0 && part[kParts - 1] == 0; }

  /// Of its larger part, within kLeastExponent either way.
  CMPSHIM_DEVICE int exponent() const {
    return clamped(std::max(exponent_of(part[0]), exponent_of(part[kParts - 1])), kLeastExponent<Real>,
                   -kLeastExponent<Real>);
  }

  /// Of its magnitude.
  CMPSHIM_DEVICE Real square() const {
    return IsComplex ? add(mul(part[0], part[0]), mul(part[kParts - 1], part[kParts - 1])) : mul(part[0], part[0]);
  }

  CMPSHIM_DEVICE MatrixElement operator+(MatrixElement z) const {
#pragma unroll
    for (int i = 0; i < kParts; ++i) z.part[i] = add(part[i], z.part[i]);
    return z;
  }

  CMPSHIM_DEVICE MatrixElement operator*(Real factor) const {
    MatrixElement z;
#pragma unroll
    for (int i = 0; i < kParts; ++i) z.part[i] = mul(part[i], factor);
    return z;
  }

  CMPSHIM_DEVICE MatrixElement operator*(MatrixElement z) const {
    if constexpr (IsComplex) {
      return *this * z.part[0] + MatrixElement{{-part[1], part[0]}} * z.part[1];
    } else {
      return *this * z.part[0];
    }
  }
};

/// For a normal float, within an ulp or two.
CMPSHIM_DEVICE float inverse_root(float x) {
  const float y = approx_inverse_root(x);
  return add(y, mul(mul(0.5F, y), add(1.0F, -mul(mul(x, y), y))));
}

/// For 2^-360 to 2^240.
CMPSHIM_DEVICE double inverse_root(double x) {
  const double lift = x < 0x1p-240 ? 0x1p120 : x < 0x1p-120 ? 0x1p60 : x > 0x1p120 ? 0x1p-60 : 1;
  double y = mul(double{inverse_root(static_cast<float>(mul(x, mul(lift, lift))))}, lift);
#pragma unroll
  for (int step = 0; step < 2; ++step) y = add(y, mul(mul(0.5, y), add(1.0, -mul(mul(x, y), y))));
  return y;
}

/// For a positive number in the same range.
template <class Real>
CMPSHIM_DEVICE Real reciprocal(Real x) {
  const Real root = inverse_root(x);
  const Real y = mul(root, root);
  return add(y, mul(y, add(Real{1}, -mul(x, y))));
}

/// The sum over each aligned group of `lanes` lanes, given to all of them.
CMPSHIM_DEVICE double warp_sum(double value, int lanes) {
  struct Halves {
    float half[2];
  };
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    Halves other;
    memcpy(&other, &value, sizeof other);
    for (float& half : other.half) half = warp_exchange(half, distance);
    double term = 0;
    memcpy(&term, &other, sizeof term);
    value = add(value, term);
  }
  return value;
}

template <class Real, bool IsComplex>
CMPSHIM_DEVICE MatrixElement<Real, IsComplex> warp_sum(MatrixElement<Real, IsComplex> z, int lanes) {
  for (Real& part : z.part) part = warp_sum(part, lanes);
  return z;
}

}  // namespace cmpshim
