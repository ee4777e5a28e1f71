#include "tests/support/gemm_cases.hpp"

#include <fmt/format.h>

#include <cmath>
#include <ostream>

namespace cmpshim::test {
namespace {

using Cases = std::vector<GemmCase>;
using enum DType;
using enum Check;

/// `special` where the test holds, else `usual`.
template <class Test>
Fill where(Test test, const Fill& special, const Fill& usual) {
  return [=](auto row, auto col, Random& random) { return (test(row, col) ? special : usual)(row, col, random); };
}

void add_layouts(Cases& cases) {
  for (const bool a : {true, false}) {
    for (const bool b : {true, false}) {
      const auto name = [&](const char* what) { return fmt::format("{}_{}{}", what, a ? 'k' : 'm', b ? 'k' : 'n'); };
      cases.push_back({.name = name("aligned"), .m = 136, .n = 136, .k = 136, .a_along_k = a, .b_along_k = b});
      cases.push_back({.name = name("odd"), .m = 67, .n = 71, .k = 97, .beta = 2, .a_along_k = a, .b_along_k = b});
      cases.push_back({.name = name("ragged_in_aligned_rows"),
                       .m = 37,
                       .n = 69,
                       .k = 77,
                       .a_along_k = a,
                       .b_along_k = b,
                       .pad = 3});
      cases.push_back({.name = name("padded_and_misaligned"),
                       .m = 8,
                       .n = 8,
                       .k = 8,
                       .batch = 2,
                       .a_along_k = a,
                       .b_along_k = b,
                       .pad = 3,
                       .offset = 1,
                       .shared_b = true});
      cases.push_back({.name = name("low_rank"), .m = 13, .n = 37, .k = 77, .a_along_k = a, .b_along_k = b, .pad = 3});
      cases.push_back({.name = name("one_element"), .m = 1, .n = 1, .k = 1, .a_along_k = a, .b_along_k = b});
      cases.push_back(
          {.name = name("one_row"), .m = 1, .n = 4097, .k = 257, .a_along_k = a, .b_along_k = b, .gpu_only = a != b});
      cases.push_back({.name = name("one_column"),
                       .m = 150,
                       .n = 1,
                       .k = 72,
                       .beta = 1,
                       .a_along_k = a,
                       .b_along_k = b,
                       .bias = true});
    }
  }
  cases.push_back({.name = "many_bands_of_tiles", .m = 1300, .n = 130, .k = 3});
  for (const bool rows : {true, false}) {
    cases.push_back({.name = rows ? "pieces_of_rows" : "pieces_of_columns",
                     .types = {f16},
                     .m = rows ? 1100 : 20,
                     .n = rows ? 20 : 1100,
                     .k = 3,
                     .batch = 2,
                     .beta = 1,
                     .bias = true});
  }
  cases.push_back({.name = "pieces_of_both", .m = 2300, .n = 1100, .k = 40, .beta = 1, .bias = true, .gpu_only = true});
  cases.push_back({.name = "output_along_m", .m = 40, .n = 24, .beta = 1, .d_along_n = false});
  cases.push_back({.name = "pointer_arrays", .batch = 3, .beta = -1, .pad = 2, .pointer_arrays = true});
  cases.push_back({.name = "batch_of_70000", .m = 3, .n = 17, .k = 5, .batch = 70000, .gpu_only = true});
}

void add_epilogues(Cases& cases) {
  for (const int n : {32, 33, 34, 35}) {
    cases.push_back({.name = fmt::format("bias_{}", n), .n = n, .batch = 2, .alpha = 0.5, .beta = 1, .bias = true});
  }
  for (const int n : {32, 33}) {
    cases.push_back({.name = fmt::format("relu_{}", n), .n = n, .bias = true, .activation = Activation::relu});
    cases.push_back({.name = fmt::format("gelu_{}", n),
                     .n = n,
                     .a = normal(0.3),
                     .b = normal(),
                     .check = typical,
                     .bias = true,
                     .activation = Activation::gelu});
    cases.push_back({.name = fmt::format("separate_c_{}", n), .n = n, .alpha = -2, .beta = 3, .separate_c = true});
  }
  cases.push_back({.name = "device_scalars", .alpha = 2, .beta = -1, .device_scalars = true});
  cases.push_back({.name = "device_scalars_in_f16",
                   .types = {f16},
                   .alpha = 2,
                   .beta = -1,
                   .device_scalars = true,
                   .math = VendorMath::f16});
  cases.push_back({.name = "f32_output", .types = {f16, bf16}, .beta = 1, .f32_output = true, .bias = true});
  cases.push_back({.name = "beta_0_ignores_nan_in_c", .c = constant(NAN), .separate_c = true});
  cases.push_back({.name = "device_beta_0_ignores_nan_in_c", .device_scalars = true});
  cases.push_back({.name = "alpha_0_ignores_nan_in_a", .a = constant(NAN), .alpha = 0, .beta = 1});
}

void add_accuracy(Cases& cases) {
  for (const int k : {1, 7, 96, 1000}) {
    cases.push_back({.name = fmt::format("normal_k{}", k), .k = k, .a = normal(), .b = normal(), .check = typical});
  }
  cases.push_back({.name = "positive_k200", .k = 200, .a = uniform(0, 1), .b = uniform(0, 1), .check = typical});
  cases.push_back({.name = "positive_k16384",
                   .types = {f16},
                   .k = 16384,
                   .a = uniform(0, 1),
                   .b = uniform(0, 1),
                   .check = typical});
  for (const int k : {65536, 300000}) {
    cases.push_back({.name = fmt::format("positive_k{}", k),
                     .k = k,
                     .a = uniform(0, 1),
                     .b = uniform(0, 0.1),
                     .check = typical,
                     .gpu_only = true});
  }
  cases.push_back({.name = "large_normal",
                   .m = 520,
                   .n = 520,
                   .k = 2048,
                   .a = normal(),
                   .b = normal(),
                   .check = stays_half2,
                   .gpu_only = true});
  cases.push_back(
      {.name = "ones_k8192", .types = {f16}, .m = 8, .n = 16, .k = 8192, .a = constant(1), .b = constant(1)});
  cases.push_back(
      {.name = "tenths", .types = {f16}, .k = 1024, .a = constant(0.1), .b = constant(1), .check = worst_case});
  const Fill zero_sum = [](auto row, auto k, Random&) { return (k % 512 * 37 + row) % 64 / (k < 512 ? 64.0 : -64.0); };
  cases.push_back({.name = "mean_10_against_zero_sum",
                   .types = {f16},
                   .k = 1024,
                   .a = normal(1, 10),
                   .b = zero_sum,
                   .check = worst_case});
}

void add_range(Cases& cases) {
  const auto first_half = [](auto, auto k) { return k < 64; };
  const Fill cancelling = where(first_half, constant(200), constant(-200));
  cases.push_back({.name = "overflow_that_cancels", .types = {f16}, .k = 128, .a = cancelling, .b = constant(200)});
  // These types are scaled into range, where the sum rounds as any other does.
  cases.push_back({.name = "overflow_that_cancels",
                   .types = {bf16, f32},
                   .k = 128,
                   .a = cancelling,
                   .b = constant(200),
                   .check = worst_case});
  cases.push_back({.name = "products_that_underflow",
                   .types = {f16},
                   .m = 8,
                   .n = 16,
                   .k = 4096,
                   .a = constant(0x1p-13),
                   .b = constant(0x1p-13)});
  cases.push_back({.name = "sum_beyond_f16_to_f32",
                   .types = {f16},
                   .k = 128,
                   .a = constant(32),
                   .b = constant(32),
                   .f32_output = true});
  cases.push_back({.name = "sum_beyond_f16_with_alpha",
                   .types = {f16},
                   .k = 128,
                   .a = constant(32),
                   .b = constant(32),
                   .alpha = 1.0F / 64});
  for (const int n : {63, 64}) {
    cases.push_back({.name = fmt::format("beyond_f16_inputs_{}", n),
                     .types = {bf16, f32},
                     .n = n,
                     .a = constant(1e5),
                     .b = constant(1e-3),
                     .check = worst_case});
  }
  // fp16 sums of these round upwards, and would carry 65,503.9 to Inf.
  cases.push_back({.name = "just_below_the_top_of_f16",
                   .types = {f16},
                   .k = 1024,
                   .a = constant(0.1),
                   .b = constant(1),
                   .check = worst_case,
                   .alpha = 639.84F});
  cases.push_back({.name = "just_below_the_top_of_f16_with_c",
                   .types = {f16},
                   .k = 960,
                   .a = constant(30.75),
                   .b = constant(1),
                   .c = constant(35968),
                   .check = worst_case,
                   .beta = 1});
  // Where K is split, the first part is exact and the others round upwards.
  const Fill to_the_top = [](auto, auto k, Random&) { return k == 0 ? 35008 : k == 1 ? 16 : k < 256 ? 0 : 7.9375; };
  cases.push_back({.name = "parts_that_add_up_to_the_top_of_f16",
                   .types = {f16},
                   .m = 8,
                   .n = 16,
                   .k = 4096,
                   .a = to_the_top,
                   .b = constant(1),
                   .check = worst_case});
  cases.push_back({.name = "true_overflow", .types = {f16}, .a = constant(100), .b = constant(100)});
  cases.push_back({.name = "one_inf",
                   .a = where([](auto i, auto k) { return i == 0 && k == 40; }, constant(INFINITY), small_integers())});
  cases.push_back({.name = "one_nan",
                   .b = where([](auto j, auto k) { return j == 5 && k == 0; }, constant(NAN), small_integers())});
  cases.push_back({.name = "all_zero", .a = constant(0)});
  cases.push_back(
      {.name = "extreme_exponents", .types = {bf16, f32}, .a = normal(1e30), .b = normal(1e-30), .check = typical});
  cases.push_back({.name = "subnormal_f16",
                   .types = {f16},
                   .a = normal(1e-6),
                   .b = normal(1e-6),
                   .check = typical,
                   .f32_output = true});
}

/// Data that misleads the guess at a scale, so that each of the guard's paths has to work.
void add_guard(Cases& cases) {
  const auto start = [](auto, auto k) { return k < 64; };
  const auto f32_out = [&](GemmCase spec) {
    spec.k = 320;
    spec.f32_output = true;
    cases.push_back(spec);
  };
  f32_out({.name = "small_then_large",
           .a = where(start, normal(1e-3), normal(300)),
           .b = where(start, normal(1e-3), normal(300)),
           .check = typical});
  f32_out(
      {.name = "large_meets_zero_and_the_rest_is_tiny",
       .a = where(start, normal(), normal(1e-4)),
       .b = where([](auto j, auto k) { return k < 64 && j > 0; }, constant(0), where(start, normal(), normal(1e-4))),
       .check = worst_case});
  const auto third = [](auto row, auto) { return row == 2; };
  f32_out({.name = "one_tiny_output",
           .a = where(third, normal(1e-4), normal()),
           .b = where(third, normal(1e-4), normal()),
           .check = worst_case});
  const auto spike = [](auto row, auto k) { return row == 0 && k == 200; };
  f32_out({.name = "one_overflowing_output",
           .a = where(spike, constant(1000), normal()),
           .b = where(spike, constant(1000), normal()),
           .check = typical});
  // Narrowing loses the tiny values of A, and they meet B's largest.
  const auto late = [](auto, auto k) { return k >= 256; };
  f32_out({.name = "lost_in_narrowing",
           .types = {bf16, f32},
           .a = where(late, uniform(1e-8, 2e-8), where([](auto, auto k) { return k == 0; }, constant(1), constant(0))),
           .b = where(late, constant(6e4), where([](auto, auto k) { return k == 0; }, constant(0.25), constant(1))),
           .check = worst_case});
  // A few outputs have only faint products, which are large against the floor unless that is scaled as they are.
  const auto faint_rows = [](int blank_quarter) -> Fill {
    return [=](auto row, auto k, Random& random) {
      return row % 16 == 2 && k / 80 == blank_quarter ? 0 : normal(row % 16 == 2 && k < 160 ? 10 : 1e6)(row, k, random);
    };
  };
  f32_out({.name = "faint_rows_that_start_above_the_floor",
           .types = {bf16},
           .m = 64,
           .n = 64,
           .a = faint_rows(2),
           .b = faint_rows(3),
           .check = worst_case});

  f32_out({.name = "small_activations_and_weights", .a = normal(0.05), .b = normal(0.02), .check = stays_half2});
  f32_out(
      {.name = "wide_range_scaled", .types = {bf16, f32}, .a = normal(1e9), .b = normal(1e-12), .check = stays_half2});
  f32_out({.name = "outlier_channel",
           .a = where([](auto, auto k) { return k == 1 || k == 130; }, normal(50), normal()),
           .b = normal(0.02),
           .check = stays_half2});
  f32_out({.name = "rows_of_zeros",
           .m = 64,
           .a = where([](auto i, auto) { return i >= 20 || i % 4 == 2; }, constant(0), normal()),
           .b = normal(),
           .check = stays_half2});
  // In each 128 rows, one that looks blank has a single value, whose products underflow in half2.
  const auto lone = [](auto i, auto k) { return i % 128 == 9 && k == std::array{7, 8, 141, 302}[i / 128]; };
  const auto padding = [](auto i, auto) { return i % 128 > 3 && i % 128 < 12 + i / 128 * 15; };
  const Fill nearly_blank = where(lone, constant(0x1p-24), where(padding, constant(0), normal(300)));
  f32_out({.name = "rows_of_zeros_but_for_one_value",
           .types = {f16},
           .m = 512,
           .n = 24,
           .k = 303,
           .a = nearly_blank,
           .b = normal(0.02),
           .check = worst_case});
  f32_out({.name = "columns_of_zeros_but_for_one_value",
           .types = {f16},
           .m = 24,
           .n = 512,
           .k = 303,
           .a = normal(0.02),
           .b = nearly_blank,
           .check = worst_case});
}

}  // namespace

std::vector<TypedCase> gemm_cases() {
  Cases cases;
  for (const auto add : {add_layouts, add_epilogues, add_accuracy, add_range, add_guard}) add(cases);
  std::vector<TypedCase> typed;
  for (const GemmCase& spec : cases) {
    if (spec.gpu_only && !kOnGpu) continue;
    for (const DType type : spec.types) typed.push_back({spec, type});
  }
  return typed;
}

std::ostream& operator<<(std::ostream& out, const TypedCase& typed) {
  return out << typed.spec.name << '_' << name_of(typed.type);
}

}  // namespace cmpshim::test
