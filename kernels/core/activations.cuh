// PyTorch's activations without FFMA. Each is accurate relative to its result, in the tails too, and gives Inf and NaN
// where PyTorch does. With `Fine` the error is a few ulps of fp32; without, well below one of a 16-bit type.
#pragma once

#include "kernels/core/math.cuh"

namespace cmpshim {

/// The coefficients go from the constant upwards.
template <class... Higher>
CMPSHIM_DEVICE float polynomial(float x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return constant;
  } else {
    return add(constant, mul(x, polynomial(x, higher...)));
  }
}

template <bool Fine>
struct Activations {
  static CMPSHIM_DEVICE float sigmoid(float x) {
    const float e = decay(x);
    const float r = approx_reciprocal(add(1.0F, e));
    return x >= 0 ? r : mul(e, r);
  }

  static CMPSHIM_DEVICE float silu(float x) { return mul(x, sigmoid(x)); }

  /// The normal distribution's tail is t * P(t) * exp(-x^2 / 2), with t = 1 / (1 + c|x|). P is a minimax fit up to
  /// |x| = 14.5, with a relative error of 1e-7 or 3e-5.
  static CMPSHIM_DEVICE float gelu(float x) {
    const float t = approx_reciprocal(add(1.0F, mul(Fine ? 0.305F : 0.375F, fabsf(x))));
    const float p = Fine ? polynomial(t, 0.121640203F, 0.122459395F, 0.103468446F, 0.120860664F, -0.0376652039F,
                                      0.185370712F, -0.152783131F, 0.0366489571F)
                         : polynomial(t, 0.149079657F, 0.157558323F, 0.0841233738F, 0.199558584F, -0.0903179053F);
    const float tail = mul(mul(t, p), gradual_exp2(mul(mul(x, x), -kLog2E / 2)));
    return mul(x, x >= 0 ? add(1.0F, -tail) : tail);
  }

  static CMPSHIM_DEVICE float gelu_tanh(float x) {
    constexpr float kLinear = 1.595769122F;  // 2 * sqrt(2 / pi)
    return mul(x, sigmoid(mul(x, polynomial(mul(x, x), kLinear, kLinear * 0.044715F))));
  }

  static CMPSHIM_DEVICE float tanh(float x) {
    const float far = add(1.0F, mul(-2.0F, approx_reciprocal(add(1.0F, approx_exp2(mul(fabsf(x), 2 * kLog2E))))));
    const float near = Fine ? mul(x, polynomial(mul(x, x), 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835)) : x;
    return fabsf(x) < (Fine ? 0.3F : 0x1p-6F) ? near : copysignf(far, x);
  }

  /// tanh(log(1 + e)) is n / (n + 2), with n = e * (e + 2).
  static CMPSHIM_DEVICE float mish(float x) {
    const float e = gradual_exp2(mul(fminf(x, 20.0F), kLog2E));
    const float n = mul(e, add(e, 2.0F));
    return mul(x, mul(n, approx_reciprocal(add(n, 2.0F))));
  }

  /// log(1 + e) is 2 atanh(s), with s = e / (2 + e), which is at most 1/3.
  static CMPSHIM_DEVICE float softplus(float x, float beta, float threshold, float inverse_beta) {
    const float z = mul(x, beta);
    const float e = decay(z);
    const float twice = mul(e, approx_reciprocal(add(1.0F, mul(0.5F, e))));
    const float square = mul(twice, twice);
    const float series =
        Fine ? polynomial(square, 1.0F, 1.0F / 12, 1.0F / 80, 1.0F / 448, 1.0F / 2304, 1.0F / 11264, 1.0F / 53248)
             : polynomial(square, 1.0F, 1.0F / 12, 1.0F / 80, 1.0F / 448);
    return z > threshold ? x : mul(add(fmaxf(z, 0.0F), mul(twice, series)), inverse_beta);
  }

  static CMPSHIM_DEVICE float elu(float x, float below, float above, float input_scale) {
    const float z = mul(x, input_scale);
    const float series = Fine ? polynomial(z, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720)
                              : polynomial(z, 1.0F, 1.0F / 2);
    const float less_one = fabsf(z) < (Fine ? 0.25F : 0x1p-6F) ? mul(z, series) : add(approx_exp(z), -1.0F);
    return x > 0 ? mul(x, above) : mul(less_one, below);
  }

  static CMPSHIM_DEVICE float softsign(float x) { return mul(x, gradual_reciprocal(add(1.0F, fabsf(x)))); }

  static CMPSHIM_DEVICE float softshrink(float x, float lambda) {
    return fabsf(x) <= lambda ? 0 : add(x, -copysignf(lambda, x));
  }

 private:
  static CMPSHIM_DEVICE float decay(float x) { return gradual_exp2(mul(fabsf(x), -kLog2E)); }
};

}  // namespace cmpshim
