// The gradient of a convolution's filter. In each group:
//
//   W[o,c,t] = alpha * sum_{n,p} X[n,c,p * stride + t * dilation - pad] * Y[n,o,p] + beta * W[o,c,t]
#pragma once

#include "shim/ops/conv.hpp"

namespace cmpshim {

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): a Call is visited as its own type

/// Its tensors have their names from the forward pass, which is a plain one with no bias or activation. Y holds the
/// output's gradient and is only read, and W gets the result. W is not read when beta is 0, nor X and Y when alpha is
/// 0.
struct WgradCall : ConvCall {
  static bool claims(Fields f) { return f.flag("wgrad"); }

  static WgradCall parse(Fields& f, DType type) {
    f.flag("wgrad");
    const WgradCall call{ConvCall::parse(f, type)};
    Fields::require(!call.problem.transposed && call.bias == nullptr && call.problem.activation == Activation::none,
                    "wgrad takes no transposed, bias or activation");
    return call;
  }

  void write_key(KeyWriter& key) const {
    key.flag("wgrad", true);
    ConvCall::write_key(key);
  }

  void write_problem(KeyWriter& key) const {
    key.flag("wgrad", true);
    ConvCall::write_problem(key);
  }

  [[nodiscard]] bool is_repeatable() const {
    const Span out = filter_span(*this);
    return beta == 0 && !out.overlaps(input_span(*this)) && !out.overlaps(output_span(*this));
  }

  [[nodiscard]] constexpr void* result() const { return const_cast<void*>(w); }
};

// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace cmpshim
