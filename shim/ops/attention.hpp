// Attention, for each batch entry and head:
//
//   OUT = softmax(scale * Q K^T + mask) V
//
// Consecutive heads share a head of K and V. A row whose keys are all masked gives zeros.
#pragma once

#include <algorithm>

#include "shim/call/operation.hpp"

namespace cmpshim {

/// Under `causal`, query i sees keys 0 to i. A `boolean` mask holds bytes, and 0 hides a key.
enum class MaskKind : std::uint8_t { none, causal, boolean, additive };

template <>
inline constexpr auto kNames<MaskKind> = names("none", "causal", "boolean", "additive");

/// Steps in elements. They are 0 along an axis that is broadcast.
struct HeadTensor {
  void* data = nullptr;
  std::int64_t batch = 0;
  std::int64_t head = 0;
  std::int64_t row = 0;
  std::int64_t col = 0;
  CMPSHIM_PACKED(data, batch, head, row, col)

  [[nodiscard]] constexpr std::int64_t offset(int at_batch, int at_head, int at_row) const {
    return at_batch * batch + at_head * head + at_row * row;
  }

  /// Whether each row is whole aligned groups of eight channels, and the step between rows fits 32 bits in bytes.
  [[nodiscard]] bool has_whole_octets(int channels) const {
    return col == 1 && reinterpret_cast<std::uintptr_t>(data) % 16 == 0 && (batch | head | row | channels) % 8 == 0 &&
           std::abs(row) < 1 << 29;
  }
};

/// `out` overlaps no input, and its rows are contiguous.
struct AttentionCall {
  DType type = DType::f32;
  MaskKind mask_kind = MaskKind::none;
  DType mask_type = DType::f32;  ///< of an additive mask
  int batch = 1;
  int kv_heads = 1;
  int group = 1;  ///< heads for each of those
  int queries = 1;
  int keys = 1;
  int dim = 1;
  int value_dim = 1;
  float scale = 1;
  HeadTensor q, k, v, mask, out;
  std::uint32_t plan = 0;  ///< the vendor's back end
  Stream stream = nullptr;
  float* log_sums = nullptr;  ///< optional: log(sum(exp(scores))) of each row, packed as [batch][head][query]

  CMPSHIM_PACKED(type, mask_kind, mask_type, batch, kv_heads, group, queries, keys, dim, value_dim, plan, scale, q, k,
                 v, mask, out, log_sums)
  static constexpr OpTraits kTraits{.vendor_relies_on = families({Family::ffma, Family::tensor})};

  [[nodiscard]] bool fits() const { return 1.0 * units() * group <= 0x1p30 && 1.0 * heads() * queries <= 0x1p40; }

  [[nodiscard]] bool has_whole_octets() const {
    return q.has_whole_octets(dim) && k.has_whole_octets(dim) && v.has_whole_octets(value_dim) &&
           out.has_whole_octets(value_dim);
  }

  static AttentionCall parse(Fields& f, DType type) {
    AttentionCall c{type, f.choice("mask", f.flag("causal") ? MaskKind::causal : MaskKind::none), type};
    const int heads = f.size("heads", 1);
    c.kv_heads = f.number("kv_heads", heads);
    Fields::require(heads % c.kv_heads == 0, "heads is not a multiple of kv_heads");
    c.group = heads / c.kv_heads;
    c.batch = f.size("batch", 1);
    c.queries = f.size("q");
    c.keys = f.size("kv");
    c.dim = f.size("dim");
    c.value_dim = f.number("value_dim", c.dim);
    c.q = c.k = c.v = {f.address(), 0, 0, c.dim, 1};
    return c;
  }

  static constexpr int kNoteWords = 192;  ///< the most that half2 keeps for a query, beside its copy and its outputs

  /// Its scratch can pack one head of K and V and its queries as floats, however they are padded, or many small ones.
  [[nodiscard]] CallInfo info() const {
    constexpr std::int64_t kPadding = 128;
    const std::int64_t floats = group * (queries + kPadding) * (dim + value_dim + 2 * kPadding + kNoteWords) +
                                (keys + kPadding) * (dim + value_dim + 2 * kPadding);
    const std::int64_t flags = units() * group * (queries / 32 + 2);
    const std::size_t scratch = std::max<std::size_t>(128 << 20, 4 * (floats + flags));
    return {type, type, {queries, keys, dim, units() * group}, stream, scratch, plan};
  }

  void write_key(KeyWriter& key) const {
    const auto aligned = [&](const HeadTensor& t) {
      return t.col == 1 && all_aligned(t.data, (t.batch | t.head | t.row) * size_of(type));
    };
    key.size("batch", batch);
    key.size("heads", heads());
    key.size("kv_heads", kv_heads);
    key.size("q", queries);
    key.size("kv", keys);
    key.size("dim", dim);
    key.size("value_dim", value_dim);
    key.choice("mask", mask_kind);
    key.flag("aligned", aligned(q) && aligned(k) && aligned(v));
  }

  /// Its tiles are 32 queries high, however few there are. fp32 on tensor cores takes three products of half the speed.
  [[nodiscard]] Work vendor_work(const Rates& rates) const {
    const bool tensor = type == DType::f16 || rates.compute_capability >= 80;
    const double products = scores() * std::max(1.0, 32.0 / queries) * (dim + value_dim);
    Work work = work_on(Family::ffma, scores(), least_bytes(), 0.8);
    work.operations[tensor ? Family::tensor : Family::ffma] += tensor && type == DType::f32 ? 6 * products : products;
    return work;
  }

  bool halve() {
    log_sums = nullptr;  // their layout follows from the sizes
    return halve_size(batch) || halve_size(kv_heads) || halve_size(keys >= queries ? keys : queries, kLargestTile);
  }

  /// The pairs of a query and a key that are not hidden by causality.
  [[nodiscard]] double scores() const {
    const double hidden_side = mask_kind == MaskKind::causal ? std::min(queries, keys) : 0;
    const double width = mask_kind == MaskKind::causal ? hidden_side : keys;
    return 1.0 * units() * group * (queries * width - hidden_side * (hidden_side - 1) / 2);
  }

  [[nodiscard]] double least_bytes() const {
    return units() * (1.0 * group * queries + keys) * (dim + value_dim) * size_of(type);
  }

  [[nodiscard]] constexpr std::int64_t heads() const { return std::int64_t{kv_heads} * group; }

  [[nodiscard]] constexpr float* log_sum_of(int at_batch, int at_head, int at_row) const {
    return log_sums + (std::int64_t{at_batch} * kv_heads * group + at_head) * queries + at_row;
  }

  /// The heads of K and V, over the batch.
  [[nodiscard]] constexpr std::int64_t units() const { return std::int64_t{batch} * kv_heads; }
};

}  // namespace cmpshim
