// Every convolution kernel on named cases.
#include <fmt/format.h>

#include <cmath>

#include "kernels/candidates.hpp"
#include "shim/dispatch/verify.hpp"
#include "tests/support/conv_fixture.hpp"
#include "tests/support/kernel_test.hpp"
#include "tests/support/launch.hpp"
#include "tests/support/problems/problem.hpp"
#include "tests/support/reference.hpp"

namespace cmpshim::test {
namespace {

using enum DType;
using enum Check;

struct TypedConv {
  ConvCase spec;
  DType type;
  std::string must_run;  ///< a part of the name of a kernel that has to take it
};

std::ostream& operator<<(std::ostream& out, const TypedConv& typed) {
  return out << typed.spec.name << '_' << name_of(typed.type);
}

std::vector<TypedConv> conv_cases() {
  std::vector<TypedConv> cases;
  const auto add = [&](const ConvCase& spec, const char* must_run = "x64") {
    if (spec.gpu_only && !kOnGpu) return;
    for (const DType type : spec.types) cases.push_back({spec, type, must_run});
  };
  for (const bool last : {false, true}) {
    const std::string layout = last ? "_last" : "_first";
    add({.name = "several_tiles" + layout,
         .batch = 2,
         .in_channels = 16,
         .out_channels = 72,
         .channels_last = last,
         .beta = 1,
         .bias = true,
         .activation = Activation::relu},
        "winograd_4x4");
    add({.name = "three_in" + layout,
         .in_channels = 3,
         .filter = {1, 7, 7},
         .pad = {0, 3, 3},
         .stride = {1, 2, 2},
         .channels_last = last},
        "direct4");
    add({.name = "three_out" + layout, .in_channels = 16, .out_channels = 3, .channels_last = last}, "direct4");
    add({.name = "depthwise" + layout,
         .groups = 5,
         .in_channels = 1,
         .out_channels = 1,
         .channels_last = last,
         .bias = true},
        "direct1");
    add({.name = "depthwise_strided" + layout,
         .batch = 2,
         .groups = 3,
         .in_channels = 1,
         .out_channels = 2,
         .size = {1, 37, 9},
         .filter = {1, 7, 5},
         .pad = {0, 3, 2},
         .stride = {1, 2, 2},
         .channels_last = last,
         .beta = 1},
        "depthwise");
    add({.name = "depthwise_signal" + layout,
         .groups = 4,
         .in_channels = 1,
         .out_channels = 1,
         .size = {1, 1, 70},
         .filter = {1, 1, 31},
         .pad = {0, 0, 15},
         .channels_last = last},
        "depthwise");
    for (const auto& [filter, stride] : {std::pair{3, 1}, {3, 2}, {4, 1}, {4, 2}, {5, 1}, {5, 2}, {7, 1}}) {
      add({.name = fmt::format("depthwise_{}_by_{}{}", filter, stride, layout),
           .groups = 3,
           .in_channels = 1,
           .out_channels = 2,
           .size = {2, 37, 9},
           .filter = {1, filter, filter},
           .pad = {0, filter / 2, 1},
           .stride = {1, stride, stride},
           .channels_last = last,
           .alpha = 0.75,
           .bias = true},
          "depthwise");
    }
    for (const int filter : {3, 4, 5}) {
      add({.name = fmt::format("narrow_upsampler_{}{}", filter, layout),
           .batch = 2,
           .in_channels = filter,
           .out_channels = 11,
           .size = {1, 5, 7},
           .filter = {1, filter, filter},
           .pad = {0, 1, filter / 2},
           .more_at_end = {0, 1, filter % 2},
           .stride = {1, 2, 2},
           .transposed = true,
           .channels_last = last,
           .bias = true},
          "patch");
    }
    add({.name = "upsampler" + layout,
         .size = {1, 6, 6},
         .filter = {1, 4, 4},
         .stride = {1, 2, 2},
         .transposed = true,
         .channels_last = last});
    add({.name = "large_filter" + layout,
         .batch = 2,
         .in_channels = 2,
         .out_channels = 5,
         .size = {1, 21, 17},
         .filter = {1, 9, 7},
         .pad = {0, 4, 2},
         .transposed = last,
         .channels_last = last,
         .beta = 1,
         .bias = true},
        "fft");
  }
  for (const int channels : {3, 20}) {
    add({.name = fmt::format("many_tiles_of_{}_channels", channels),
         .batch = 2,
         .in_channels = channels,
         .out_channels = 300,
         .size = {1, 1, 250},
         .filter = {1, 1, 2},
         .pad = {},
         .bias = true},
        "patch");
  }
  add({.name = "inverse_stft",
       .batch = 2,
       .in_channels = 33,
       .out_channels = 1,
       .size = {1, 1, 37},
       .filter = {1, 1, 64},
       .pad = {},
       .stride = {1, 1, 16},
       .transposed = true},
      "split_fold");
  for (const bool transposed : {false, true}) {
    add({.name = transposed ? "tall_upsampler" : "tall_with_two_out",
         .in_channels = 5,
         .out_channels = 2,
         .size = {1, 45, 6},
         .stride = {1, 2, 1},
         .transposed = transposed,
         .beta = 1},
        "split_fold");
  }
  add({.name = "large_filter_3d",
       .types = {f32},
       .in_channels = 2,
       .out_channels = 2,
       .size = {6, 7, 15},
       .filter = {3, 5, 5},
       .pad = {1, 2, 2}},
      "fft");
  add({.name = "large_filter_on_frames",
       .types = {f32},
       .in_channels = 1,
       .out_channels = 2,
       .size = {2, 9, 9},
       .filter = {1, 7, 7}},
      "fft");
  add({.name = "outputs_that_no_tap_reaches",
       .size = {1, 4, 4},
       .filter = {1, 1, 2},
       .pad = {},
       .stride = {1, 3, 3},
       .transposed = true,
       .bias = true});
  add({.name = "normal", .in_channels = 64, .x = normal(), .w = normal(0.05), .check = typical}, "winograd");
  add({.name = "positive", .in_channels = 64, .x = uniform(0, 1), .w = uniform(0, 1), .check = typical}, "winograd");
  add({.name = "normal_3d",
       .in_channels = 16,
       .size = {4, 6, 6},
       .filter = {3, 3, 3},
       .pad = {1, 1, 1},
       .x = normal(),
       .w = normal(),
       .check = typical},
      "winograd_2x2x2");
  add({.name = "gelu",
       .x = normal(0.3),
       .w = normal(),
       .check = typical,
       .bias = true,
       .activation = Activation::gelu});
  add({.name = "alpha_0_ignores_nan_in_x", .x = constant(NAN), .alpha = 0, .beta = 1});
  add({.name = "sum_beyond_f16_with_alpha",
       .types = {f16},
       .in_channels = 16,
       .x = constant(32),
       .w = constant(32),
       .alpha = 1.0F / 64});
  add({.name = "products_that_underflow",
       .types = {f16},
       .in_channels = 512,
       .size = {1, 3, 3},
       .x = constant(0x1p-13),
       .w = constant(0x1p-13)});
  add({.name = "beyond_f16_inputs",
       .types = {bf16, f32},
       .x = constant(1e5),
       .w = constant(1e-3),
       .check = worst_case});
  const Fill halves = [](auto, auto channel, Random&) { return channel < 64 ? 200 : -200; };
  add({.name = "overflow_that_cancels",
       .types = {f16},
       .in_channels = 128,
       .size = {1, 2, 2},
       .filter = {1, 1, 1},
       .pad = {},
       .x = halves,
       .w = constant(200)});
  add({.name = "sums_of_inputs_beyond_f16", .types = {f16}, .x = constant(49152), .w = constant(0x1p-8)},
      "half2_winograd");
  const Fill centre_tap = [](auto place, auto, Random&) { return place % 9 == 4 ? 1 : 0; };
  add({.name = "just_below_the_top_of_f16_with_z",
       .types = {f16},
       .batch = 8,
       .in_channels = 3072,
       .size = {1, 1, 1},
       .x = constant(10.1328125),
       .w = centre_tap,
       .z = constant(34368),
       .check = worst_case,
       .beta = 1},
      "half2_winograd");
  const auto add_long_sum = [&](const char* name, int channels, const Fill& x, const Fill& w, Check check) {
    const int side = check == typical ? 8 : 2;
    add({.name = name,
         .types = {f16},
         .in_channels = channels,
         .out_channels = 2 * side,
         .size = {1, side + 1, side + 1},
         .filter = {1, 2, 2},
         .pad = {},
         .x = x,
         .w = w,
         .check = check,
         .gpu_only = check == typical});
  };
  add_long_sum("ones_k8192", 2048, constant(1), constant(1), exact);
  add_long_sum("positive_k16384", 4096, uniform(0, 1), uniform(0, 1), typical);
  add_long_sum("tenths", 256, constant(0.1), constant(1), worst_case);
  const Fill zero_sum = [](auto row, auto c, Random&) { return (c % 128 * 37 + row) % 64 / (c < 128 ? 64.0 : -64.0); };
  add_long_sum("mean_10_against_zero_sum", 256, normal(1, 10), zero_sum, worst_case);
  add({.name = "beta_0_ignores_nan_in_z", .separate_z = true}, "winograd");
  add({.name = "padded_and_misaligned", .batch = 2, .size = {1, 8, 8}, .offset = 1, .gap = 3}, "winograd");
  for (const int channels : {5, 6, 7}) {
    add({.name = "bias_" + std::to_string(channels),
         .types = {f16},
         .out_channels = channels,
         .channels_last = true,
         .bias = true});
  }
  const Fill one_inf = [](auto place, auto channel, Random&) { return place == 50 && channel == 0 ? INFINITY : 1; };
  add({.name = "one_inf", .x = one_inf}, "winograd");
  add({.name = "one_inf_and_a_large_filter", .types = {f32}, .in_channels = 1, .filter = {1, 7, 7}, .x = one_inf},
      "fft");
  add({.name = "one_inf_beside_the_padding_of_a_phase", .stride = {1, 2, 2}, .transposed = true, .x = one_inf},
      "patch");
  const Fill half_blank = [](auto place, auto channel, Random& random) {
    return place < 72 ? 0 : normal()(place, channel, random);
  };
  add({.name = "half_blank", .in_channels = 20, .out_channels = 16, .x = half_blank, .w = normal(), .check = typical},
      "patch");
  add({.name = "max0_drops_nan", .x = constant(NAN), .activation = Activation::max0});

  add({.name = "video_vae",
       .types = {f16},
       .in_channels = 512,
       .out_channels = 16,
       .size = {8, 32, 32},
       .filter = {3, 3, 3},
       .pad = {1, 1, 1},
       .channels_last = false,
       .x = normal(),
       .w = normal(0.02),
       .check = typical,
       .gpu_only = true},
      "winograd");
  add({.name = "most_channels_of_4x4_tiles",
       .types = {f32},
       .in_channels = 2560,
       .out_channels = 40,
       .x = normal(),
       .w = normal(),
       .check = typical,
       .gpu_only = true},
      "winograd_4x4");
  add({.name = "filter_33",
       .types = {f32},
       .in_channels = 4,
       .size = {1, 150, 150},
       .filter = {1, 33, 33},
       .pad = {0, 16, 16},
       .x = uniform(0, 1),
       .w = normal(),
       .check = typical,
       .gpu_only = true},
      "fft");
  add({.name = "batch_of_70000",
       .types = {f16},
       .batch = 70000,
       .in_channels = 2,
       .out_channels = 3,
       .size = {1, 2, 3},
       .gpu_only = true},
      "winograd");
  return cases;
}

class ConvKernels : public KernelTest, public testing::WithParamInterface<TypedConv> {};

TEST_P(ConvKernels, AreRight) {
  const auto& [spec, type, must_run] = GetParam();
  const ConvFixture fixture(spec, type);
  const Call call = fixture.call();
  std::string ran;
  for (const Candidate& kernel : all_candidates()) {
    if (!kernel.is_for(info_of(call)) || !kernel.supports(call)) continue;
    for (const std::size_t bytes : scratch_sizes(kernel, call)) {
      SCOPED_TRACE(kernel.name + " with scratch " + std::to_string(bytes) + " on " + describe(call));
      fixture.reset_output();
      ASSERT_EQ(launch_with_scratch(kernel, call, bytes), 0);
      fixture.expect_right(bounds_of(kernel, call));
    }
    ran += kernel.name + " ";
  }
  EXPECT_NE(ran.find(must_run), std::string::npos) << ran;
}

class PatchConv : public KernelTest {};

// The fp32 path would pass every other test.
TEST_F(PatchConv, StaysInHalf2OnOrdinaryAndOnBlankInputs) {
  const std::vector<Candidate> kernels = all_candidates();
  const Fill partly_blank = [](auto place, auto channel, Random& random) {
    return place % 12 < 6 ? 0 : normal()(place, channel, random);
  };
  for (const Fill& x : {normal(), partly_blank, normal(1e-3)}) {
    const ConvFixture fixture({.in_channels = 41, .out_channels = 24, .x = x, .w = normal(0.02)}, DType::f16);
    ASSERT_EQ(launch_with_scratch(*find_candidate(kernels, "f16_conv_half2_patch"), fixture.call()), 0);
    EXPECT_GT(relative_error(fixture.output(), fixture.reference().values, DType::f16), 5e-4);
  }
}

TEST_F(PatchConv, LeavesABatchWhoseImagesLieTooFarApartForOneBlock) {
  const std::vector<Candidate> kernels = all_candidates();
  const auto supports = [&](int batch) {
    const ConvCase spec{.batch = batch,
                        .in_channels = 64,
                        .size = {1, 1, 1 << 22},
                        .filter = {1, 1, 3},
                        .pad = {0, 0, 1},
                        .stride = {1, 1, 2}};
    return find_candidate(kernels, "f16_conv_half2_patch")->supports(ConvCall{problem_of(spec, DType::f16)});
  };
  EXPECT_TRUE(supports(2));
  EXPECT_FALSE(supports(11));
}

class Half2Depthwise : public KernelTest {
 protected:
  static Candidate kernel() { return *find_candidate(all_candidates(), "f16_conv_half2_depthwise"); }

  /// Checks the bounds with a 7 by 7 filter for each channel, and gives the relative error.
  static double error_of(ConvCase spec) {
    spec.in_channels = spec.out_channels = 1;
    spec.filter = {1, 7, 7};
    spec.check = Check::typical;
    const ConvFixture fixture(spec, DType::f16);
    EXPECT_TRUE(kernel().supports(fixture.call()));
    EXPECT_EQ(launch_with_scratch(kernel(), fixture.call()), 0);
    fixture.expect_right(bounds_of(kernel(), fixture.call()));
    return relative_error(fixture.output(), fixture.reference().values, DType::f16);
  }

  static double error_on(const Fill& x, const Fill& w) {
    return error_of({.groups = 4, .size = {1, 21, 19}, .pad = {0, 3, 3}, .x = x, .w = w});
  }
};

TEST_F(Half2Depthwise, StaysInHalf2OnOrdinaryAndOnSmallValues) {
  EXPECT_GT(error_on(normal(), normal(0.1)), 4e-4);
  EXPECT_GT(error_on(normal(1e-2), normal(1e-2)), 4e-4);
}

TEST_F(Half2Depthwise, ComputesInFp32WhatWouldOverflow) {
  EXPECT_LT(error_on(normal(1e3), normal()), 3e-4);
  EXPECT_LT(error_on(normal(1e-3), normal(1e3)), 3e-4);
}

// With one filter, no error averages out over the channels.
TEST_F(Half2Depthwise, KeepsTheTypicalBoundWhereTheWeightsCancel) {
  for (std::uint64_t seed = 1; seed <= 100; ++seed)
    EXPECT_LE(error_of({.size = {1, 40, 40}, .pad = {}, .x = uniform(0, 1), .w = normal(0.1), .seed = seed}), 1.5e-3);
}

TEST_F(Half2Depthwise, LeavesAnAlphaThatWouldMagnifyUnderflow) {
  ConvCall call{problem_of({.in_channels = 1, .out_channels = 1}, DType::f16)};
  EXPECT_TRUE(kernel().supports(call));
  call.alpha = 2;
  EXPECT_FALSE(kernel().supports(call));
}

class ConvScratch : public KernelTest {};

TEST_F(ConvScratch, WhatItHeldBeforeChangesNoBit) {
  const ConvFixture fixture({.in_channels = 64, .size = {1, 6, 6}, .x = normal(), .w = normal()}, DType::f16);
  const Call call = fixture.call();
  std::string ran;
  for (const Candidate& kernel : all_candidates()) {
    if (!kernel.is_for(info_of(call)) || kernel.scratch == nullptr || !kernel.supports(call)) continue;
    const Bytes zeros(*scratch_sizes(kernel, call).rbegin());
    ASSERT_EQ(launch_with_scratch(kernel, call, zeros.size()), 0);
    const std::vector<double> after_nan = fixture.output();
    const Buffer scratch(zeros.size());
    scratch.write(zeros.data());
    fixture.reset_output();
    ASSERT_EQ(kernel.launch(call, {scratch.data(), zeros.size()}), 0);
    EXPECT_EQ(fixture.output(), after_nan) << kernel.name;
    ran += kernel.name + " ";
  }
  EXPECT_NE(ran.find("half2_winograd"), std::string::npos) << ran;
}

INSTANTIATE_TEST_SUITE_P(Cases, ConvKernels, testing::ValuesIn(conv_cases()), testing::PrintToStringParamName());

using Half2Conv = KernelTest;

TEST_F(Half2Conv, CarriesNoBiasOverTheTop) {
  // The first output's sum is just below 16, and 16 in fp16.
  const Fill x = [](auto place, auto channel, Random&) {
    return channel > 0 ? 0 : place == 0 ? 15.9921875 : place == 1 ? 0x1p-8 : 0;
  };
  const std::vector<float> tops(8, 65504);
  const Buffer bias(sizeof(float) * tops.size());
  bias.write(tops.data());
  int ran = 0;
  for (const int channels : {1, 8}) {
    const ConvFixture fixture(
        {.in_channels = channels, .out_channels = channels, .size = {1, 10, 10}, .pad = {}, .x = x, .w = constant(1)},
        f16);
    ConvCall call = fixture.call();
    call.bias = bias.data();
    call.problem.bias_type = f32;
    for (const Candidate& kernel : all_candidates()) {
      if (kernel.precision == Precision::exact || !takes(kernel, call)) continue;
      fixture.reset_output();
      ASSERT_EQ(launch_with_scratch(kernel, call), 0);
      EXPECT_EQ(fixture.output().front(), 65504) << kernel.name;
      ++ran;
    }
  }
  EXPECT_GE(ran, 8);
}

}  // namespace
}  // namespace cmpshim::test
