// GEMM's keys and aliasing, and the check on a trial's outputs.
#include <gtest/gtest.h>

#include <cmath>

#include "shim/dispatch/verify.hpp"

namespace cmpshim::test {
namespace {

TEST(Buckets, HoldTheirSizesAndGrowByHalfOctaves) {
  for (std::int64_t size = 1; size < 5000; ++size) {
    const std::uint64_t top = bucket_size(bucket_of(size));
    ASSERT_GE(top, size);
    ASSERT_LT(top, 1.5 * static_cast<double>(size));
  }
  EXPECT_EQ(bucket_size(bucket_of(std::int64_t{1} << 62)), std::uint64_t{1} << 62);
}

TEST(GemmKey, TellsApartWhatChangesTheSpeed) {
  alignas(16) static std::array<char, 32> memory;
  const std::vector<void (*)(GemmCall&)> changes{
      [](GemmCall& c) { c.problem.m = 2048; },
      [](GemmCall& c) { c.problem.batch = 2; },
      [](GemmCall& c) { c.problem.output = DType::f32; },
      [](GemmCall& c) { c.problem.b = transposed(c.problem.b); },
      [](GemmCall& c) { c.problem.a.row += 1; },
      [](GemmCall& c) { c.d = &memory[2]; },
      [](GemmCall& c) { c.problem.math = VendorMath::f16; },
      [](GemmCall& c) { c.problem.activation = Activation::gelu; },
      [](GemmCall& c) { c.bias = memory.data(); },
      [](GemmCall& c) { c.beta.value = 1; },
  };
  const GemmCall base = packed_gemm(DType::f16, 1024, 1024, 1024);
  for (const auto change : changes) {
    GemmCall call = base;
    change(call);
    EXPECT_NE(key_of(call), key_of(base));
    EXPECT_NE(key_text(call), key_text(base));
  }
  EXPECT_EQ(key_of(packed_gemm(DType::f16, 800, 1000, 1016)), key_of(base));
}

TEST(GemmAliasing, OnlyAWriteOnlyOutputMayTakeTrials) {
  static std::array<float, 64> memory;
  GemmCall call = packed_gemm(DType::f32, 4, 4, 4);
  call.a = memory.data();
  call.b = &memory[16];
  call.c = call.d = &memory[32];
  EXPECT_TRUE(is_repeatable(call));
  const std::vector<void (*)(GemmCall&)> changes{
      [](GemmCall& c) { c.beta.value = 1; },
      [](GemmCall& c) { c.beta.device = &memory[60]; },
      [](GemmCall& c) { c.b = &memory[17]; },
      [](GemmCall& c) { c.bias = &memory[47]; },
      [](GemmCall& c) { c.alpha.device = &memory[40]; },
      [](GemmCall& c) { c.problem.pointer_arrays = true; },
  };
  for (const auto change : changes) {
    GemmCall changed = call;
    change(changed);
    EXPECT_FALSE(is_repeatable(changed));
  }
  call.beta.value = 1;
  call.c = &memory[48];
  EXPECT_TRUE(is_repeatable(call));
}

TEST(Verifying, CatchesALostTermThatTheWorstCaseBoundWouldAllow) {
  const std::vector<Expected> expected(4, {60, 2600, 64});
  const auto right = [&](float value) { return is_right(expected, std::vector(4, value), DType::f16, 0x1p-5, 1.5e-3); };
  EXPECT_TRUE(right(60.1F));
  EXPECT_FALSE(right(55));
  EXPECT_FALSE(right(NAN));
}

TEST(Verifying, AllowsTheDriftOfALongSumOfConstants) {
  EXPECT_TRUE(
      is_right(std::vector<Expected>{{1638.4, 1638.4, 12.8}}, std::vector{1638.15F}, DType::f32, 0x1p-10, 1e-5));
}

TEST(Verifying, NeedsOutputsInRange) {
  EXPECT_TRUE(can_verify(std::vector<Expected>{{1e5, 1e5, 1e5}}, DType::f32));
  EXPECT_FALSE(can_verify(std::vector<Expected>{{1e5, 1e5, 1e5}}, DType::f16));
  EXPECT_FALSE(can_verify(std::vector<Expected>{{NAN, NAN, NAN}}, DType::f32));
  EXPECT_FALSE(can_verify(std::vector<Expected>{{0, 0, 0}}, DType::f32));
}

}  // namespace
}  // namespace cmpshim::test
