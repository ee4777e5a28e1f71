#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "tests/support/conv_fixture.hpp"
#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

/// The `power`-norm of each channel's finite values, for each of `count` images or filters. 0 stands for the largest.
Values channel_norms(const Tensor& tensor, std::size_t count, std::size_t channels, int power) {
  Values norms(count * channels);
  const Values& values = tensor.values();
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double size = std::isfinite(values[i]) ? std::abs(values[i]) : 0;
    double& norm = norms[i / (values.size() / count) * channels + i % channels];
    norm = power == 0 ? std::max(norm, size) : power == 1 ? norm + size : std::hypot(norm, size);
  }
  return norms;
}

/// What a Winograd or FFT kernel's products may be off by. Empty for a kernel of another kind.
Values transform_errors(const ConvFixture& fixture, const std::string& name) {
  const ConvProblem& p = fixture.call().problem;
  const double gain = name.ends_with("winograd_4x4")     ? 29.4 * 29.4
                      : name.ends_with("winograd_2x2x2") ? 4 * 4 * 4
                      : name.ends_with("winograd_2x2")   ? 4 * 4
                                                         : 0;
  const bool fft = name.ends_with("fft");
  if (!fft && gain == 0) return {};
  const bool half2 = name.find("half2") != std::string::npos;
  const double alpha = std::abs(fixture.call().alpha);
  const double factor =
      fft ? (600 + 2 * p.in_channels) * kUnit : gain * (half2 ? 0x1p-5 : (40 + p.in_channels) * kUnit);
  const Values x = channel_norms(fixture.x(), p.batch, p.in_channels, fft ? 2 : 0);
  const Values w = channel_norms(fixture.w(), p.out_channels, p.in_channels, fft ? 2 : 1);
  Values errors;
  for (int n = 0; n < p.batch; ++n) {
    Values of_pixel(p.out_channels, half2 ? alpha * 0x1p-22 : 0);
    for (int i = 0; i < p.out_channels * p.in_channels; ++i) {
      of_pixel[i / p.in_channels] += alpha * factor * x[n * p.in_channels + i % p.in_channels] * w[i];
    }
    for (int pixel = 0; pixel < p.pixels() / p.batch; ++pixel)
      errors.insert(errors.end(), of_pixel.begin(), of_pixel.end());
  }
  return errors;
}

/// A square filter for each input channel.
void draw_depthwise(Draw& draw, ConvCase& s) {
  const int side = draw.among({3, 4, 5, 7});
  const int stride = draw.among({1, 1, 2});
  s.groups = draw.extent(12, 100);
  s.in_channels = 1;
  s.out_channels = draw.between(1, 2);
  s.size = {1, draw.extent(24, 100), draw.extent(24, 100)};
  s.filter = {1, side, side};
  s.stride = {1, stride, stride};
  s.pad = {0, draw.between(0, side / 2), side / 2};
}

void draw_geometry(Draw& draw, ConvCase& s) {
  if (draw.one_in(8)) return draw_depthwise(draw, s);
  enum Kind : std::uint8_t { any, for_winograd, for_fft };
  const Kind kind = draw.among({any, any, any, for_winograd, for_fft});
  const int axes = draw.between(kind == any ? 1 : 2, 3);
  s.groups = kind == any && draw.one_in(3) ? draw.between(2, 9) : 1;
  s.in_channels = kind == for_fft ? draw.extent(4, 16) : draw.extent(40, 300);
  s.out_channels = draw.one_in(10) ? 1 : kind == for_fft ? draw.extent(6, 20) : draw.extent(80, 300);
  for (int a = 0; a < kAxes; ++a) {
    const bool used = a >= kAxes - axes;
    const bool steps = used && kind == any;
    s.size[a] = !used ? 1 : axes == 1 ? draw.extent(200, 3000) : axes == 2 ? draw.extent(24, 100) : draw.extent(7, 20);
    s.filter[a] = !used                  ? 1
                  : kind == for_winograd ? 3
                  : kind == for_fft      ? (axes == 2 ? draw.between(5, 13) : draw.between(2, 6))
                                         : draw.between(1, axes == 3 ? 3 : 5);
    s.stride[a] = steps ? draw.among({1, 1, 2, axes == 3 ? 1 : 3}) : 1;
    s.dilation[a] = steps ? draw.among({1, 1, 1, 2, 3}) : 1;
    s.pad[a] = used ? draw.among({0, s.filter[a] / 2, s.filter[a] / 2, 3}) : 0;
    s.more_at_end[a] = used && draw.one_in(4) ? 1 : 0;
  }
  if (kind == any && draw.one_in(8)) {  // few outputs of long sums, whose K is split
    s.in_channels = draw.between(100, 700);
    s.out_channels = draw.between(1, 12);
    for (int& size : s.size) size = std::min(size, 5);
  }
}

/// A 3 by 3 filter that keeps the size of images with an even width.
void draw_padded_3x3(Draw& draw, ConvCase& s) {
  s.groups = draw.among({1, 1, 1, 3});
  s.in_channels = draw.extent(24, 100);
  s.out_channels = draw.extent(12, 20);
  s.size = {1, draw.extent(40, 100), draw.one_in(2) ? 8 * draw.extent(5, 20) : 2 * draw.extent(20, 80)};
}

/// Only pixels that meet no padding keep an Inf or NaN.
Fill finite_at_the_border(const Fill& fill, const Sizes& size) {
  return [=](auto place, auto channel, Random& random) {
    const auto [row, column] = std::div(static_cast<int>(place), size[2]);
    const bool is_inside = row % size[1] > 0 && row % size[1] < size[1] - 1 && column > 0 && column < size[2] - 1;
    const double value = fill(place, channel, random);
    return is_inside || std::isfinite(value) ? value : 1;
  };
}

}  // namespace

std::optional<Problem> draw_conv(Draw& draw, DType type, const Wanted& wanted) {
  ConvCase s{.batch = draw.between(1, 3),
             .transposed = draw.one_in(3),
             .channels_last = draw.one_in(2),
             .mirrored = draw.one_in(5),
             .offset = draw.slack(),
             .gap = draw.slack(),
             .separate_z = draw.one_in(4),
             .seed = draw.random()};
  draw_geometry(draw, s);
  draw_epilogue(draw, s);
  const ConvProblem p = problem_of(s, type);
  if (std::ranges::any_of(p.axis, [](const ConvAxis& axis) { return axis.out < 1; }) ||
      !draw.affords(products(p), least_bytes(p) / size_of(type)) || !wanted(ConvCall{p}))
    return std::nullopt;

  const Range range{45, draw.between(-100, 100)};
  s.x = draw.values(type, p.x.n, range);
  s.w = draw.partner(type, p.w_group, range);
  const std::int64_t channels = p.groups * p.out_channels;
  const std::int64_t outputs = std::min(p.pixels(), channels) < 8 ? 0 : p.pixels() * channels;
  s.check = check_for(draw.theme, outputs, s.activation);
  const bool typical =
      draw.theme <= Theme::integers && check_for(Theme::ordinary, outputs, s.activation) == Check::typical;
  const auto fixture = std::make_shared<ConvFixture>(s, type);
  const auto judge = [=](const Candidate& kernel) {
    const Bounds bounds = bounds_of(kernel, fixture->call());
    if (std::isfinite(bounds.error_factor)) return fixture->expect_right(bounds);
    if (typical) fixture->expect_right(bounds);
    const Values errors = transform_errors(*fixture, kernel.name);
    EXPECT_FALSE(errors.empty()) << "no worst-case bound is stated for this kernel";
    // An output that is computed again from the definition has the bound of a direct convolution.
    const Reference& reference = fixture->reference();
    return expect_within(fixture->output(), reference.values, reference.allowed((p.depth() + 2) * kUnit, errors), type);
  };
  return Problem{"conv", fixture->call(), [=] { fixture->reset_output(); }, judge};
}

std::optional<Problem> draw_wgrad(Draw& draw, DType type, const Wanted& wanted) {
  ConvCase s{.batch = draw.between(1, 3),
             .channels_last = draw.one_in(2),
             .mirrored = draw.one_in(5),
             .offset = draw.slack(),
             .gap = draw.slack(),
             .seed = draw.random()};
  const bool stays_padded = draw.one_in(8);
  stays_padded ? draw_padded_3x3(draw, s) : draw_geometry(draw, s);
  draw_epilogue(draw, s);
  s.activation = Activation::none;
  // A gradient that is not finite also meets the padding, which counts as zeros.
  if (draw.theme == Theme::not_finite && !stays_padded) s.pad = s.more_at_end = {};
  const ConvProblem p = problem_of(s, type);
  if (std::ranges::any_of(p.axis, [](const ConvAxis& axis) { return axis.out < 1; }) ||
      !draw.affords(products(p), least_bytes(p) / size_of(type)) || !wanted(WgradCall{{p}}))
    return std::nullopt;

  const Range range{45, draw.between(-100, 100)};
  const bool gradient_leads = draw.one_in(2);
  (gradient_leads ? s.w : s.x) = draw.values(type, gradient_leads ? p.y.n : p.x.n, range);
  (gradient_leads ? s.x : s.w) = draw.partner(type, gradient_leads ? p.x.n : p.y.n, range);
  if (stays_padded) {
    s.x = finite_at_the_border(s.x, s.size);
    s.w = finite_at_the_border(s.w, s.size);
  }
  s.check =
      check_for(draw.theme, std::min(p.in_channels, p.out_channels) < 8 || p.pixels() < 8 ? 0 : p.groups * p.w_group,
                Activation::none);
  const auto fixture = std::make_shared<WgradFixture>(s, type);
  const auto judge = [=](const Candidate& kernel) { return fixture->expect_right(bounds_of(kernel, fixture->call())); };
  return Problem{"wgrad", fixture->call(), [=] { fixture->reset_output(); }, judge};
}

}  // namespace cmpshim::test
