#include <cmath>

#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

void draw_norm_sizes(Draw& draw, NormCall& c) {
  c.rows = draw.extent(40, 600);
  if (c.kind == NormKind::layer || c.kind == NormKind::rms) {
    c.channels = c.length = draw.extent(18'000, 150'000);
    return;
  }
  const int groups = c.kind == NormKind::group ? draw.between(1, 4) : 1;
  c.inner = draw.one_in(3) ? 1 : draw.extent(3000, 20'000);
  c.channels = groups * draw.extent(300, 2000);
  c.length = c.channels / groups * c.inner;
  c.rows = ceil_div<std::int64_t>(c.rows, groups) * groups;
}

}  // namespace

std::optional<Problem> draw_norm(Draw& draw, DType type, const Wanted& wanted) {
  NormCall c{.kind = static_cast<NormKind>(draw.between(0, 3)), .type = type};
  const bool stored = c.kind == NormKind::batch;
  c.affine_type = stored && draw.one_in(2) ? DType::f32 : type;
  c.statistics_type = stored && draw.one_in(2) ? DType::f32 : type;
  c.epsilon = draw.among({1e-5F, 1e-6F, 1e-12F, 1e-3F});
  draw_norm_sizes(draw, c);
  if (!draw.affords(0, c.rows * c.length) || !wanted(c)) return std::nullopt;
  return norm_problem(draw, c);
}

Problem norm_problem(Draw& draw, NormCall c) {
  const DType type = c.type;
  const bool stored = c.kind == NormKind::batch;
  const Axes axes{{1, 0}, {c.rows, c.length}, {c.length, 1}};
  const Fill fill = draw.values(type, c.length, {50, draw.between(-120, 50)});
  const auto x = draw.tensor(type, axes, fill);
  const auto y = draw.output(type, axes);
  const auto weight = draw.tensor(c.affine_type, flat_axes(c.channels), normal());
  const auto bias = draw.tensor(c.affine_type, flat_axes(c.channels), normal());
  const auto means = draw.tensor(c.statistics_type, flat_axes(stored ? c.channels : 1), fill);
  const auto variances = draw.tensor(c.statistics_type, flat_axes(stored ? c.channels : 1), uniform(0, 4));
  c.x = x->data();
  c.y = y->data();
  c.weight = draw.one_in(4) ? nullptr : weight->data();
  c.bias = draw.one_in(3) || c.kind == NormKind::rms ? nullptr : bias->data();
  c.mean = stored ? means->data() : nullptr;
  c.variance = stored ? variances->data() : nullptr;

  const double sums = (64 + c.length * 0x1p-18) * kUnit;
  Values values;
  Values allowed;
  for (std::int64_t row = 0; row < c.rows; ++row) {
    const double* line = x->line(0, row);
    double sum = 0;
    for (std::int64_t i = 0; i < c.length; ++i) sum += line[i] - line[0];
    double mean = c.kind == NormKind::rms ? 0 : line[0] + sum / c.length;
    double variance = 0;
    for (std::int64_t i = 0; i < c.length; ++i) variance += std::pow(line[i] - mean, 2) / c.length;
    for (std::int64_t i = 0; i < c.length; ++i) {
      const std::int64_t channel = (row * c.length + i) / c.inner % c.channels;
      if (stored) std::tie(mean, variance) = std::pair(means->values()[channel], variances->values()[channel]);
      const double w = c.weight == nullptr ? 1 : weight->values()[channel];
      const double b = c.bias == nullptr ? 0 : bias->values()[channel];
      const double deviation = std::sqrt(variance + c.epsilon);
      const double z = (line[i] - mean) / deviation;
      const double of_mean = c.kind == NormKind::rms || variance == 0 ? 0 : 1 + sums * std::abs(mean) / deviation;
      const double of_z = stored ? 8 * kUnit * std::abs(z) : 4 * sums * (std::abs(z) + of_mean * (1 + std::abs(z)));
      values.push_back(z * w + b);
      allowed.push_back((of_z + 0x1p-148) * std::abs(w) + kUnit * std::abs(b));
    }
  }
  return bounded_problem("norm", c, y, std::move(values), std::move(allowed), draw.theme == Theme::ordinary,
                         std::tuple(x, weight, bias, means, variances));
}

}  // namespace cmpshim::test
