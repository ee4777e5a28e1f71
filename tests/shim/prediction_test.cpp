// What the real kernels' descriptions predict on each card. No GPU is involved.
#include <gmock/gmock.h>

#include "kernels/candidates.hpp"
#include "tests/shim/fakes.hpp"
#include "tests/support/conv_fixture.hpp"

namespace cmpshim::test {
namespace {

using testing::HasSubstr;

std::string predicted(const Rates& rates, const Call& call, Precision precision = Precision::balanced) {
  const std::vector<Candidate> candidates = all_candidates();
  Config config;
  config.precision = precision;
  const SelectionContext selection(config, candidates, {"", 0, rates.compute_capability, rates.sms},
                                   [&] { return rates; });
  return std::string(name_of(decide(selection, make_request(selection, call), nullptr).candidate));
}

GemmCall cube(DType type) { return packed_gemm(type, 1024, 1024, 1024); }

TEST(Prediction, EveryThrottledCardGetsHalf2For16Bits) {
  for (std::size_t card = 0; card < kCount<Card>; ++card) {
    EXPECT_THAT(predicted(published_rates(static_cast<Card>(card)), cube(DType::f16)), HasSubstr("f16_half2"));
  }
  EXPECT_THAT(predicted(published_rates(Card::cmp50hx), cube(DType::bf16)), HasSubstr("bf16_half2"));
}

TEST(Prediction, SplitIsChosenOnlyWhereItIsFasterThanFfma) {
  EXPECT_THAT(predicted(published_rates(Card::cmp50hx), cube(DType::f32)), HasSubstr("f32_split"));
  EXPECT_THAT(predicted(published_rates(Card::cmp170hx), cube(DType::f32)), HasSubstr("f32_split"));
  EXPECT_EQ(predicted(published_rates(Card::cmp40hx), cube(DType::f32)), "vendor");
  EXPECT_EQ(predicted(published_rates(Card::cmp90hx), cube(DType::f32)), "vendor");
}

TEST(Prediction, NoOperationGetsSplitOnA40hxOrA90hx) {
  const ConvCall conv{problem_of(
      {.in_channels = 128, .out_channels = 128, .size = {1, 256, 256}, .filter = {1, 1, 1}, .pad = {}}, DType::f32)};
  const AttentionCall attention{.kv_heads = 16, .queries = 1024, .keys = 1024, .dim = 64, .value_dim = 64};
  for (const Call& call : {Call(conv), Call(attention)}) {
    EXPECT_THAT(predicted(published_rates(Card::cmp50hx), call), HasSubstr("split"));
    for (const Card card : {Card::cmp40hx, Card::cmp90hx})
      EXPECT_THAT(predicted(published_rates(card), call), testing::Not(HasSubstr("split")));
  }
}

TEST(Prediction, ExactWorkOnA40hxUsesFfma) {
  EXPECT_THAT(predicted(published_rates(Card::cmp40hx), cube(DType::f16), Precision::exact), HasSubstr("f16_ffma"));
}

TEST(Prediction, ASlowFlushFavoursThreeLevels) {
  EXPECT_THAT(predicted(published_rates(Card::cmp90hx), packed_gemm(DType::f16, 4096, 4096, 4096)),
              HasSubstr("3level"));
}

TEST(Prediction, RowsThatAreNotAlignedGetPacked) {
  EXPECT_THAT(predicted(published_rates(Card::cmp50hx), packed_gemm(DType::f16, 2049, 2049, 2049)),
              HasSubstr("packed"));
}

TEST(Prediction, FewTilesWithALongSumGetItSplit) {
  EXPECT_THAT(predicted(published_rates(Card::cmp50hx), packed_gemm(DType::f16, 128, 128, 16384)), HasSubstr("splitk"));
}

TEST(Prediction, OneRowGetsHalf2OnlyWhereFp32CannotKeepUpWithMemory) {
  const GemmCall decoding = packed_gemm(DType::f16, 1, 12288, 4096);
  EXPECT_EQ(predicted(published_rates(Card::cmp50hx), decoding), "f16_split_rows1");
  EXPECT_EQ(predicted(published_rates(Card::cmp90hx), decoding), "f16_half2_rows1");
}

TEST(Prediction, KnowsThatTuringHoldsFewerBlocks) {
  const std::vector<Candidate> candidates = all_candidates();
  const Candidate& kernel = *find_candidate(candidates, "f32_split_128x64");
  const auto efficiency = [&](Card card) {
    const Sms sms = published_rates(card).multiprocessors();
    return kernel.work(packed_gemm(DType::f32, 3 * 128 * sms.count, 64, 4096), sms).efficiency;
  };
  // Turing's third block runs alone.
  EXPECT_LT(efficiency(Card::cmp50hx), 0.92 * efficiency(Card::cmp170hx));
}

TEST(Prediction, FewOutputChannelsGetThePatchKernel) {
  const ConvCall conv{problem_of({.in_channels = 128, .out_channels = 32, .size = {1, 256, 256}}, DType::f16)};
  EXPECT_EQ(predicted(published_rates(Card::cmp50hx), conv), "f16_conv_half2_patch");
}

TEST(Prediction, AnUpsamplerGetsThePatchKernel) {
  const ConvCall conv{problem_of({.in_channels = 256,
                                  .out_channels = 128,
                                  .size = {1, 128, 128},
                                  .filter = {1, 4, 4},
                                  .stride = {1, 2, 2},
                                  .transposed = true},
                                 DType::f16)};
  EXPECT_EQ(predicted(published_rates(Card::cmp50hx), conv), "f16_conv_half2_patch");
}

TEST(Prediction, Half2WinogradInThreeDimensionsNeedsFast) {
  const ConvCall conv{
      problem_of({.in_channels = 512, .out_channels = 512, .size = {8, 32, 32}, .filter = {3, 3, 3}, .pad = {1, 1, 1}},
                 DType::f16)};
  const Rates rates = published_rates(Card::cmp50hx);
  EXPECT_EQ(predicted(rates, conv, Precision::fast), "f16_conv_half2_winograd_2x2x2");
  EXPECT_THAT(predicted(rates, conv), testing::Not(HasSubstr("half2_winograd")));
}

TEST(Prediction, FewRowsGetTheMemoryBoundKernel) {
  EXPECT_THAT(predicted(published_rates(Card::cmp50hx), packed_gemm(DType::f16, 4, 12288, 4096)), HasSubstr("rows4"));
  EXPECT_THAT(predicted(published_rates(Card::cmp50hx), packed_gemm(DType::bf16, 12288, 1, 4096)), HasSubstr("rows1"));
}

TEST(Prediction, AHealthyCardKeepsTheVendor) {
  for (const DType type : {DType::f16, DType::bf16, DType::f32}) {
    EXPECT_EQ(predicted(healthy_rates(), cube(type), Precision::fast), "vendor");
  }
}

TEST(Probe, ClassesEachFamilyApart) {
  EXPECT_EQ(describe_throttle(throttled_families({{60, 60, 58, 58, 58, 7, 480}})), "healthy");
  EXPECT_EQ(describe_throttle(throttled_families({{2, 60, 58, 58, 58, 7, 16}})), "ffma+tensor");
  EXPECT_EQ(describe_throttle(throttled_families({{4, 8, 58, 8, 2, 1, 16}})),
            "ffma+fmul_fadd+hfma2_mma+widen+narrow+tensor");
}

TEST(Probe, ClassesTheIntegerFamiliesWithoutRenamingTables) {
  EXPECT_TRUE(throttled_families({{60, 60, 58, 58, 58, 7, 480, 60, 60, 900}}).none());
  const FamilySet found = throttled_families({{2, 60, 58, 58, 58, 7, 16, 2.3, 60, 64}});
  EXPECT_EQ(found, published_rates(Card::cmp50hx).throttled);
  EXPECT_EQ(describe_throttle(found), "ffma+tensor");
}

}  // namespace
}  // namespace cmpshim::test
