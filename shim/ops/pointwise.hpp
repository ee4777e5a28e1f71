// A function of each element, as PyTorch defines it.
#pragma once

#include "shim/hardware/rates.hpp"
#include "shim/ops/signature.hpp"

namespace cmpshim {

enum class Function : std::uint8_t { silu, gelu, gelu_tanh, sigmoid, tanh, mish, softplus, elu, softsign, softshrink };

template <>
inline constexpr auto kNames<Function> =
    names("silu", "gelu", "gelu_tanh", "sigmoid", "tanh", "mish", "softplus", "elu", "softsign", "softshrink");

/// X is rows of contiguous elements, `stride` apart. Y is X itself, or else packed and apart from it.
struct PointwiseCall {
  Function function = Function::silu;
  DType type = DType::f32;
  std::int64_t rows = 1;
  std::int64_t length = 1;
  std::int64_t stride = 0;
  /// softplus: beta and threshold. elu: alpha, scale and input scale. softshrink: lambda.
  float parameters[3] = {};
  const void* x = nullptr;
  void* y = nullptr;
  Stream stream = nullptr;

  [[nodiscard]] constexpr std::int64_t y_stride() const { return y == x ? stride : length; }
};

/// In fp64.
double evaluate(const PointwiseCall& call, double x);

/// Whether every row starts on 16 bytes.
bool has_aligned_rows(const PointwiseCall& call);

// As for GEMM.
CallInfo info_of(const PointwiseCall& call);
Signature signature_of(const PointwiseCall& call);
Work vendor_work(const PointwiseCall& call, const Rates& rates);
double least_bytes(const PointwiseCall& call);

}  // namespace cmpshim
