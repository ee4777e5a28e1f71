// The gradients of attention. With the weights P = exp(scale * Q K^T + mask - log_sums):
//
//   dV = P^T dOUT      dS = P * (dOUT V^T - rowsum(dOUT * OUT))      dQ = scale * dS K      dK = scale * dS^T Q
//
// dK and dV sum over the heads that share them. A row whose keys are all masked adds nothing.
#pragma once

#include "shim/ops/attention.hpp"

namespace cmpshim {

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): a Call is visited as its own type

/// `out` and `log_sums` are the forward pass's, and are only read. The three gradients overlap nothing, and their rows
/// are contiguous.
struct AttentionBackwardCall : AttentionCall {
  std::int64_t log_sum_steps[3] = {};  ///< along the batch, the heads and the queries
  HeadTensor d_out{}, d_q{}, d_k{}, d_v{};

  AttentionCall& forward() { return *this; }
  CMPSHIM_PACKED(forward(), log_sum_steps, d_out, d_q, d_k, d_v)

  static bool claims(Fields f) { return f.flag("backward"); }

  static AttentionBackwardCall parse(Fields& f, DType type) {
    f.flag("backward");
    return {AttentionCall::parse(f, type)};
  }

  /// Its scratch holds the weights of two heads of 4,096 by 4,096. Longer ones also need the sums of a head's dK and
  /// dV.
  [[nodiscard]] CallInfo info() const {
    constexpr std::int64_t kPadding = 64;
    const std::int64_t floats = (keys + kPadding) * (dim + value_dim + 2 * kPadding) + units();
    CallInfo info = AttentionCall::info();
    info.scratch = std::max<std::size_t>(144 << 20, (64 << 20) + 4 * floats);
    return info;
  }

  void write_key(KeyWriter& key) const {
    key.flag("backward", true);
    AttentionCall::write_key(key);
  }

  /// Five products, where the forward pass has two.
  [[nodiscard]] Work vendor_work(const Rates& rates) const {
    Work work = AttentionCall::vendor_work(rates);
    for (double& count : work.operations.values) count *= 2.5;
    work.bytes *= 2;
    return work;
  }

  /// The keys stay whole, since `out` and `log_sums` depend on all of them.
  bool halve() { return halve_size(batch) || halve_size(kv_heads) || halve_size(queries, kLargestTile); }

  /// Ring attention passes a part of the keys, with the `out` and `log_sums` of them all. A kernel may take the call's
  /// keys for all, where no row of a group misses more than this share of its weight. Rounding alone stays below it.
  [[nodiscard]] constexpr float most_missing(bool in_half2) const {
    return type == DType::f16 ? 0x1p-6F : type == DType::bf16 || in_half2 ? 0x1p-5F : 0x1p-12F;
  }

  [[nodiscard]] constexpr float log_sum_at(int at_batch, int at_head, int at_row) const {
    return log_sums[at_batch * log_sum_steps[0] + at_head * log_sum_steps[1] + at_row * log_sum_steps[2]];
  }
};

// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace cmpshim
