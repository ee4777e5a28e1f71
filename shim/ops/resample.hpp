// Interpolation over the last one, two or three axes, as PyTorch defines it. It counts as a pointwise operation.
#pragma once

#include <algorithm>

#include "shim/ops/conv.hpp"

namespace cmpshim {

/// `cubic` has two axes.
enum class Filter : std::uint8_t { nearest, nearest_exact, linear, cubic };

template <>
inline constexpr auto kNames<Filter> = names("nearest", "nearest_exact", "linear", "cubic");

struct ResampleAxis {
  int in = 1;
  int out = 1;
  double step = 1;  ///< in the input, from one output to the next
  CMPSHIM_PACKED(in, out, step)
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

  CMPSHIM_PACKED(filter, type, align_corners, channels_last, axes, batch, channels, axis, strides, x, y)

  [[nodiscard]] bool fits() const { return 1.0 * axis[0].out * axis[1].out * axis[2].out <= 0x1p30; }
  static bool claims(const Fields& f) { return f.has("axes"); }

  /// The key holds only the numbers of pixels, so one axis has them all.
  static ResampleCall parse(Fields& f, DType type) {
    ResampleCall c{f.choice("function", Filter::nearest), type, false, f.flag("channels_last")};
    c.axes = std::min(f.size("axes"), kAxes);
    c.batch = f.size("batch", 1);
    c.channels = f.size("channels");
    c.axis[2] = {f.number("in"), f.size("out")};
    return c;
  }

  [[nodiscard]] CallInfo info() const { return {type, type, {1, outputs(), 1, 1}, stream}; }

  void write_key(KeyWriter& key) const {
    key.choice("function", filter);
    key.size("axes", axes);
    key.size("batch", batch);
    key.size("channels", channels);
    key.size("in", input_pixels());
    key.size("out", pixels());
    key.flag("channels_last", channels_last);
  }

  [[nodiscard]] Work vendor_work(const Rates& /*rates*/) const {
    return work_on(Family::ffma, (taps() - 1.0) * outputs(), least_bytes());
  }

  [[nodiscard]] double least_bytes() const {
    return 1.0 * (pixels() + input_pixels()) * batch * channels * size_of(type);
  }
  [[nodiscard]] std::int64_t input_pixels() const { return std::int64_t{axis[0].in} * axis[1].in * axis[2].in; }
  [[nodiscard]] constexpr std::int64_t pixels() const { return std::int64_t{axis[0].out} * axis[1].out * axis[2].out; }
  [[nodiscard]] constexpr std::int64_t outputs() const { return pixels() * batch * channels; }

  /// Along one axis.
  [[nodiscard]] constexpr int taps(int along) const {
    return along < kAxes - axes || filter < Filter::linear ? 1 : filter == Filter::linear ? 2 : 4;
  }
  [[nodiscard]] constexpr int taps() const { return taps(0) * taps(1) * taps(2); }
};

}  // namespace cmpshim
