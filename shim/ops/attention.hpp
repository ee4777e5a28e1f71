// Attention, for each batch entry and head:
//
//   OUT = softmax(scale * Q K^T + mask) V
//
// Consecutive heads share a head of K and V. A row whose keys are all masked gives zeros.
#pragma once

#include "shim/hardware/rates.hpp"
#include "shim/ops/signature.hpp"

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

  [[nodiscard]] constexpr std::int64_t offset(int at_batch, int at_head, int at_row) const {
    return at_batch * batch + at_head * head + at_row * row;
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

  [[nodiscard]] constexpr float* log_sum_of(int at_batch, int at_head, int at_row) const {
    return log_sums + (std::int64_t{at_batch} * kv_heads * group + at_head) * queries + at_row;
  }

  /// The heads of K and V, over the batch.
  [[nodiscard]] constexpr std::int64_t units() const { return std::int64_t{batch} * kv_heads; }
};

/// The pairs of a query and a key that are not hidden by causality.
double scores(const AttentionCall& call);

// As for GEMM.
CallInfo info_of(const AttentionCall& call);
Signature signature_of(const AttentionCall& call);
Work vendor_work(const AttentionCall& call, const Rates& rates);
double least_bytes(const AttentionCall& call);

}  // namespace cmpshim
