// A function of each element, as PyTorch defines it.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "shim/call/operation.hpp"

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

  CMPSHIM_PACKED(function, type, rows, length, stride, parameters, x, y)
  static constexpr OpTraits kTraits{.geometry = {"axes"}};

  static PointwiseCall parse(Fields& f, DType type) {
    PointwiseCall c{f.choice("function", Function::silu), type, f.flag("strided") ? 2 : 1};
    c.stride = c.length = std::max<std::int64_t>(f.count("elements") / c.rows, 1);
    c.x = f.address();
    return c;
  }

  [[nodiscard]] CallInfo info() const { return {type, type, {1, rows * length, 1, 1}, stream}; }

  void write_key(KeyWriter& key) const {
    key.choice("function", function);
    key.size("elements", rows * length);
    key.flag("strided", rows > 1);
    key.flag("aligned", has_aligned_rows());
  }

  [[nodiscard]] Work vendor_work(const Rates& /*rates*/) const {
    constexpr std::array<double, kCount<Function>> kFfmaPerElement{10, 7, 7, 7, 5.5, 20, 20, 4, 6, 0};
    return work_on(Family::ffma, kFfmaPerElement[index_of(function)] * rows * length, least_bytes());
  }

  /// One that works in place needs memory for its trials' output, which this keeps small.
  bool halve() { return halve_size(rows) || halve_size(length, kLargestTile); }
  [[nodiscard]] bool is_repeatable() const { return x != y; }

  /// The function itself, in fp64.
  [[nodiscard]] double finish(double v) const {
    const double first = parameters[0];
    const auto softplus = [](double z) { return std::max(z, 0.0) + std::log1p(std::exp(-std::abs(z))); };
    switch (function) {
      case Function::silu:
        return v / (1 + std::exp(-v));
      case Function::gelu:
        return v / 2 * std::erfc(-v / std::numbers::sqrt2);
      case Function::gelu_tanh:
        return activated(Activation::gelu, v);
      case Function::sigmoid:
        return 1 / (1 + std::exp(-v));
      case Function::tanh:
        return std::tanh(v);
      case Function::mish:
        return v * std::tanh(softplus(v));
      case Function::softplus:
        return v * first > parameters[1] ? v : softplus(v * first) / first;
      case Function::elu:
        return parameters[1] * (v > 0 ? v : first * std::expm1(v * parameters[2]));
      case Function::softsign:
        return v / (1 + std::abs(v));
      case Function::softshrink:
        return std::abs(v) <= first ? 0 : v - std::copysign(first, v);
    }
    return NAN;
  }

  [[nodiscard]] constexpr std::int64_t y_stride() const { return y == x ? stride : length; }
  [[nodiscard]] double least_bytes() const { return 2.0 * rows * length * size_of(type); }

  /// Whether every row starts on 16 bytes.
  [[nodiscard]] bool has_aligned_rows() const {
    return all_aligned(x, y, rows == 1 ? 0 : (length | stride) * size_of(type));
  }
};

}  // namespace cmpshim
