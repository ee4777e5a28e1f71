// Interpolation over the last one, two or three axes, as PyTorch defines it. It counts as a pointwise operation.
#pragma once

#include "shim/hardware/rates.hpp"
#include "shim/ops/conv_call.hpp"
#include "shim/ops/signature.hpp"

namespace cmpshim {

/// `cubic` has two axes.
enum class Filter : std::uint8_t { nearest, nearest_exact, linear, cubic };

template <>
inline constexpr auto kNames<Filter> = names("nearest", "nearest_exact", "linear", "cubic");

struct ResampleAxis {
  int in = 1;
  int out = 1;
  double step = 1;  ///< in the input, from one output to the next
};

/// Y is packed, and does not overlap X. Axes that are not interpolated come first, and have size 1.
struct ResampleCall {
  Filter filter = Filter::nearest;
  DType type = DType::f32;
  bool align_corners = false;
  bool channels_last = false;  ///< of Y
  int axes = 2;
  int batch = 1;
  int channels = 1;
  ResampleAxis axis[kAxes];
  TensorStrides strides;  ///< of X
  const void* x = nullptr;
  void* y = nullptr;
  Stream stream = nullptr;

  [[nodiscard]] constexpr std::int64_t pixels() const { return std::int64_t{axis[0].out} * axis[1].out * axis[2].out; }
  [[nodiscard]] constexpr std::int64_t outputs() const { return pixels() * batch * channels; }

  /// Along one axis.
  [[nodiscard]] constexpr int taps(int along) const {
    return along < kAxes - axes || filter < Filter::linear ? 1 : filter == Filter::linear ? 2 : 4;
  }
  [[nodiscard]] constexpr int taps() const { return taps(0) * taps(1) * taps(2); }
};

// As for GEMM.
CallInfo info_of(const ResampleCall& call);
Signature signature_of(const ResampleCall& call);
Work vendor_work(const ResampleCall& call, const Rates& rates);
double least_bytes(const ResampleCall& call);

}  // namespace cmpshim
