// Each fp32 function of CUDA's math library as a kernel, and some that programs write themselves. A kernel's name says
// what rewriting promises of it, and how many arguments it has.
//
//   same    the same bits
//   close   within 4e-6 of stock's result
//   wave    the same, but near one of its zeros, within 4e-6 of 1
#include <cuda_fp16.h>

#define KERNEL(name, formula)                                                     \
  extern "C" __global__ void name(const float* xs, const float* ys, float* out) { \
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;                     \
    [[maybe_unused]] const float x = xs[i], y = ys[i];                            \
    out[i] = (formula);                                                           \
  }
#define UNARY(promise, function) KERNEL(promise##_1_##function, function(x))
#define BINARY(promise, function) KERNEL(promise##_2_##function, function(x, y))

namespace {

__device__ float quotient_bits(float x, float y) {
  int quotient = 0;
  const float remainder = remquof(x, y, &quotient);
  return remainder == remainder ? quotient : 0;
}

__device__ float sum_of_both(void (*both)(float, float*, float*), float x) {
  float sine, cosine;
  both(x, &sine, &cosine);
  return fabsf(sine) + 2 * fabsf(cosine);
}

__device__ __noinline__ float product_apart(float x, float y) { return __fmul_rn(x, y); }

/// The low part of a sum of products, as Ogita, Rump and Oishi keep it.
__device__ float compensation(float x, float y) {
  float sum = 0, low = 0;
#pragma unroll 1
  for (int term = 0; term < 3; ++term, x = __fadd_rn(x, y)) {
    const float product = __fmul_rn(x, y), next = __fadd_rn(sum, product), part = __fadd_rn(next, -sum);
    low = __fadd_rn(low, __fadd_rn(fmaf(x, y, -product), (sum - (next - part)) + __fadd_rn(product, -part)));
    sum = next;
  }
  return low;
}

/// As Kahan computes a * b - c * d.
__device__ float difference_of_products(float a, float b, float c, float d) {
  const float product = __fmul_rn(c, d);
  return __fadd_rn(fmaf(a, b, -product), fmaf(-c, d, product));
}

/// With sinf's constants, but for any size of x.
__device__ float own_reduction(float x) {
  const float turns = rintf(x * 0.636619747F);
  return fmaf(turns, -5.39030295e-15F, fmaf(turns, -7.54978942e-8F, fmaf(turns, -1.57079625F, x)));
}

}  // namespace

// clang-format off
UNARY(same, sqrtf) UNARY(same, __fsqrt_rd) UNARY(same, __fsqrt_ru) UNARY(same, __fsqrt_rz) UNARY(same, __frsqrt_rn)
UNARY(same, __frcp_rn) UNARY(same, __frcp_rd) UNARY(same, __frcp_ru) UNARY(same, __frcp_rz)
UNARY(same, roundf) UNARY(same, rintf) UNARY(same, llroundf) UNARY(same, logbf)
BINARY(same, fmodf) BINARY(same, remainderf) BINARY(same, quotient_bits)
BINARY(same, __fdiv_rn) BINARY(same, __fdiv_rd) BINARY(same, __fdiv_ru) BINARY(same, __fdiv_rz)
BINARY(same, compensation) UNARY(same, own_reduction)
KERNEL(same_1_third, x / 3) KERNEL(same_1_over_tenth, x / 0.1F) KERNEL(same_1_seven_over, 7 / x)
KERNEL(same_1_by_a_turn, fmodf(x, 6.2831855F)) KERNEL(same_1_over_root, 1 / sqrtf(x))
KERNEL(same_2_floor_division, floorf(x / y)) KERNEL(same_2_quotient_of_products, __fmul_rn(x, x) / __fmul_rn(x, y))
KERNEL(same_2_by_a_uniform, x / blockDim.x + y / blockDim.x)
KERNEL(same_2_error_of_product, fmaf(x, y, -__fmul_rn(x, y)))
KERNEL(same_2_error_of_negated_product, fmaf(x, y, __fmul_rn(-x, y)))
KERNEL(same_2_error_of_product_apart, fmaf(x, y, -product_apart(x, y)))
KERNEL(same_1_error_of_square, fmaf(x, x, -__fmul_rn(x, x)))
KERNEL(same_1_error_of_multiple, fmaf(x, 0.1F, -__fmul_rn(x, 0.1F)))
KERNEL(same_2_error_of_quotient, fmaf(-(x / y), y, x))
KERNEL(same_1_error_of_root, fmaf(-sqrtf(x), sqrtf(x), x))
KERNEL(same_1_rest_of_a_number, fmodf(1000, x)) KERNEL(same_1_rest_of_one, fmodf(1, x))
KERNEL(same_1_remainder_of_a_number, remainderf(1000, x)) KERNEL(same_1_quotient_bits_of_a_number, quotient_bits(1000, x))
KERNEL(same_2_doubled_error, fmaf(2 * x, y, -2 * __fmul_rn(x, y)))
KERNEL(same_2_difference_of_products, difference_of_products(x, y, x + 1, y - 1))
KERNEL(same_2_dequantised, fmaf(__uint_as_float(0x4b000000 | (__float_as_uint(x) >> 8 & 15)), y, -8388608 * y))
KERNEL(same_2_dequantised_about_8, fmaf(__uint_as_float(0x4b000000 | (__float_as_uint(x) >> 8 & 15)), y, -8388616 * y))
KERNEL(same_2_rest_after_fp16, fmaf(x, y, -__half2float(__float2half(__fmul_rn(x, y)))))
KERNEL(same_2_error_of_shuffled, fmaf(x, y, -__shfl_sync(~0U, __fmul_rn(x, y), threadIdx.x)))
KERNEL(same_2_rounded_up, __fmaf_ru(x, y, 1))

UNARY(close, acosf) UNARY(close, acoshf) UNARY(close, asinf) UNARY(close, asinhf) UNARY(close, atanf)
UNARY(close, atanhf) UNARY(close, cbrtf) UNARY(close, rcbrtf) UNARY(close, rsqrtf) UNARY(close, coshf)
UNARY(close, sinhf) UNARY(close, tanhf) UNARY(close, cosf) UNARY(close, sinf) UNARY(close, tanf) UNARY(close, cospif)
UNARY(close, sinpif) UNARY(close, cyl_bessel_i0f) UNARY(close, cyl_bessel_i1f) UNARY(close, erff) UNARY(close, erfcf)
UNARY(close, erfcinvf) UNARY(close, erfcxf) UNARY(close, erfinvf) UNARY(close, expf) UNARY(close, exp2f)
UNARY(close, exp10f) UNARY(close, expm1f) UNARY(close, logf) UNARY(close, log2f) UNARY(close, log10f)
UNARY(close, log1pf) UNARY(close, normcdff) UNARY(close, normcdfinvf) UNARY(close, tgammaf)
UNARY(wave, lgammaf) UNARY(wave, j0f) UNARY(wave, j1f) UNARY(wave, y0f) UNARY(wave, y1f)
BINARY(close, atan2f) BINARY(close, hypotf) BINARY(close, rhypotf) BINARY(close, powf)
KERNEL(close_1_sincosf, sum_of_both(sincosf, x)) KERNEL(close_1_sincospif, sum_of_both(sincospif, x))
KERNEL(close_1_power_of_ten, powf(10, x)) KERNEL(close_1_cube, powf(x, 3))
KERNEL(close_2_norm3df, norm3df(x, y, 1)) KERNEL(close_2_rnorm4df, rnorm4df(x, y, 1, x))
KERNEL(wave_1_jnf, jnf(3, x)) KERNEL(wave_1_ynf, ynf(3, x))
KERNEL(close_1_silu, x / (1 + expf(-x)))
    // clang-format on
