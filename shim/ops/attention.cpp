#include "shim/ops/attention.hpp"

#include <algorithm>

namespace cmpshim {
namespace {

/// Room to pack one head of K and V and its queries as floats, however they are padded; and for many if they are small.
std::size_t scratch_allowance(const AttentionCall& c) {
  constexpr std::int64_t kPadding = 128;
  const std::int64_t floats = c.group * (c.queries + kPadding) * (c.dim + kPadding) +
                              (c.keys + kPadding) * (c.dim + c.value_dim + 2 * kPadding);
  const std::int64_t flags = c.units() * c.group * (c.queries / 32 + 2);
  return std::max(std::size_t{128} << 20, static_cast<std::size_t>(4 * (floats + flags)));
}

}  // namespace

double scores(const AttentionCall& c) {
  const double hidden_side = c.mask_kind == MaskKind::causal ? std::min(c.queries, c.keys) : 0;
  const double width = c.mask_kind == MaskKind::causal ? hidden_side : c.keys;
  return static_cast<double>(c.units()) * c.group * (c.queries * width - hidden_side * (hidden_side - 1) / 2);
}

double least_bytes(const AttentionCall& c) {
  return static_cast<double>(c.units()) * (1.0 * c.group * c.queries + c.keys) * (c.dim + c.value_dim) *
         size_of(c.type);
}

CallInfo info_of(const AttentionCall& c) {
  return {Op::attention,
          c.type,
          c.type,
          VendorMath::f32,
          {c.queries, c.keys, c.dim, c.units() * c.group},
          c.stream,
          c.plan,
          scratch_allowance(c)};
}

Signature signature_of(const AttentionCall& c) {
  const auto aligned = [&](const HeadTensor& t) {
    return t.col == 1 && all_aligned(t.data, (t.batch | t.head | t.row) * size_of(c.type));
  };
  return {Op::attention,
          c.type,
          {Trait::size("batch", c.batch), Trait::size("heads", std::int64_t{c.kv_heads} * c.group),
           Trait::size("kv_heads", c.kv_heads), Trait::size("q", c.queries), Trait::size("kv", c.keys),
           Trait::size("dim", c.dim), Trait::size("value_dim", c.value_dim), Trait::choice("mask", c.mask_kind),
           Trait::flag("aligned", aligned(c.q) && aligned(c.k) && aligned(c.v))}};
}

Work vendor_work(const AttentionCall& c, const Rates& rates) {
  const bool tensor = c.type == DType::f16 || (rates.compute_capability >= 80);
  // Its tiles are 32 queries high, however few there are. fp32 on tensor cores takes three products of half the speed.
  const double products = scores(c) * std::max(1.0, 32.0 / c.queries) * (c.dim + c.value_dim);
  Work work{{}, least_bytes(c), 0.8};
  work.operations[tensor ? Family::tensor : Family::ffma] = tensor && c.type == DType::f32 ? 6 * products : products;
  work.operations[Family::ffma] += scores(c);
  return work;
}

}  // namespace cmpshim
