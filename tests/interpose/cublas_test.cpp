#include "interpose/cublas/cublas.hpp"

#include <gtest/gtest.h>

namespace cmpshim::cublas {
namespace {

alignas(16) std::array<float, 256> memory;
float* const kA = memory.data();
float* const kB = &memory[64];
float* const kC = &memory[128];
const float kTwo = 2;
const float kThree = 3;

/// C (5 x 6) = A^T (5 x 7) * B (7 x 6)
Arguments sgemm() {
  return gemm<float>(nullptr, CUBLAS_OP_T, CUBLAS_OP_N, 5, 6, 7, &kTwo, kA, 8, kB, 9, &kThree, kC, 10);
}

TEST(CublasDecoder, TurnsColumnMajorIntoRowMajor) {
  const GemmCall call = to_gemm(strided(sgemm(), 100, 200, 300, 4), {}).value();
  const GemmProblem& p = call.problem;
  EXPECT_EQ(std::tuple(p.m, p.n, p.k, p.batch), std::tuple(6, 5, 7, 4));
  EXPECT_EQ(std::tuple(call.a, call.b, call.c, call.d), std::tuple(kB, kA, kC, kC));
  EXPECT_EQ(p.a, (Strides{9, 1, 200}));
  EXPECT_EQ(p.b, (Strides{8, 1, 100}));
  EXPECT_EQ(p.d, (Strides{10, 1, 300}));
  EXPECT_EQ(std::pair(call.alpha.value, call.beta.value), std::pair(2.0F, 3.0F));
}

TEST(CublasDecoder, TakesTheHandlesState) {
  auto* const stream = reinterpret_cast<cudaStream_t>(kA);
  const GemmCall call = to_gemm(sgemm(), {stream, CUBLAS_POINTER_MODE_DEVICE, CUBLAS_TF32_TENSOR_OP_MATH}).value();
  EXPECT_EQ(call.stream, stream);
  EXPECT_EQ(call.alpha.device, &kTwo);
  EXPECT_EQ(call.problem.math, VendorMath::tf32);
  const auto pedantic =
      static_cast<cublasMath_t>(CUBLAS_PEDANTIC_MATH | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  EXPECT_EQ(to_gemm(sgemm(), {.math = pedantic}).value().problem.math, VendorMath::f32_pedantic);
}

TEST(CublasDecoder, AHandleThatForbidsReducedPrecisionGetsExact) {
  const auto flagged =
      static_cast<cublasMath_t>(CUBLAS_TF32_TENSOR_OP_MATH | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  EXPECT_EQ(cublas::HandleState{.math = flagged}.loosest(), Precision::exact);
  EXPECT_EQ(cublas::HandleState{.math = CUBLAS_TF32_TENSOR_OP_MATH}.loosest(), Precision::fast);
}

TEST(CublasDecoder, AFastHashTellsApartWhatAPinOrAKeyDoes) {
  static const float kZero = 0;
  const std::vector<void (*)(Arguments&)> changes{
      [](Arguments& x) { x.m -= 1; },
      [](Arguments& x) { x.n -= 1; },
      [](Arguments& x) { x.k -= 1; },
      [](Arguments& x) { x.batch += 1; },
      [](Arguments& x) { x.op_a = CUBLAS_OP_N; },
      [](Arguments& x) { x.a.type = CUDA_R_16F; },
      [](Arguments& x) { x.b.step += 1; },
      [](Arguments& x) { x.c.data = kC + 1; },
      [](Arguments& x) { x.compute = CUBLAS_COMPUTE_32F_PEDANTIC; },
      [](Arguments& x) { x.beta = &kZero; },
  };
  const std::uint64_t plain = fast_hash(sgemm(), {});
  for (const auto change : changes) {
    Arguments changed = sgemm();
    change(changed);
    EXPECT_NE(fast_hash(changed, {}), plain);
  }
  EXPECT_NE(fast_hash(sgemm(), {.math = CUBLAS_PEDANTIC_MATH}), plain);
  Arguments other_layer = sgemm();
  other_layer.a.data = kA + 16;
  EXPECT_EQ(fast_hash(other_layer, {}), plain);
}

TEST(CublasDecoder, AFastHashReadsNoScalarThatTheVendorWouldNot) {
  Arguments x = sgemm();
  x.beta = memory.data() + memory.size();
  EXPECT_NE(fast_hash(x, {.pointer_mode = CUBLAS_POINTER_MODE_DEVICE}), 0);
  x.m = 0;
  EXPECT_EQ(fast_hash(x, {}), 0);
}

TEST(CublasDecoder, ReadsHalfScalarsUnder16F) {
  const __half alpha = 1.5F;
  auto* data = reinterpret_cast<__half*>(kA);
  const auto call =
      to_gemm(gemm<__half>(nullptr, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &alpha, data, 2, data, 2, &alpha, data, 2), {});
  EXPECT_EQ(call.value().alpha.value, 1.5F);
  EXPECT_EQ(call.value().problem.math, VendorMath::f16);
}

TEST(CublasDecoder, GemvIsOneRowAndANegativeIncrementStartsAtTheFarEnd) {
  const GemmCall call = to_gemm(gemv(nullptr, CUBLAS_OP_T, 7, 5, &kTwo, kA, 8, kB, -2, &kThree, kC, 3), {}).value();
  const GemmProblem& p = call.problem;
  EXPECT_EQ(std::tuple(p.m, p.n, p.k), std::tuple(1, 5, 7));
  EXPECT_EQ(call.a, kB + 12);
  EXPECT_EQ(std::tuple(p.a.col, p.b.row, p.b.col, p.d.col), std::tuple(-2, 8, 1, 3));
  EXPECT_FALSE(to_gemm(gemv(nullptr, CUBLAS_OP_T, 7, 5, &kTwo, kA, 8, kB, 0, &kThree, kC, 3), {}));
}

TEST(CublasDecoder, LeavesTheInvalidTheEmptyAndTheUnknownToTheVendor) {
  const std::vector<void (*)(Arguments&)> changes{
      [](Arguments& x) { x.m = 0; },
      [](Arguments& x) { x.n = -1; },
      [](Arguments& x) { x.k = 0; },
      [](Arguments& x) { x.batch = 0; },
      [](Arguments& x) { x.batch = 2; },  // both write one output
      [](Arguments& x) { x.a.step = 6; },
      [](Arguments& x) { x.b.step = 6; },
      [](Arguments& x) { x.c.step = 4; },
      [](Arguments& x) { x.op_a = CUBLAS_OP_CONJG; },
      [](Arguments& x) { x.alpha = nullptr; },
      [](Arguments& x) { x.a.data = nullptr; },
      [](Arguments& x) { x.c.data = reinterpret_cast<char*>(kC) + 2; },
      [](Arguments& x) { x.a.type = CUDA_R_16F; },
      [](Arguments& x) { x.c.type = CUDA_R_16F; },
      [](Arguments& x) { x.a.type = x.b.type = x.c.type = CUDA_R_64F; },
      [](Arguments& x) { x.a.type = x.b.type = CUDA_R_8I; },
      [](Arguments& x) { x.compute = CUBLAS_COMPUTE_16F; },
      [](Arguments& x) { x.compute = CUBLAS_COMPUTE_64F; },
      [](Arguments& x) { x.algo = static_cast<cublasGemmAlgo_t>(CUBLAS_GEMM_ALGO23 + 1); },
  };
  for (std::size_t i = 0; i < changes.size(); ++i) {
    Arguments arguments = sgemm();
    changes[i](arguments);
    EXPECT_FALSE(to_gemm(arguments, {})) << "change " << i;
  }
}

}  // namespace
}  // namespace cmpshim::cublas
