// Which inputs an interpolated output is made of, along one axis.
#pragma once

#include "kernels/core/activations.cuh"
#include "shim/ops/resample.hpp"

namespace cmpshim {

/// Positions have this many bits of fraction, which is more than a float has far from the origin.
inline constexpr int kFractionBits = 40;
inline constexpr int kLongestResampleAxis = 1 << 22;

struct AxisMap {
  int last = 0;
  float nearest_step = 1;  ///< PyTorch's own float product decides which input is the nearest
  std::int64_t start = 0;
  std::int64_t step = 0;

  AxisMap() = default;
  AxisMap(const ResampleCall& call, int along)
      : last(call.axis[along].in - 1),
        nearest_step(static_cast<float>(call.axis[along].step)),
        start(call.align_corners ? 0 : std::llround(std::ldexp(call.axis[along].step - 1, kFractionBits - 1))),
        step(std::llround(std::ldexp(call.axis[along].step, kFractionBits))) {}
};

template <int Count>
struct Taps {
  int index[Count];
  float weight[Count];

  CMPSHIM_DEVICE Taps(const AxisMap& map, Filter filter, int output) {
    if constexpr (Count == 1) {
      const float centre = add(static_cast<float>(output), filter == Filter::nearest_exact ? 0.5F : 0.0F);
      index[0] = smaller(static_cast<int>(mul(centre, map.nearest_step)), map.last);
      weight[0] = 1;
    } else {
      std::int64_t position = map.start + output * map.step;
      if (Count == 2 && position < 0) position = 0;
      const float t = mul(static_cast<float>(static_cast<Word>(position >> (kFractionBits - 32))), 0x1p-32F);
      const float u = add(1.0F, -t);
#pragma unroll
      for (int i = 0; i < Count; ++i)
        index[i] = clamped(static_cast<int>(position >> kFractionBits) + i + 1 - Count / 2, 0, map.last);
      if constexpr (Count == 2) {
        weight[0] = u;
        weight[1] = t;
      } else {
        // Cubic convolution with a = -0.75
        weight[0] = mul(-0.75F, mul(t, mul(u, u)));
        weight[1] = polynomial(t, 1.0F, 0.0F, -2.25F, 1.25F);
        weight[2] = polynomial(u, 1.0F, 0.0F, -2.25F, 1.25F);
        weight[3] = mul(-0.75F, mul(u, mul(t, t)));
      }
    }
  }
};

/// The inputs of one output pixel, for any channel.
template <int Deep, int High, int Wide>
struct Stencil {
  static constexpr int kTaps = Deep * High * Wide;
  Taps<Deep> deep;
  Taps<High> high;
  Taps<Wide> wide;

  CMPSHIM_DEVICE Stencil(const AxisMap (&maps)[kAxes], Filter filter, const int (&at)[kAxes])
      : deep(maps[0], filter, at[0]), high(maps[1], filter, at[1]), wide(maps[2], filter, at[2]) {}

  /// visit(offset, weight)
  template <class Visit>
  CMPSHIM_DEVICE void for_each(const TensorStrides& s, Visit visit) const {
#pragma unroll
    for (int i = 0; i < kTaps; ++i) {
      const int d = i / (High * Wide);
      const int h = i / Wide % High;
      const int w = i % Wide;
      visit(deep.index[d] * s.space[0] + high.index[h] * s.space[1] + wide.index[w] * s.space[2],
            mul(mul(deep.weight[d], high.weight[h]), wide.weight[w]));
    }
  }
};

/// Returns what `f` gives for the type of the call's stencil.
template <class F>
constexpr auto with_stencil_type(const ResampleCall& call, F f) {
  if (call.filter < Filter::linear) return f(std::type_identity<Stencil<1, 1, 1>>());
  if (call.filter == Filter::cubic) return f(std::type_identity<Stencil<1, 4, 4>>());
  if (call.axes == 1) return f(std::type_identity<Stencil<1, 1, 2>>());
  if (call.axes == 2) return f(std::type_identity<Stencil<1, 2, 2>>());
  return f(std::type_identity<Stencil<2, 2, 2>>());
}

}  // namespace cmpshim
