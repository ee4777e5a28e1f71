#include "shim/ops/slice.hpp"

#include <algorithm>

namespace cmpshim {
namespace {

/// Halves a size of at least two granules, up to a whole granule.
template <class Int>
bool halve(Int& size, int granule = 1) {
  if (size < 2 * granule) return false;
  size = ceil_div<Int>(size, 2 * granule) * granule;
  return true;
}

constexpr int kLargestTile = 256;

bool cut(GemmCall& call) {
  GemmProblem& p = call.problem;
  return halve(p.batch) || halve(p.m >= p.n ? p.m : p.n, kLargestTile);
}

/// The last axis is mostly the contiguous one, so it stays whole if there is another.
bool cut(ConvCall& call) {
  constexpr int kLargestTransformTile = 4;
  ConvProblem& p = call.problem;
  if (halve(p.batch)) return true;
  ConvAxis& deep_or_high = p.axis[0].out > p.axis[1].out ? p.axis[0] : p.axis[1];
  const bool is_line = deep_or_high.out == 1;
  ConvAxis& axis = is_line ? p.axis[2] : deep_or_high;
  if (!halve(axis.out, is_line ? kLargestTile : kLargestTransformTile)) return false;
  const std::int64_t reached = p.transposed ? (std::int64_t{axis.out} - 1 + axis.pad) / axis.stride
                                            : (axis.out - std::int64_t{1}) * axis.stride +
                                                  (axis.filter - std::int64_t{1}) * axis.dilation - axis.pad;
  axis.in = static_cast<int>(std::clamp<std::int64_t>(reached + 1, 1, axis.in));
  return true;
}

bool cut(AttentionCall& call) {
  call.log_sums = nullptr;  // their layout follows from the sizes
  if (halve(call.batch) || halve(call.kv_heads)) return true;
  return halve(call.keys >= call.queries ? call.keys : call.queries, kLargestTile);
}

/// One that works in place needs memory for its trials' output, which this keeps small.
bool cut(PointwiseCall& call) { return halve(call.rows) || halve(call.length, kLargestTile); }

/// The rest are bound by memory, and so are short.
template <class OpCall>
bool cut(OpCall& /*call*/) {
  return false;
}

}  // namespace

std::optional<Call> half_of(const Call& call) {
  Call half = call;
  return std::visit([](auto& typed) { return cut(typed); }, half) ? std::optional(half) : std::nullopt;
}

}  // namespace cmpshim
