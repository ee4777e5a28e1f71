#include <cmath>

#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {

std::optional<Problem> draw_softmax(Draw& draw, DType type, const Wanted& wanted) {
  SoftmaxCall c{.type = type,
                .output = draw.one_in(4) ? DType::f32 : type,
                .outer = draw.extent(40, 600),
                .length = draw.one_in(3) ? draw.extent(200, 200) : draw.extent(18'000, 150'000),
                .inner = draw.one_in(3) ? draw.extent(70, 500) : 1};
  if (!draw.affords(0, c.elements()) || !wanted(c)) return std::nullopt;
  return softmax_problem(draw, c, draw.one_in(4) ? draw.between(0, static_cast<int>(c.length)) : 0);
}

Problem softmax_problem(Draw& draw, SoftmaxCall c, std::int64_t masked) {
  const DType type = c.type;
  const Axes axes{{c.outer, c.length * c.inner}, {c.inner, 1}, {c.length, c.inner}};
  const Fill fill = draw.values(type, c.length, {draw.among({7, 126}), draw.between(-132, 126)});
  const auto x = draw.tensor(type, axes, [&](auto row, auto col, Random& random) {
    return col < masked ? -INFINITY : fill(row, col, random);
  });
  const auto y = draw.output(c.output, axes);
  c.x = x->data();
  c.y = y->data();

  const double of_sum = 64 + 3 * std::log(c.length) + c.length * (c.inner == 1 ? 0x1p-18 : 0.125);
  Values values;
  Values allowed;
  for (std::int64_t row = 0; row < c.outer * c.inner; ++row) {
    const double* line = x->line(0, row);
    double top = -INFINITY;
    double sum = 0;
    for (std::int64_t i = 0; i < c.length; ++i) top = std::fmax(top, line[i]);
    for (std::int64_t i = 0; i < c.length; ++i) sum += std::exp(line[i] - top);
    for (std::int64_t i = 0; i < c.length; ++i) {
      const double value = values.emplace_back(std::exp(line[i] - top) / sum);
      allowed.push_back(0x1p-148 + (value == 0 ? 0 : (3 * (top - line[i]) + of_sum) * kUnit * value));
    }
  }
  // The outputs of a long row are below fp16's normal range.
  const bool typical = draw.theme == Theme::ordinary && c.length < 4096 && c.outer * c.inner >= 16;
  return bounded_problem("softmax", c, y, std::move(values), std::move(allowed), typical, x);
}

}  // namespace cmpshim::test
