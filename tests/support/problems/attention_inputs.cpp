#include "tests/support/problems/attention_inputs.hpp"

#include <algorithm>
#include <cmath>

#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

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

double finite_part(double x) { return std::isfinite(x) ? x : 0; }

double length_of(const double* values, int count, const double* centre) {
  double squares = 0;
  for (int i = 0; i < count; ++i) squares += std::pow(finite_part(values[i]) - (centre == nullptr ? 0 : centre[i]), 2);
  return std::sqrt(squares);
}

Rows::Rows(const double* first, int count, int length) : data(first) {
  Values mean(length);
  for (int i = 0; i < count * length; ++i) {
    mean[i % length] += finite_part(data[i]) / count;
    largest = std::max(largest, std::abs(finite_part(data[i])));
  }
  for (int j = 0; j < count; ++j) {
    lengths.push_back(length_of(data + j * length, length));
    width = std::max(width, 2 * length_of(data + j * length, length, mean.data()) + 0x1p-20 * lengths.back());
  }
}

double score_error(const AttentionCall& c, double reach, const Rows& keys, int key, double added, double below_top,
                   bool half2) {
  return finite_part((c.dim + 8) * kUnit * (reach * keys.lengths[key] + std::abs(added)) + 4 * kUnit * below_top +
                     2 * (c.keys + 16) * kUnit + (half2 ? 0x1p-6 * reach * keys.width + 0x1p-11 : 0));
}

HeadTensor heads_of(void* data, const Axes& axes) {
  return {data, axes[0].stride, axes[1].stride, axes[2].stride, axes[3].stride};
}

AttentionCall draw_attention_sizes(Draw& draw, DType type) {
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
  return c;
}

bool affords(const Draw& draw, const AttentionCall& c, double passes) {
  const std::int64_t rows = c.units() * c.group * c.queries;
  const double channels = c.dim + c.value_dim;
  return draw.affords(passes * rows * c.keys * (channels + 30), (rows + c.units() * c.keys) * channels);
}

AttentionInputs draw_attention_inputs(Draw& draw, AttentionCall& c, int shift, int value_reach) {
  const DType type = c.type;
  const std::int64_t heads = c.heads();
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
  const Range range{20, draw.between(-shift, shift)};
  Fill q_fill = draw.values(type, c.queries * c.dim, range);
  Fill k_fill = draw.partner(type, c.keys * c.dim, range);
  if (draw.one_in(2)) std::swap(q_fill, k_fill);
  // Whether a value that is not finite spreads from a key of weight 0 differs among PyTorch's own back ends.
  Fill v_fill = draw.partner(type, c.keys * c.value_dim, {value_reach, range.shift});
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
  return {q, k, v, out, mask, added};
}

}  // namespace cmpshim::test
