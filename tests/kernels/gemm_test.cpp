// Every GEMM kernel on every case. The kernels are launched directly, so no vendor can stand in for them.
#include <map>

#include "kernels/candidates.hpp"
#include "shim/dispatch/verify.hpp"
#include "tests/support/gemm_cases.hpp"
#include "tests/support/kernel_test.hpp"
#include "tests/support/launch.hpp"

namespace cmpshim::test {
namespace {

std::vector<Candidate> kernels_for(DType type) {
  std::vector<Candidate> kernels = all_candidates();
  std::erase_if(kernels, [&](const Candidate& c) { return !c.is_ours() || c.op != Op::gemm || c.dtype != type; });
  return kernels;
}

/// The case itself, or for a kernel that takes few rows, the case with fewer.
std::optional<GemmCase> fitted(GemmCase spec, const Candidate& kernel) {
  const bool typical = spec.check == Check::typical || spec.check == Check::stays_half2;
  for (const std::int64_t m : {spec.m, std::int64_t{13}, std::int64_t{1}}) {
    spec.m = m;
    if (!kernel.supports(GemmFixture::outline(spec, kernel.dtype))) continue;
    if (typical) spec.n = std::max(spec.n, ceil_div<std::int64_t>(1024, m));
    return spec;
  }
  return std::nullopt;
}

class GemmKernels : public KernelTest, public testing::WithParamInterface<TypedCase> {};

TEST_P(GemmKernels, AreRight) {
  const auto& [spec, type] = GetParam();
  std::map<std::int64_t, GemmFixture> by_rows;
  int ran = 0;
  for (const Candidate& kernel : kernels_for(type)) {
    const auto fit = fitted(spec, kernel);
    if (!fit) continue;
    SCOPED_TRACE(kernel.name);
    const GemmFixture& fixture = by_rows.try_emplace(fit->m, *fit, type).first->second;
    for (const std::size_t bytes : scratch_sizes(kernel, fixture.call())) {
      fixture.reset_output();
      ASSERT_EQ(launch_with_scratch(kernel, fixture.call(), bytes), 0);
      fixture.expect_right({typical_bound(kernel.precision, type), kernel.error_factor(fixture.call()),
                            kernel.precision != Precision::exact});
      ++ran;
    }
  }
  EXPECT_GE(ran, 4);
}

INSTANTIATE_TEST_SUITE_P(Cases, GemmKernels, testing::ValuesIn(gemm_cases()), testing::PrintToStringParamName());

using Half2Gemm = KernelTest;

TEST_F(Half2Gemm, CarriesCOverTheTopOnlyWhereItsSumDoes) {
  // Each row of A sums to just below 16, and to 16 in fp16.
  const Fill a = [](auto, auto k, Random&) { return k == 0 ? 15.9921875 : k == 2 ? 0x1p-8 : 0; };
  for (const int pad : {0, 1}) {
    for (const Candidate& kernel : kernels_for(DType::f16)) {
      for (const auto& [b, expected] : {std::pair(1.0, 65504.0), std::pair(2.0, HUGE_VAL)}) {
        const auto spec = fitted({.a = a, .b = constant(b), .c = constant(65504), .beta = 1, .pad = pad}, kernel);
        if (!spec && pad != 0 && kernel.name.ends_with("_slicedk")) continue;  // it takes only aligned rows
        const GemmFixture fixture(spec.value(), DType::f16);
        ASSERT_EQ(launch_with_scratch(kernel, fixture.call()), 0);
        EXPECT_EQ(fixture.output(), std::vector<double>(spec->m * spec->n, expected)) << kernel.name;
      }
    }
  }
}

/// The last products of such a row are zeros, and cannot show that a small output has only cancelled.
TEST_F(Half2Gemm, StaysInHalf2OnTheWeightsOfCausalAttention) {
  const Fill weights = [](auto row, auto k, Random& random) {
    return k <= row + 200 ? std::exp(normal()(row, k, random)) / 400 : 0;
  };
  for (const DType type : {DType::f16, DType::bf16}) {
    const GemmFixture fixture({.m = 128,
                               .n = 64,
                               .k = 512,
                               .a = weights,
                               .b = normal(),
                               .check = Check::stays_half2,
                               .b_along_k = false,
                               .f32_output = true},
                              type);
    for (const Candidate& kernel : kernels_for(type)) {
      if (kernel.precision != Precision::balanced || !kernel.supports(fixture.call())) continue;
      SCOPED_TRACE(kernel.name);
      fixture.reset_output();
      ASSERT_EQ(launch_with_scratch(kernel, fixture.call()), 0);
      fixture.expect_right({typical_bound(kernel.precision, type), kernel.error_factor(fixture.call()), true});
    }
  }
}

class SlicedGemm : public KernelTest {
 protected:
  void expect_right(const GemmCase& spec) const {
    SCOPED_TRACE("k=" + std::to_string(spec.k));
    const GemmFixture fixture(spec, DType::f16);
    ASSERT_TRUE(kernel_.supports(fixture.call()));
    ASSERT_EQ(launch_with_scratch(kernel_, fixture.call()), 0);
    fixture.expect_right({typical_bound(kernel_.precision, DType::f16), kernel_.error_factor(fixture.call()), true});
  }

  const Candidate kernel_ = *find_candidate(kernels_for(DType::f16), "f16_half2_40x40_slicedk");
};

TEST_F(SlicedGemm, KeepsEveryProductWhereverKEndsWithOrWithoutAScale) {
  for (const int k : {8, 120, 128, 136, 256, 760, 768, 776, 896, 1544}) {
    for (const double a : {1.0, 0x1p-12}) expect_right({.m = 3, .n = 8, .k = k, .a = constant(a), .b = constant(1)});
  }
}

TEST_F(SlicedGemm, TakesTheShortWayOutOnlyWithNothingToAdd) {
  expect_right({.bias = true});
  expect_right({.activation = Activation::relu});
}

TEST_F(SlicedGemm, StoresNothingBesideOutputRowsThatAreRaggedOrUnaligned) {
  for (const auto& [first, count] : {std::pair(0, 12), {4, 8}}) {
    const GemmFixture fixture({.m = 4, .n = 16, .a = constant(1), .b = constant(1)}, DType::f16);
    GemmCall part = fixture.call();
    part.problem.n = count;
    part.d = static_cast<std::uint16_t*>(part.d) + first;
    ASSERT_EQ(launch_with_scratch(kernel_, part), 0);
    const std::vector<double> output = fixture.output();
    for (int i = 0; i < 64; ++i) EXPECT_EQ(output[i] == 64, i % 16 >= first && i % 16 < first + count) << i;
  }
}

TEST_F(SlicedGemm, KeepsTheTypicalBoundOnItsLongestSum) {
  EXPECT_FALSE(kernel_.supports(GemmFixture::outline({.k = 5384}, DType::f16)));
  expect_right({.k = 5376, .a = normal(), .b = normal(0.02), .check = Check::stays_half2});
  expect_right({.k = 5376, .a = uniform(0, 1), .b = uniform(0, 1), .check = Check::typical});
}

TEST_F(SlicedGemm, TellsARowOfZerosFromOneWithASingleTinyValue) {
  const auto rows_with = [](int lone_row, int lone_k) -> Fill {
    return [=](auto row, auto k, Random& random) {
      return row % 4 != 1 ? normal(300)(row, k, random) : row == lone_row && k == lone_k ? 0x1p-24 : 0;
    };
  };
  const GemmCase spec{.m = 40, .n = 40, .k = 264, .a = normal(0.02), .b = normal(0.02), .f32_output = true};
  for (const auto operand : {&GemmCase::a, &GemmCase::b}) {
    for (const auto& [row, k] : {std::pair(0, 0), {1, 0}, {13, 135}, {37, 263}}) {
      GemmCase with_zeros = spec;
      with_zeros.*operand = rows_with(row, k);
      with_zeros.check = row == 0 ? Check::stays_half2 : Check::worst_case;
      expect_right(with_zeros);
    }
  }
}

using PackedGemm = KernelTest;

TEST_F(PackedGemm, FollowsUnalignedOperandsWhereABlockTakesSeveralStages) {
  const GemmFixture fixture({.m = 3, .n = 27, .k = 16385, .b_along_k = false}, DType::f16);
  const std::vector<Candidate> kernels = kernels_for(DType::f16);
  const Candidate& kernel = *find_candidate(kernels, "f16_half2_64x64_packed");
  ASSERT_EQ(launch_with_scratch(kernel, fixture.call()), 0);
  fixture.expect_right({typical_bound(kernel.precision, DType::f16), kernel.error_factor(fixture.call()), true});
}

TEST_F(PackedGemm, KeepsEveryProductWhereverKEndsInAStage) {
  for (const int k : {15, 16, 17, 32, 47, 48, 49, 96, 112, 113}) {
    const GemmFixture fixture({.m = 5, .n = 9, .k = k, .a = constant(1), .b = constant(1)}, DType::f16);
    for (const char* name : {"f16_half2_64x64_packed", "f16_half2_128x64_packed"}) {
      SCOPED_TRACE(name + (" k=" + std::to_string(k)));
      const std::vector<Candidate> kernels = kernels_for(DType::f16);
      fixture.reset_output();
      ASSERT_EQ(launch_with_scratch(*find_candidate(kernels, name), fixture.call()), 0);
      EXPECT_EQ(fixture.output(), std::vector<double>(45, k));
    }
  }
}

/// Scaled as one, such a tile would overflow or underflow, and come back with fp32's error.
TEST_F(PackedGemm, StaysInHalf2BesideOutlierChannelsAndTokens) {
  for (const DType type : {DType::f16, DType::bf16}) {
    for (const bool tokens : {false, true}) {
      const Fill a = [=](auto row, auto k, Random& random) {
        return normal((tokens ? row % 64 == 7 : k % 100 == 37) ? 5000 : 0.05)(row, k, random);
      };
      const GemmFixture fixture({.m = 70,
                                 .n = 64,
                                 .k = 333,
                                 .a = a,
                                 .b = normal(0.02),
                                 .check = Check::stays_half2,
                                 .a_along_k = tokens,
                                 .f32_output = true},
                                type);
      for (const Candidate& kernel : kernels_for(type)) {
        if (!kernel.name.ends_with("_packed") && kernel.name != "f16_half2_64x64") continue;
        SCOPED_TRACE(kernel.name + (tokens ? " with tokens" : " with channels"));
        fixture.reset_output();
        ASSERT_EQ(launch_with_scratch(kernel, fixture.call()), 0);
        fixture.expect_right({typical_bound(kernel.precision, type), kernel.error_factor(fixture.call()), true});
      }
    }
  }
}

TEST_F(PackedGemm, AndThePlainKernelsStayInHalf2OnValuesAsSmallAsGradients) {
  const std::vector<Candidate> kernels = kernels_for(DType::f16);
  for (const auto& [of_a, of_b] : {std::pair(5e-5, 0.02), std::pair(1e-3, 0.02), std::pair(0.02, 5e-5)}) {
    const GemmFixture fixture({.m = 64,
                               .n = 64,
                               .k = 2560,
                               .a = normal(of_a),
                               .b = normal(of_b),
                               .check = Check::stays_half2,
                               .f32_output = true},
                              DType::f16);
    for (const char* name : {"f16_half2_64x64", "f16_half2_64x64_packed", "f16_half2_40x40_slicedk"}) {
      SCOPED_TRACE(name + (" on " + std::to_string(of_a)));
      const Candidate& kernel = *find_candidate(kernels, name);
      fixture.reset_output();
      ASSERT_EQ(launch_with_scratch(kernel, fixture.call()), 0);
      fixture.expect_right({typical_bound(kernel.precision, DType::f16), kernel.error_factor(fixture.call()), true});
    }
  }
}

class EveryGemmKernel : public KernelTest, public testing::WithParamInterface<DType> {};

TEST_P(EveryGemmKernel, RepeatsBitForBit) {
  for (const Candidate& kernel : kernels_for(GetParam())) {
    SCOPED_TRACE(kernel.name);
    auto spec = fitted({.k = 300, .a = normal(), .b = normal()}, kernel);
    if (!spec) spec = fitted({.k = 4100, .a = normal(), .b = normal()}, kernel);  // for one that splits K
    if (!spec) spec = fitted({.k = 304, .a = normal(), .b = normal()}, kernel);   // for one that needs aligned rows
    ASSERT_TRUE(spec);
    const GemmFixture fixture(*spec, GetParam());
    ASSERT_EQ(launch_with_scratch(kernel, fixture.call()), 0);
    const std::vector<double> first = fixture.output();
    fixture.reset_output();
    ASSERT_EQ(launch_with_scratch(kernel, fixture.call()), 0);
    EXPECT_EQ(fixture.output(), first);
  }
}

TEST_P(EveryGemmKernel, SplitsALongSumAndAddsItsPartsInOneOrder) {
  const GemmFixture fixture({.m = 16, .n = 64, .k = 3000, .a = normal(), .b = normal(), .check = Check::typical},
                            GetParam());
  int ran = 0;
  for (const Candidate& kernel : kernels_for(GetParam())) {
    if (!kernel.name.ends_with("_splitk")) continue;
    SCOPED_TRACE(kernel.name);
    const int rows = std::stoi(kernel.name.substr(kernel.name.rfind('_', kernel.name.rfind('x')) + 1));
    EXPECT_GE(kernel.scratch(fixture.call(), SIZE_MAX), 2 * sizeof(float) * rows * 64) << "the totals of two parts";
    ASSERT_EQ(launch_with_scratch(kernel, fixture.call()), 0);
    fixture.expect_right({typical_bound(kernel.precision, GetParam()), kernel.error_factor(fixture.call()),
                          kernel.precision != Precision::exact});
    const std::vector<double> first = fixture.output();
    fixture.reset_output();
    ASSERT_EQ(launch_with_scratch(kernel, fixture.call()), 0);
    EXPECT_EQ(fixture.output(), first);
    fixture.reset_output();
    ++ran;
  }
  EXPECT_GE(ran, 1);
}

TEST_P(EveryGemmKernel, KeepsItsErrorFactorWithinItsLevel) {
  for (const Candidate& kernel : kernels_for(GetParam())) {
    const std::int64_t longest = kernel.name.ends_with("_slicedk") ? 5376 : 65536;
    const GemmCall call = GemmFixture::outline(fitted({.k = longest}, kernel).value(), GetParam());
    if (kernel.precision != Precision::fast) {
      EXPECT_LE(kernel.error_factor(call), kBalancedErrorFactor) << kernel.name;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Types, EveryGemmKernel, testing::Values(DType::f16, DType::bf16, DType::f32),
                         [](const auto& info) { return std::string(name_of(info.param)); });

}  // namespace
}  // namespace cmpshim::test
