#include <algorithm>
#include <cmath>

#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

struct WeightedInput {
  int index;
  double weight;
};

/// One output's inputs along an axis, as PyTorch defines them. Those that a rounding of the position could bring in are
/// listed too, with the weight 0.
std::vector<WeightedInput> inputs_along(const ResampleCall& c, int along, int output) {
  const ResampleAxis& axis = c.axis[along];
  const int taps = c.taps(along);
  if (taps == 1) {
    const float centre = static_cast<float>(output) + (c.filter == Filter::nearest_exact ? 0.5F : 0);
    return {{std::min(static_cast<int>(centre * static_cast<float>(axis.step)), axis.in - 1), 1}};
  }
  double position = c.align_corners ? axis.step * output : axis.step * (output + 0.5) - 0.5;
  if (taps == 2) position = std::max(position, 0.0);
  const int reach = taps / 2;
  std::vector<WeightedInput> inputs;
  for (auto i = static_cast<int>(std::ceil(position - reach - 1e-6)); i <= position + reach + 1e-6; ++i) {
    const double d = std::abs(i - position);
    const double cubic = d <= 1 ? (1.25 * d - 2.25) * d * d + 1 : -0.75 * (d - 1) * (d - 2) * (d - 2);
    inputs.push_back({std::clamp(i, 0, axis.in - 1), d >= reach ? 0 : taps == 2 ? 1 - d : cubic});
  }
  return inputs;
}

ResampleAxis draw_axis(Draw& draw, const ResampleCall& c) {
  const int in = c.axes == 1 ? draw.extent(500, 20'000) : c.axes == 2 ? draw.extent(30, 150) : draw.extent(9, 30);
  const double scale = draw.among({2.0, 1.0, 0.5, 1.5, 0.3, 1.7, 3.0});
  const int out = std::max(1, static_cast<int>(in * scale));
  if (c.align_corners) return {in, out, out > 1 ? (in - 1.0) / (out - 1) : 0};
  return {in, out, draw.one_in(2) && in * scale >= 1 ? 1 / scale : 1.0 * in / out};
}

}  // namespace

std::optional<Problem> draw_resample(Draw& draw, DType type, const Wanted& wanted) {
  ResampleCall c{.filter = static_cast<Filter>(draw.between(0, 3)),
                 .type = type,
                 .channels_last = draw.one_in(2),
                 .batch = draw.between(1, 3),
                 .channels = draw.extent(20, 70)};
  c.align_corners = c.filter >= Filter::linear && draw.one_in(3);
  c.axes = c.filter == Filter::cubic ? 2 : draw.between(1, 3);
  for (int a = kAxes - c.axes; a < kAxes; ++a) c.axis[a] = draw_axis(draw, c);
  const auto [deep, high, wide] = c.axis;
  if (!draw.affords(0, c.least_bytes() / size_of(type)) || !wanted(c)) return std::nullopt;

  const Axes axes = draw.broadcast(draw.layout({c.batch, deep.in, high.in, wide.in, c.channels}));
  c.strides = {axes[0].stride, axes[4].stride, {axes[1].stride, axes[2].stride, axes[3].stride}};
  const auto x =
      draw.tensor(type, axes, draw.values(type, deep.in * high.in * wide.in, {120, draw.between(-132, 120)}));
  const auto y = draw.output(type, {{c.batch, c.pixels() * c.channels},
                                    {c.pixels(), c.channels_last ? c.channels : 1},
                                    {c.channels, c.channels_last ? 1 : c.pixels()}});
  c.x = x->data();
  c.y = y->data();

  const double factor = c.taps() == 1 ? 0 : 160 * kUnit + (deep.out + high.out + wide.out) * 0x1p-37;
  Values values(c.outputs());
  Values allowed(c.outputs());
  Values doubtful(c.outputs());
  for (int pixel = 0; pixel < c.batch * c.pixels(); ++pixel) {
    const auto along_high = inputs_along(c, 1, pixel / wide.out % high.out);
    const auto along_wide = inputs_along(c, 2, pixel % wide.out);
    for (const WeightedInput& d : inputs_along(c, 0, pixel / wide.out / high.out % deep.out)) {
      for (const WeightedInput& h : along_high) {
        for (const WeightedInput& w : along_wide) {
          const double weight = d.weight * h.weight * w.weight;
          const bool faint = std::min({std::abs(d.weight), std::abs(h.weight), std::abs(w.weight)}) < 1e-6;
          const double* line = x->line(pixel / c.pixels(), (d.index * high.in + h.index) * wide.in + w.index);
          for (int channel = 0, at = pixel * c.channels; channel < c.channels; ++channel, ++at) {
            values[at] += weight * line[channel];
            allowed[at] = std::max(allowed[at], factor * (std::abs(line[channel]) + 0x1p-126));
            if (faint && !std::isfinite(line[channel])) doubtful[at] = 1;
          }
        }
      }
    }
  }
  // Whether an Inf or a NaN spreads by a weight of about 0 is left open.
  const auto judge = [=](const Candidate&) {
    Values out = y->read();
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = doubtful[i] != 0 ? values[i] : out[i];
    return expect_within(out, values, allowed, type);
  };
  return Problem{"resample", c, [=] { y->reset(); }, judge, x};
}

}  // namespace cmpshim::test
