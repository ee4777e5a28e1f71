#include <algorithm>
#include <cmath>

#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

/// t, where the result is proportional to exp(-t) in the function's tail.
double tail_exponent(const PointwiseCall& c, double x) {
  if (c.function == Function::softplus) return std::max(-x * c.parameters[0], 0.0);
  if (x >= 0) return 0;
  if (c.function == Function::gelu) return x * x / 2;
  if (c.function == Function::gelu_tanh) return -1.5957691216057308 * (x + 0.044715 * x * x * x);
  return c.function == Function::silu || c.function == Function::sigmoid || c.function == Function::mish ? -x : 0;
}

}  // namespace

std::optional<Problem> draw_pointwise(Draw& draw, DType type, const Wanted& wanted) {
  PointwiseCall c{.function = static_cast<Function>(draw.between(0, kCount<Function> - 1)),
                  .type = type,
                  .rows = draw.one_in(2) ? 1 : draw.extent(40, 600),
                  .length = draw.extent(9000, 200'000),
                  .parameters = {draw.among({1.0F, 0.3F, 2.5F}), draw.among({1.0F, 20.0F}), draw.among({1.0F, 0.5F})}};
  c.stride = c.length + draw.slack();
  if (!draw.affords(0, c.rows * c.length) || !wanted(c)) return std::nullopt;

  const auto x = draw.tensor(type, {{1, 0}, {c.rows, c.stride}, {c.length, 1}},
                             draw.values(type, c.length, {draw.among({7, 120}), draw.between(-132, 120)}));
  const auto y = draw.one_in(3) ? x : draw.output(type, flat_axes(c.rows * c.length));
  c.x = x->data();
  c.y = y->data();

  Values values;
  Values allowed;
  for (const double input : x->values()) {
    const double t = tail_exponent(c, input);
    // As PyTorch writes it, this form cancels in its tail even in fp64.
    const bool cancels = c.function == Function::gelu_tanh && input < 0;
    const double value = values.emplace_back(cancels ? input / (1 + std::exp(t)) : c.finish(input));
    allowed.push_back(type == DType::f32 ? 0x1p-140 + (64 + 8 * std::min(t, 200.0)) * kUnit * std::abs(value) : 0);
  }
  return bounded_problem("activation", c, y, std::move(values), std::move(allowed), false, x);
}

}  // namespace cmpshim::test
