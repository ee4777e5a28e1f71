#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "tests/support/problems/attention_inputs.hpp"
#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

/// The softmax of `scores`, with each of them moved by `sign` times its error while all the others move against it.
Values weights_of(const Values& scores, const Values& errors, double sign) {
  double top = -INFINITY;
  for (std::size_t j = 0; j < scores.size(); ++j) top = std::max(top, scores[j] - sign * errors[j]);
  double sum = 0;
  for (std::size_t j = 0; j < scores.size(); ++j) sum += std::exp(scores[j] - sign * errors[j] - top);
  Values weights(scores.size());
  for (std::size_t j = 0; j < scores.size(); ++j)
    weights[j] = top == -INFINITY ? 0 : std::min(1.0, std::exp(scores[j] + sign * errors[j] - top) / sum);
  return weights;
}

struct AttentionReference {
  Values values;
  std::array<Values, 2> allowed;  ///< for fp32 arithmetic, and for half2

  /// `added` is the mask's term for each key.
  void add_row(const AttentionCall& c, const double* q, const Rows& keys, const Rows& head_values,
               const Values& added) {
    Values scores(c.keys, -INFINITY);
    for (int j = 0; j < c.keys; ++j) {
      if (added[j] == -INFINITY) continue;
      double product = 0;
      for (int i = 0; i < c.dim; ++i) product += q[i] * keys.data[j * c.dim + i];
      scores[j] = c.scale * product + added[j];
    }
    const bool spoiled = std::ranges::any_of(scores, [](double score) { return !(score < INFINITY); });
    const Values weights = weights_of(scores, Values(c.keys), 0);
    Values out(c.value_dim, spoiled ? NAN : 0);
    for (int j = 0; j < c.keys; ++j) {
      for (int i = 0; i < c.value_dim; ++i) out[i] += weights[j] * head_values.data[j * c.value_dim + i];
    }
    values.insert(values.end(), out.begin(), out.end());

    const double reach = std::abs(c.scale) * length_of(q, c.dim);
    const double top = std::ranges::max(scores);
    const double of_sums = 2 * (c.keys + 16) * kUnit;
    for (const bool half2 : {false, true}) {
      Values errors(c.keys);
      for (int j = 0; j < c.keys; ++j) {
        errors[j] = score_error(c, reach, keys, j, added[j], top - scores[j], half2);
      }
      const Values most = weights_of(scores, errors, 1);
      const Values least = weights_of(scores, errors, -1);
      Values row(c.value_dim, c.keys * (head_values.largest * (half2 ? 0x1p-24 : 0x1p-125) + 0x1p-148));
      for (int j = 0; j < c.keys; ++j) {
        const double moved = std::max(most[j] - weights[j], weights[j] - least[j]);
        const double rounded = most[j] * (of_sums + (half2 ? 0x1p-6 : 0));
        const double* v = head_values.data + j * c.value_dim;
        for (int i = 0; i < c.value_dim; ++i) row[i] += moved * std::abs(v[i] - out[i]) + rounded * std::abs(v[i]);
      }
      allowed[half2].insert(allowed[half2].end(), row.begin(), row.end());
    }
  }
};

}  // namespace

std::optional<Problem> draw_attention(Draw& draw, DType type, const Wanted& wanted) {
  const AttentionCall c = draw_attention_sizes(draw, type);
  if (!affords(draw, c, 1) || !wanted(c)) return std::nullopt;
  return attention_problem(draw, c);
}

Problem attention_problem(Draw& draw, AttentionCall c) {
  const DType type = c.type;
  const std::int64_t heads = c.kv_heads * c.group;
  const std::int64_t rows = c.batch * heads * c.queries;
  const AttentionInputs in = draw_attention_inputs(draw, c, 100, 80);
  const auto out = in.out;
  const auto reference = std::make_shared<AttentionReference>();
  for (int unit = 0; unit < c.units(); ++unit) {
    const Rows keys(in.k->line(0, unit * c.keys), c.keys, c.dim);
    const Rows values(in.v->line(0, unit * c.keys), c.keys, c.value_dim);
    for (int row = unit * c.group * c.queries; row < (unit + 1) * c.group * c.queries; ++row)
      reference->add_row(c, in.q->line(0, row), keys, values,
                         {in.added.begin() + row * c.keys, in.added.begin() + (row + 1) * c.keys});
  }
  // The outputs of a row share their weights' errors, so it takes many rows to be typical.
  const bool typical = draw.theme == Theme::ordinary && rows >= 64 && rows * c.value_dim >= 1024 && c.value_dim >= 8;
  const auto judge = [=](const Candidate& kernel) {
    const Values got = out->read();
    if (typical) {
      EXPECT_LE(relative_error(got, reference->values, type), bounds_of(kernel, c).typical);
    }
    return expect_within(got, reference->values, reference->allowed[kernel.precision != Precision::exact], type);
  };
  return Problem{"attention", c, [=] { out->reset(); }, judge, in};
}

}  // namespace cmpshim::test
