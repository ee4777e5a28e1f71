#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "tests/support/problems/attention_inputs.hpp"
#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

double dot(const double* a, const double* b, int count) { return std::inner_product(a, a + count, b, 0.0); }

/// In fp64.
struct ForwardPass {
  ForwardPass(const AttentionCall& c, const AttentionInputs& in) : scores(in.added) {
    for (std::int64_t row = 0; row < c.units() * c.group * c.queries; ++row) {
      const std::int64_t first_key = row / c.queries / c.group * c.keys;
      double* const own = &scores[row * c.keys];
      double top = -INFINITY;
      for (int j = 0; j < c.keys; ++j) {
        if (own[j] != -INFINITY) own[j] += c.scale * dot(in.q->line(0, row), in.k->line(0, first_key + j), c.dim);
        top = std::max(top, own[j]);
      }
      double sum = 0;
      for (int j = 0; j < c.keys; ++j) sum += own[j] == -INFINITY ? 0 : std::exp(own[j] - top);
      log_sums.push_back(top + std::log(sum));
      out.resize(out.size() + c.value_dim);
      for (int j = 0; j < c.keys; ++j) {
        weights.push_back(own[j] == -INFINITY ? 0 : std::exp(own[j] - top) / sum);
        for (int i = 0; i < c.value_dim && own[j] != -INFINITY; ++i)
          out[row * c.value_dim + i] += weights.back() * in.v->line(0, first_key + j)[i];
      }
    }
  }

  Values scores, weights, log_sums, out;
};

/// One of the three, with what it may be off by in fp32 arithmetic and in half2.
struct Gradient {
  Gradient(std::int64_t rows, int length)
      : length(length), values(rows * length), allowed{values, values}, is_spoiled(rows * length) {}

  /// A number with its two bounds.
  struct Term {
    double value;
    std::array<double, 2> error;
  };

  /// Adds `term` times a row, whose values half2 may have moved by up to `centre`. The sum has `count` terms.
  void add(std::int64_t row, const Term& term, const double* other, double centre, std::int64_t count) {
    for (int i = 0; i < length; ++i) {
      values[row * length + i] += term.value * other[i];
      for (const int half2 : {0, 1}) {
        const double rounding = (count + 16) * kUnit + half2 * 0x1p-5;
        allowed[half2][row * length + i] +=
            (term.error[half2] + rounding * (std::abs(term.value) + term.error[half2])) *
                (std::abs(other[i]) + half2 * centre) +
            0x1p-100;
      }
    }
  }

  /// For the rows of one unit: what half2 may lose to underflow, and whether an input is not finite.
  void close(std::int64_t unit, std::int64_t rows, double lost, bool spoiled) {
    for (std::int64_t i = unit * rows * length; i < (unit + 1) * rows * length; ++i) {
      allowed[1][i] += lost;
      is_spoiled[i] = spoiled;
    }
  }

  /// Inf and NaN must arrive. They may also spread through weights of 0, within their unit.
  double judge(Values got, bool half2, DType type) const {
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (is_spoiled[i] && (std::isfinite(values[i]) || !std::isfinite(got[i]))) got[i] = values[i];
    }
    return expect_within(got, values, allowed[half2], type);
  }

  int length;
  Values values;
  std::array<Values, 2> allowed;
  std::vector<bool> is_spoiled;
};

struct BackwardPass {
  BackwardPass(const AttentionCall& c, const AttentionInputs& in, const ForwardPass& forward, const Tensor& out,
               const Tensor& d_out, bool has_short_rows)
      : is_short(has_short_rows),
        gradients{{{c.units() * c.group * c.queries, c.dim},
                   {c.units() * c.keys, c.dim},
                   {c.units() * c.keys, c.value_dim}}} {
    for (std::int64_t unit = 0; unit < c.units(); ++unit) add_unit(c, in, forward, out, d_out, unit);
  }

  void add_unit(const AttentionCall& c, const AttentionInputs& in, const ForwardPass& forward, const Tensor& out,
                const Tensor& d_out, std::int64_t unit) {
    const int rows = c.group * c.queries;
    const Rows q(in.q->line(0, unit * rows), rows, c.dim);
    const Rows k(in.k->line(0, unit * c.keys), c.keys, c.dim);
    const Rows v(in.v->line(0, unit * c.keys), c.keys, c.value_dim);
    const Rows g(d_out.line(0, unit * rows), rows, c.value_dim);
    double largest_slope = 0;
    for (int i = 0; i < rows; ++i) {
      const std::int64_t row = unit * rows + i;
      const double* const of_row = d_out.line(0, row);
      const double delta = dot(of_row, is_short ? &forward.out[row * c.value_dim] : out.line(0, row), c.value_dim);
      const double out_length = length_of(out.line(0, row), c.value_dim);
      const auto error_of = [&](int j, bool half2) {
        const double below = forward.log_sums[row] - forward.scores[row * c.keys + j];
        return score_error(c, std::abs(c.scale) * q.lengths[i], k, j, in.added[row * c.keys + j], below, half2) +
               4 * kUnit * std::abs(finite_part(forward.log_sums[row]));
      };
      // A row's sum may be taken again, and then moves with its scores.
      double of_sum = 0;
      for (int j = 0; j < c.keys; ++j) {
        if (forward.scores[row * c.keys + j] + error_of(j, false) > forward.log_sums[row] - 40)
          of_sum = std::max(of_sum, error_of(j, false));
      }
      const auto weight_error = [&](int j, double error) {
        const double weight = forward.weights[row * c.keys + j];
        const double most = std::exp(std::min(0.0, forward.scores[row * c.keys + j] - forward.log_sums[row] + error));
        return std::max(most - weight, -weight * std::expm1(-error)) + 0x1p-125;
      };
      const auto slope_of = [&](int j) { return dot(of_row, v.data + j * c.value_dim, c.value_dim) - delta; };
      const auto slope_error = [&](int j, int half2) {
        return g.lengths[i] * ((c.value_dim + 8) * kUnit * (v.lengths[j] + out_length) + half2 * 0x1p-6 * v.width);
      };
      std::array<double, 2> of_delta{};
      for (int at = 0; at < 2 * c.keys && is_short; ++at) {
        const auto [j, half2] = std::div(at, 2);
        if (in.added[row * c.keys + j] == -INFINITY) continue;
        const double moved = weight_error(j, 2 * (error_of(j, half2 != 0) + of_sum));
        of_delta[half2] +=
            moved * std::abs(slope_of(j)) + (forward.weights[row * c.keys + j] + moved) * slope_error(j, half2);
      }
      for (int j = 0; j < c.keys; ++j) {
        if (in.added[row * c.keys + j] == -INFINITY) continue;
        const double slope = slope_of(j);
        Gradient::Term p{forward.weights[row * c.keys + j], {}};
        Gradient::Term ds{c.scale * p.value * slope, {}};
        for (const int half2 : {0, 1}) {
          p.error[half2] = weight_error(j, error_of(j, half2 != 0) + of_sum);
          const double of_slope = (p.value + p.error[half2]) * (slope_error(j, half2) + of_delta[half2]);
          ds.error[half2] = std::abs(c.scale) * (p.error[half2] * std::abs(slope) + of_slope + 0x1p-148);
        }
        largest_slope = std::max(largest_slope, std::abs(finite_part(ds.value)) + finite_part(ds.error[1]));
        gradients[0].add(row, ds, k.data + j * c.dim, k.largest, c.keys);
        gradients[1].add(unit * c.keys + j, ds, q.data + i * c.dim, 0, rows);
        gradients[2].add(unit * c.keys + j, p, of_row, 0, rows);
      }
      // Centring K drops what the output's rounding has left in the sum of a row of dS.
      const double unbalanced = std::abs(c.scale * (delta - dot(of_row, &forward.out[row * c.value_dim], c.value_dim)));
      for (int d = 0; d < c.dim; ++d) gradients[0].allowed[1][row * c.dim + d] += unbalanced * k.largest;
    }
    const auto is_finite = [](const Rows& x, int length) {
      return std::all_of(x.data, x.data + x.lengths.size() * length, [](double value) { return std::isfinite(value); });
    };
    const bool spoiled =
        !is_finite(q, c.dim) || !is_finite(k, c.dim) || !is_finite(v, c.value_dim) || !is_finite(g, c.value_dim);
    gradients[0].close(unit, rows, c.keys * 0x1p-25 * largest_slope * k.largest, spoiled);
    gradients[1].close(unit, c.keys, rows * 0x1p-25 * largest_slope * q.largest, spoiled);
    gradients[2].close(unit, c.keys, rows * 0x1p-25 * g.largest, spoiled);
  }

  bool is_short;  ///< whether a row's delta is taken again from its weights, and not from the rounded output
  std::array<Gradient, 3> gradients;
};

bool is_centred(const Tensor& t) { return std::ranges::min(t.values()) < 0; }

}  // namespace

std::optional<Problem> draw_attention_backward(Draw& draw, DType type, const Wanted& wanted) {
  const AttentionCall c = draw_attention_sizes(draw, type);
  // The emulator works through whole tiles.
  const auto padded = [](int size) { return ceil_div(size, 64) * 64.0; };
  const double products =
      c.units() * c.group * padded(c.queries) * padded(c.keys) * (padded(c.dim) + padded(c.value_dim));
  if (!affords(draw, c, 1) || !draw.affords(products / 12, 0) || !wanted(AttentionBackwardCall{c})) return std::nullopt;
  return attention_backward_problem(draw, c);
}

Problem attention_backward_problem(Draw& draw, const AttentionCall& sizes) {
  AttentionBackwardCall c{sizes};
  const AttentionInputs in = draw_attention_inputs(draw, c, 30, 20);
  const ForwardPass forward(c, in);
  const auto tensor = [&](HeadTensor& to, const Axes& axes, const Fill& fill) {
    auto made = draw.tensor(c.type, axes, fill);
    to = heads_of(made->data(), axes);
    return made;
  };
  const auto in_order = [](const Values& values) {
    return [&values, next = std::make_shared<std::size_t>()](auto, auto, Random&) { return values[(*next)++]; };
  };
  const std::vector<std::int64_t> of_output{c.batch, c.heads(), c.queries, c.value_dim};
  const auto out = tensor(c.out, draw.layout(of_output), in_order(forward.out));
  const Axes of_gradient = draw.layout(of_output);
  const auto d_out = tensor(c.d_out, draw.theme == Theme::ordinary ? of_gradient : draw.broadcast(of_gradient),
                            draw.values(c.type, c.queries * c.value_dim, {40, draw.between(-40, 40)}));
  const Axes of_sums = draw.layout({c.batch, c.heads(), c.queries});
  const auto log_sums = draw.tensor(DType::f32, of_sums, in_order(forward.log_sums));
  c.log_sums = static_cast<float*>(log_sums->data());
  for (int a = 0; a < 3; ++a) c.log_sum_steps[a] = of_sums[a].stride;
  const std::array results{tensor(c.d_q, draw.layout({c.batch, c.heads(), c.queries, c.dim}, 1), constant(NAN)),
                           tensor(c.d_k, draw.layout({c.batch, c.kv_heads, c.keys, c.dim}, 1), constant(NAN)),
                           tensor(c.d_v, draw.layout({c.batch, c.kv_heads, c.keys, c.value_dim}, 1), constant(NAN))};

  const auto references = std::make_shared<std::map<bool, BackwardPass>>();
  const bool typical = draw.theme == Theme::ordinary && std::min(c.group * c.queries, c.keys) >= 32 &&
                       std::min(c.dim, c.value_dim) >= 16 && is_centred(*in.k) && is_centred(*in.v);
  const auto judge = [=](const Candidate& kernel) {
    const bool is_short = c.keys <= 64 || kernel.name.ends_with("_cross");
    const BackwardPass& reference =
        references->try_emplace(is_short, c, in, forward, *out, *d_out, is_short).first->second;
    double worst = 0;
    for (std::size_t i = 0; i < results.size(); ++i) {
      SCOPED_TRACE(std::string("the gradient of ") + "QKV"[i]);
      const Values got = results[i]->read();
      if (typical) {
        EXPECT_LE(relative_error(got, reference.gradients[i].values, c.type), bounds_of(kernel, c).typical);
      }
      worst = std::max(worst, reference.gradients[i].judge(got, kernel.precision != Precision::exact, c.type));
    }
    return worst;
  };
  const auto reset = [=] { std::ranges::for_each(results, &Tensor::reset); };
  return {"attention_backward", c, reset, judge, std::tuple(in, out, d_out, log_sums)};
}

}  // namespace cmpshim::test
