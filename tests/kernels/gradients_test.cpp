// What random problems cannot show of the two gradients: that half2 keeps them, in pieces and at any size.
#include <fmt/format.h>

#include <algorithm>

#include "tests/kernels/every_kernel.hpp"
#include "tests/support/conv_fixture.hpp"
#include "tests/support/kernel_test.hpp"
#include "tests/support/launch.hpp"
#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

class Gradients : public KernelTest {
 protected:
  /// On every kernel that takes it, with each size of scratch.
  void check(const ConvCase& spec, DType type) const {
    const WgradFixture fixture(spec, type);
    int ran = 0;
    for (const Candidate& kernel : kernels_) {
      if (!takes(kernel, fixture.call())) continue;
      for (const std::size_t bytes : scratch_sizes(kernel, fixture.call())) {
        SCOPED_TRACE(fmt::format("{} with {} bytes of scratch: {}", kernel.name, bytes, describe(fixture.call())));
        Bounds bounds = bounds_of(kernel, fixture.call());
        bounds.half2 = kernel.precision != Precision::exact;
        fixture.reset_output();
        ASSERT_EQ(launch_with_scratch(kernel, fixture.call(), bytes), 0);
        fixture.expect_right(bounds);
        ++ran;
      }
    }
    EXPECT_GE(ran, 4);
  }

  const std::vector<Candidate> kernels_ = every_kernel();
};

TEST_F(Gradients, OfAFilterAreExactOnIntegersInBothLayouts) {
  for (const DType type : {DType::f16, DType::bf16, DType::f32}) {
    for (const bool last : {false, true}) {
      check({.batch = 2, .out_channels = 72, .size = {1, 5, 16}, .channels_last = last, .beta = 1}, type);
      check({.in_channels = 72, .size = {1, 3, 8}, .filter = {1, 1, 1}, .pad = {}, .channels_last = last}, type);
      check({.groups = 2,
             .size = {3, 7, 11},
             .filter = {2, 3, 2},
             .stride = {1, 2, 3},
             .dilation = {2, 1, 2},
             .channels_last = last},
            type);
    }
  }
}

TEST_F(Gradients, OfAFilterAreExactWithTheWindowsOnEitherOperand) {
  const Candidate& exchanged = *find_candidate(kernels_, "f16_conv_wgrad_half2_64x64_splitk_exchanged");
  const std::vector<ConvCase> specs{
      {.batch = 2, .in_channels = 72, .size = {1, 5, 16}, .beta = 1},
      {.in_channels = 16, .size = {1, 5, 7}, .channels_last = true, .mirrored = true},
      {.groups = 2, .in_channels = 9, .size = {3, 4, 5}, .filter = {2, 3, 4}, .pad = {1, 3, 2}, .dilation = {1, 2, 1}}};
  for (const ConvCase& spec : specs) {
    EXPECT_TRUE(exchanged.supports(WgradCall{{problem_of(spec, DType::f16)}}));
    for (const DType type : {DType::f16, DType::bf16}) check(spec, type);
  }
  EXPECT_FALSE(exchanged.supports(WgradCall{{problem_of({.in_channels = 16, .pad = {}}, DType::f16)}}));
}

TEST_F(Gradients, OfAPaddedFilterShowAnInfThatMeetsNoPadding) {
  const Fill one_inf = [](auto place, auto channel, Random& random) {
    return place == 5 * 12 + 5 && channel == 3 ? INFINITY : small_integers()(place, channel, random);
  };
  check({.in_channels = 16, .x = one_inf}, DType::f16);
  check({.in_channels = 16, .w = one_inf}, DType::f16);
}

TEST_F(Gradients, OfAFilterStayInHalf2WhenTheyAreTiny) {
  for (const auto& [type, size] : {std::pair{DType::f16, 1e-5}, {DType::f16, 30.0}, {DType::bf16, 1e-12}})
    check({.in_channels = 24,
           .out_channels = 16,
           .size = {1, 24, 24},
           .x = normal(),
           .w = normal(size),
           .check = Check::stays_half2},
          type);
}

class GradientsInStrips : public Gradients {
 protected:
  /// On the kernel for 3 by 3 filters alone.
  void check_alone(const ConvCase& spec) const {
    const Candidate& kernel = *find_candidate(kernels_, "f16_conv_wgrad_half2_3x3");
    const WgradFixture fixture(spec, DType::f16);
    SCOPED_TRACE(describe(fixture.call()));
    ASSERT_TRUE(kernel.supports(fixture.call()));
    ASSERT_EQ(launch_with_scratch(kernel, fixture.call()), 0);
    Bounds bounds = bounds_of(kernel, fixture.call());
    EXPECT_LE(bounds.error_factor, kBalancedErrorFactor);
    bounds.half2 = true;
    fixture.expect_right(bounds);
  }
};

TEST_F(GradientsInStrips, AreExactOnIntegersHoweverTheImagesAreCut) {
  for (const Sizes& size : {Sizes{1, 1, 2}, {1, 2, 8}, {1, 29, 16}, {1, 13, 26}, {1, 50, 64}, {1, 3, 600}}) {
    check_alone({.in_channels = 11, .out_channels = 3, .size = size, .mirrored = true});
    check_alone({.batch = 3, .groups = 2, .in_channels = 2, .out_channels = 1, .size = size, .alpha = 2, .beta = 1});
  }
  check_alone({.x = constant(NAN), .alpha = 0, .beta = 2});
}

TEST_F(GradientsInStrips, StayInHalf2AtAnyLossScale) {
  for (const int width : {64, 38}) {
    for (const double size : {1e-6, 1e-2, 30.0})
      check_alone(
          {.in_channels = 20, .size = {1, 40, width}, .x = normal(), .w = normal(size), .check = Check::stays_half2});
  }
}

TEST_F(GradientsInStrips, AreSummedAgainWhereHalf2OverflowsOrUnderflows) {
  for (const double size : {1e-6, 6e3}) {
    const Fill x = [=](auto place, auto channel, Random& random) {
      return normal(channel == 6 ? size : 1)(place, channel, random);
    };
    // The first rows, which give the scale, mislead.
    const Fill w = [=](auto place, auto channel, Random& random) {
      return place < 32 ? (size < 1 ? 8 : 1e-6) : normal(0.02)(place, channel, random);
    };
    check_alone({.in_channels = 15, .size = {1, 40, 16}, .x = x, .w = w, .check = Check::worst_case});
  }
}

TEST_F(Gradients, OfASmallFilterShareOutTheirPixels) {
  const ConvCase spec{.batch = 4, .in_channels = 4, .size = {1, 24, 24}};
  const Call call = WgradCall{{problem_of(spec, DType::f16)}};
  EXPECT_GE(find_candidate(kernels_, "f16_conv_wgrad_half2_64x64_splitk")->scratch(call, SIZE_MAX),
            4 * sizeof(float[64][64]));
  check(spec, DType::f16);
}

TEST_F(Gradients, OfAFilterArePackedInPiecesThatFitTheScratch) {
  const ConvCase spec{.in_channels = 40, .size = {1, 9, 16}};
  const auto sizes = scratch_sizes(*find_candidate(kernels_, "f16_conv_wgrad_half2_64x64_packed"),
                                   WgradCall{{problem_of(spec, DType::f16)}});
  EXPECT_LT(2 * *sizes.begin(), *sizes.rbegin());
  check(spec, DType::f16);
}

TEST_F(Gradients, OfAFewWeightsAreSummedInFp32) {
  const ConvCase spec{.in_channels = 1, .out_channels = 1, .size = {1, 8, 8}};
  const Call call = WgradCall{{problem_of(spec, DType::f16)}};
  std::set<Precision> levels;
  for (const Candidate& kernel : kernels_) {
    if (takes(kernel, call)) levels.insert(kernel.precision);
  }
  EXPECT_EQ(levels, std::set{Precision::exact});
}

// The fp32 pass would mend any fault that made half2 give up.
TEST_F(Gradients, OfAttentionStayInHalf2InPiecesOfEverySize) {
  const Candidate& kernel = *find_candidate(kernels_, "f16_attention_backward_half2");
  // A last tile of up to 32 keys has code of its own, and so has the copying of packed tensors.
  for (const auto& [mask, keys, packed] : {std::tuple{MaskKind::none, 200, false},
                                           {MaskKind::causal, 200, false},
                                           {MaskKind::boolean, 96, true},
                                           {MaskKind::none, 97, true},
                                           {MaskKind::none, 20, true}}) {
    Draw draw{Random(1), Theme::ordinary, true, packed};
    const Problem problem = attention_backward_problem(draw, {.type = DType::f16,
                                                              .mask_kind = mask,
                                                              .kv_heads = 2,
                                                              .group = 2,
                                                              .queries = 130,
                                                              .keys = keys,
                                                              .dim = 24,
                                                              .value_dim = 72});
    for (const std::size_t limit : {500U << 10, 800U << 10, 100U << 20}) {
      SCOPED_TRACE(fmt::format("{} in {} bytes", describe(problem.call), limit));
      const Buffer scratch(kernel.scratch(problem.call, limit));
      problem.reset_output();
      ASSERT_EQ(kernel.launch(problem.call, {scratch.data(), kernel.scratch(problem.call, limit)}), 0);
      EXPECT_LE(problem.judge(kernel), 1);
      // Scratch starts with a word for each unit, which is set if it was computed again.
      const Bytes left = scratch.read();
      EXPECT_TRUE(std::all_of(left.begin(), left.begin() + 8, [](auto byte) { return byte == 0; }));
    }
  }
}

TEST_F(Gradients, OfAttentionToAPartOfTheKeysLeaveHalf2InPiecesOfEverySize) {
  for (const DType type : {DType::f16, DType::bf16}) {
    const Candidate& kernel = *find_candidate(kernels_, fmt::format("{}_attention_backward_half2", name_of(type)));
    Draw draw{Random(1), Theme::ordinary, true, true};
    const Problem problem =
        attention_backward_problem(draw, {.type = type, .queries = 130, .keys = 300, .dim = 24, .value_dim = 72});
    for (const int keys : {300, 270}) {
      auto call = std::get<AttentionBackwardCall>(problem.call);
      call.keys = keys;
      for (const std::size_t limit : {400U << 10, 100U << 20}) {
        const Buffer scratch(kernel.scratch(call, limit));
        ASSERT_EQ(kernel.launch(call, {scratch.data(), kernel.scratch(call, limit)}), 0);
        EXPECT_EQ(scratch.read().front() != 0, keys < 300) << kernel.name << " in " << limit << " bytes";
      }
    }
  }
}

TEST_F(Gradients, OfAttentionToAPromptAreRightInPiecesOfEverySize) {
  const Candidate& kernel = *find_candidate(kernels_, "f16_attention_backward_half2_cross");
  Draw draw{Random(1), Theme::ordinary, true, true};
  // A unit has more tiles than are joined at once.
  const Problem problem = attention_backward_problem(
      draw, {.type = DType::f16, .kv_heads = 3, .group = 6, .queries = 130, .keys = 77, .dim = 16, .value_dim = 24});
  const std::set<std::size_t> sizes = scratch_sizes(kernel, problem.call);
  EXPECT_GT(sizes.size(), 1U);
  for (const std::size_t bytes : sizes) {
    problem.reset_output();
    ASSERT_EQ(launch_with_scratch(kernel, problem.call, bytes), 0);
    EXPECT_LE(problem.judge(kernel), 1);
  }
}

TEST_F(Gradients, OfAttentionNeedScratchThatIsLinearInTheLength) {
  for (const int length : {4096, 131072}) {
    const AttentionBackwardCall call{
        {.type = DType::f16, .kv_heads = 8, .queries = length, .keys = length, .dim = 128, .value_dim = 128}};
    const std::size_t bytes =
        find_candidate(kernels_, "f16_attention_backward_half2")->scratch(call, call.info().scratch);
    EXPECT_GT(bytes, 0U);
    EXPECT_LE(bytes, (144U << 20) + 2048U * length);
  }
}

}  // namespace
}  // namespace cmpshim::test
