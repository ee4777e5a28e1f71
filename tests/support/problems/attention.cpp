#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

double finite_part(double x) { return std::isfinite(x) ? x : 0; }

/// Of the finite values, less `centre` if that is given.
double length_of(const double* values, int count, const double* centre = nullptr) {
  double squares = 0;
  for (int i = 0; i < count; ++i) squares += std::pow(finite_part(values[i]) - (centre == nullptr ? 0 : centre[i]), 2);
  return std::sqrt(squares);
}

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

/// One head of K and V.
struct KeysAndValues {
  KeysAndValues(const AttentionCall& call, const double* keys, const double* values) : k(keys), v(values) {
    Values mean(call.dim);
    for (int i = 0; i < call.keys * call.dim; ++i) mean[i % call.dim] += finite_part(k[i]) / call.keys;
    for (int j = 0; j < call.keys; ++j) {
      lengths.push_back(length_of(k + j * call.dim, call.dim));
      width = std::max(width, 2 * length_of(k + j * call.dim, call.dim, mean.data()) + 0x1p-20 * lengths.back());
    }
    for (int i = 0; i < call.keys * call.value_dim; ++i) largest = std::max(largest, std::abs(finite_part(v[i])));
  }

  const double* k;
  const double* v;
  Values lengths;
  double width = 0;  ///< no key is farther than this from any centre among them
  double largest = 0;
};

struct AttentionReference {
  Values values;
  std::array<Values, 2> allowed;  ///< for fp32 arithmetic, and for half2

  /// `added` is the mask's term for each key.
  void add_row(const AttentionCall& c, const double* q, const KeysAndValues& head, const Values& added) {
    Values scores(c.keys, -INFINITY);
    for (int j = 0; j < c.keys; ++j) {
      if (added[j] == -INFINITY) continue;
      double product = 0;
      for (int i = 0; i < c.dim; ++i) product += q[i] * head.k[j * c.dim + i];
      scores[j] = c.scale * product + added[j];
    }
    const bool spoiled = std::ranges::any_of(scores, [](double score) { return !(score < INFINITY); });
    const Values weights = weights_of(scores, Values(c.keys), 0);
    Values out(c.value_dim, spoiled ? NAN : 0);
    for (int j = 0; j < c.keys; ++j) {
      for (int i = 0; i < c.value_dim; ++i) out[i] += weights[j] * head.v[j * c.value_dim + i];
    }
    values.insert(values.end(), out.begin(), out.end());

    const double reach = std::abs(c.scale) * length_of(q, c.dim);
    const double top = std::ranges::max(scores);
    const double of_sums = 2 * (c.keys + 16) * kUnit;
    for (const bool half2 : {false, true}) {
      Values errors(c.keys);
      for (int j = 0; j < c.keys; ++j) {
        errors[j] =
            finite_part((c.dim + 8) * kUnit * (reach * head.lengths[j] + std::abs(added[j])) +
                        4 * kUnit * (top - scores[j]) + of_sums + (half2 ? 0x1p-6 * reach * head.width + 0x1p-11 : 0));
      }
      const Values most = weights_of(scores, errors, 1);
      const Values least = weights_of(scores, errors, -1);
      Values row(c.value_dim, c.keys * (head.largest * (half2 ? 0x1p-24 : 0x1p-125) + 0x1p-148));
      for (int j = 0; j < c.keys; ++j) {
        const double moved = std::max(most[j] - weights[j], weights[j] - least[j]);
        const double rounded = most[j] * (of_sums + (half2 ? 0x1p-6 : 0));
        const double* v = head.v + j * c.value_dim;
        for (int i = 0; i < c.value_dim; ++i) row[i] += moved * std::abs(v[i] - out[i]) + rounded * std::abs(v[i]);
      }
      allowed[half2].insert(allowed[half2].end(), row.begin(), row.end());
    }
  }
};

HeadTensor heads_of(void* data, const Axes& axes) {
  return {data, axes[0].stride, axes[1].stride, axes[2].stride, axes[3].stride};
}

/// Gives the call a mask, and returns its term for every score. `memory` keeps it.
Values draw_mask(Draw& draw, AttentionCall& c, std::any& memory) {
  const std::int64_t heads = c.kv_heads * c.group;
  Values added(c.batch * heads * c.queries * c.keys);
  if (c.mask_kind <= MaskKind::causal) {
    for (std::int64_t i = 0; i < std::ssize(added) && c.mask_kind == MaskKind::causal; ++i)
      added[i] = i % c.keys <= i / c.keys % c.queries ? 0 : -INFINITY;
    return added;
  }
  const Axes axes = draw.broadcast(draw.layout({c.batch, heads, c.queries, c.keys}));
  const bool boolean = c.mask_kind == MaskKind::boolean;
  const double hidden = boolean || draw.one_in(2) ? -INFINITY : c.mask_type == DType::f16 ? -65504 : -3e38;
  const int padding = draw.one_in(3) ? draw.between(0, c.keys - 1) : 0;
  const int empty_row = draw.theme != Theme::ordinary && draw.one_in(2) ? draw.between(0, c.queries - 1) : -1;
  const Fill term = boolean || draw.one_in(2) ? constant(0) : normal(3);
  const int last = c.keys - 1;
  const bool padded_after = draw.one_in(2);
  const auto mask = draw.tensor(c.mask_type, axes, [&](auto row, auto key, Random& random) {
    const auto place = padded_after ? last - key : key;
    return row == empty_row || place < padding || (place < last && random() % 4 == 0) ? hidden : term(row, key, random);
  });
  c.mask = heads_of(mask->data(), axes);
  memory = mask;
  if (boolean) {
    Bytes bytes(c.mask.offset(c.batch - 1, heads - 1, c.queries - 1) + last * c.mask.col + 1);
    for (std::int64_t i = 0; i < std::ssize(added); ++i) {
      const std::int64_t row = i / c.keys;
      bytes[c.mask.offset(row / c.queries / heads, row / c.queries % heads, row % c.queries) +
            i % c.keys * c.mask.col] = mask->values()[i] == 0 ? 1 : 0;
    }
    const Buffer& buffer = memory.emplace<Buffer>(bytes.size());
    buffer.write(bytes.data());
    c.mask.data = buffer.data();
  }
  return mask->values();
}

}  // namespace

std::optional<Problem> draw_attention(Draw& draw, DType type, const Wanted& wanted) {
  AttentionCall c{.type = type,
                  .mask_kind = draw.one_in(3) ? MaskKind::none : static_cast<MaskKind>(draw.between(0, 3)),
                  .mask_type = draw.one_in(2) ? type : DType::f32,
                  .batch = draw.among({1, 1, 2, 3}),
                  .kv_heads = draw.among({1, 1, 2, 3}),
                  .group = draw.among({1, 1, 2, 5}),
                  .queries = draw.extent(140, 400),
                  .keys = draw.one_in(10) ? draw.extent(600, 9000) : draw.extent(300, 700),
                  .dim = draw.extent(1024, 1024)};
  c.value_dim = draw.one_in(2) ? c.dim : draw.extent(1024, 1024);
  const std::int64_t rows = c.units() * c.group * c.queries;
  const double channels = c.dim + c.value_dim;
  if (!draw.affords(rows * c.keys * (channels + 30), (rows + c.units() * c.keys) * channels) || !wanted(c))
    return std::nullopt;
  return attention_problem(draw, c);
}

Problem attention_problem(Draw& draw, AttentionCall c) {
  const DType type = c.type;
  const std::int64_t heads = c.kv_heads * c.group;
  const std::int64_t rows = c.batch * heads * c.queries;
  const auto input = [&](HeadTensor& to, const Axes& axes, const Fill& fill) {
    auto tensor = draw.tensor(type, axes, fill);
    to = heads_of(tensor->data(), axes);
    return tensor;
  };
  const bool ordinary = draw.theme == Theme::ordinary;
  const auto kv_axes = [&](int width) {
    const Axes axes = draw.layout({c.batch, c.kv_heads, c.keys, width});
    return ordinary ? axes : draw.broadcast(axes);
  };
  const Range range{20, draw.between(-100, 100)};
  Fill q_fill = draw.values(type, c.queries * c.dim, range);
  Fill k_fill = draw.partner(type, c.keys * c.dim, range);
  if (draw.one_in(2)) std::swap(q_fill, k_fill);
  // Whether a value that is not finite spreads from a key of weight 0 differs among PyTorch's own back ends.
  Fill v_fill = draw.partner(type, c.keys * c.value_dim, {80, range.shift});
  if (draw.theme == Theme::not_finite && c.mask_kind == MaskKind::none && draw.one_in(2))
    v_fill = [](auto key, auto channel, Random& random) { return key + channel == 1 ? NAN : normal()(key, 0, random); };
  const auto q = input(c.q, draw.layout({c.batch, heads, c.queries, c.dim}), q_fill);
  const auto k = input(c.k, kv_axes(c.dim), k_fill);
  const auto v = input(c.v, kv_axes(c.value_dim), v_fill);
  const auto out = input(c.out, draw.layout({c.batch, heads, c.queries, c.value_dim}, 1), constant(NAN));
  std::any mask;
  const Values added = draw_mask(draw, c, mask);

  // The usual scale, or one that brings the scores of any values to where many keys count.
  const auto deviation = [](const Tensor& t) {
    return length_of(t.values().data(), static_cast<int>(t.values().size())) / std::sqrt(t.values().size());
  };
  const double fitting = draw.among({1.0, 4.0, -1.0, 30.0}) / (deviation(*q) * deviation(*k));
  c.scale =
      static_cast<float>((ordinary || draw.one_in(3) || !(std::abs(fitting) < 1e30) ? 1 : fitting) / std::sqrt(c.dim));

  const auto reference = std::make_shared<AttentionReference>();
  for (int unit = 0; unit < c.units(); ++unit) {
    const KeysAndValues head(c, k->line(0, unit * c.keys), v->line(0, unit * c.keys));
    for (int row = unit * c.group * c.queries; row < (unit + 1) * c.group * c.queries; ++row)
      reference->add_row(c, q->line(0, row), head, {added.begin() + row * c.keys, added.begin() + (row + 1) * c.keys});
  }
  // The outputs of a row share their weights' errors, so it takes many rows to be typical.
  const bool typical = ordinary && rows >= 64 && rows * c.value_dim >= 1024 && c.value_dim >= 8;
  const auto judge = [=](const Candidate& kernel) {
    const Values got = out->read();
    if (typical) {
      EXPECT_LE(relative_error(got, reference->values, type), bounds_of(kernel, c).typical);
    }
    return expect_within(got, reference->values, reference->allowed[kernel.precision != Precision::exact], type);
  };
  return Problem{"attention", c, [=] { out->reset(); }, judge, std::tuple(q, k, v, mask)};
}

}  // namespace cmpshim::test
