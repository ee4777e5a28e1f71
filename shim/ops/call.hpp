// One intercepted call of any operation. A new operation adds an alternative, and its overloads in shim/ops/.
#pragma once

#include <variant>

#include "shim/ops/attention.hpp"
#include "shim/ops/conv.hpp"
#include "shim/ops/eigh.hpp"
#include "shim/ops/gemm.hpp"
#include "shim/ops/norm.hpp"
#include "shim/ops/op_traits.hpp"
#include "shim/ops/pointwise.hpp"
#include "shim/ops/resample.hpp"
#include "shim/ops/softmax.hpp"

namespace cmpshim {

using Call =
    std::variant<GemmCall, ConvCall, AttentionCall, NormCall, SoftmaxCall, PointwiseCall, ResampleCall, EighCall>;

inline CallInfo info_of(const Call& call) {
  return std::visit([](const auto& c) { return info_of(c); }, call);
}

inline ProblemKey key_of(const Call& call) {
  return std::visit([](const auto& c) { return key_of(c); }, call);
}

inline std::string key_text(const Call& call) {
  return std::visit([](const auto& c) { return key_text(c); }, call);
}

inline std::string describe(const Call& call) {
  return std::visit([](const auto& c) { return describe(c); }, call);
}

inline Work vendor_work(const Call& call, const Rates& rates) {
  return std::visit([&](const auto& c) { return vendor_work(c, rates); }, call);
}

// Only GEMM has the vendor's other modes among its candidates.

inline bool allows_vendor_math(const Call& call, VendorMath math) {
  return allows_vendor_math(std::get<GemmCall>(call), math);
}
inline Call with_vendor_math(const Call& call, VendorMath math) {
  return with_vendor_math(std::get<GemmCall>(call), math);
}

}  // namespace cmpshim
