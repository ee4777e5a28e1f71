// Interpolation. A thread finds one pixel's stencil, and applies it to several channels.
#include "kernels/core/divisor.cuh"
#include "kernels/core/streaming.cuh"
#include "kernels/pointwise/taps.cuh"

namespace cmpshim {

inline constexpr int kResampleThreads = 128;
inline constexpr int kChannelsPerThread = 8;

struct ResampleParams {
  ResampleCall call;
  AxisMap maps[kAxes];
  Divisor sizes[kAxes];
  Divisor shares;  ///< the threads of one pixel; each takes every so-manyth channel
  int threads;
  bool copies;  ///< as PyTorch does where all sizes agree. Only then does an Inf or NaN not spread by a weight of 0
};

template <class T, class Stencil>
CMPSHIM_KERNEL(kResampleThreads, 1)
void resample_kernel(const ResampleParams params) {
  const ResampleCall& call = params.call;
  int rest = static_cast<int>(block_index()) * kResampleThreads + thread_index();
  if (rest >= params.threads) return;
  int share = call.channels_last ? params.shares.take(rest) : 0;
  int at[kAxes];
#pragma unroll
  for (int a = kAxes - 1; a >= 0; --a) at[a] = params.sizes[a].take(rest);
  if (!call.channels_last) share = params.shares.take(rest);

  const std::int64_t pixel = (std::int64_t{at[0]} * call.axis[1].out + at[1]) * call.axis[2].out + at[2];
  const auto* x = static_cast<const typename T::Bits*>(call.x) + rest * call.strides.n;
  auto* y = static_cast<typename T::Bits*>(call.y) + rest * call.pixels() * call.channels +
            (call.channels_last ? pixel * call.channels : pixel);
  const std::int64_t y_stride = call.channels_last ? 1 : call.pixels();
  const Stencil stencil(params.maps, call.filter, at);
  constexpr int kAtOnce = ceil_div(kChannelsPerThread, Stencil::kTaps);
#pragma unroll 1
  for (int first = share; first < call.channels; first += kAtOnce * params.shares.value) {
    float sums[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const auto* plane = x + smaller(first + i * params.shares.value, call.channels - 1) * call.strides.c;
      sums[i] = -0.0F;
      stencil.for_each(call.strides, [&](std::int64_t offset, float weight) {
        const float term = mul(weight, to_float<T>(load_readonly(plane + offset)));
        sums[i] = weight == 0 && params.copies ? sums[i] : add(sums[i], term);
      });
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int channel = first + i * params.shares.value;
      if (channel < call.channels) y[channel * y_stride] = from_float<T>(sums[i]);
    }
  }
}

namespace {

struct ResampleKernel {
  using OpCall = ResampleCall;

  static std::int64_t shares(const ResampleCall& c) { return ceil_div(c.channels, kChannelsPerThread); }
  static std::int64_t threads(const ResampleCall& c) { return c.pixels() * c.batch * shares(c); }

  static bool supports(const ResampleCall& c) {
    const auto fits = [](const ResampleAxis& a) {
      return a.step * a.out < kLongestResampleAxis && a.out < kLongestResampleAxis;
    };
    return std::ranges::all_of(c.axis, fits) && threads(c) <= kLargestExtent;
  }

  static Work work(const ResampleCall& c, Sms /*sms*/) {
    return streaming_work(c.least_bytes(), 2.0 * c.taps() * static_cast<double>(c.outputs()));
  }

  static int queue(const ResampleCall& c, Scratch /*scratch*/) {
    const ResampleParams params{
        c,
        {{c, 0}, {c, 1}, {c, 2}},
        {Divisor(c.axis[0].out), Divisor(c.axis[1].out), Divisor(c.axis[2].out)},
        Divisor(shares(c)),
        static_cast<int>(threads(c)),
        std::all_of(c.axis, c.axis + kAxes, [](const ResampleAxis& a) { return a.in == a.out; })};
    return for_type(c.type, [&]<class T>(T) {
      return with_stencil_type(c, [&]<class Stencil>(std::type_identity<Stencil>) {
        return launch(resample_kernel<T, Stencil>, ceil_div(params.threads, kResampleThreads), kResampleThreads,
                      c.stream, params);
      });
    });
  }
};

}  // namespace

std::vector<Candidate> resample_candidates() {
  std::vector<Candidate> list;
  add_for_each_type<ResampleKernel>(list, Op::pointwise, "resample");
  return list;
}

}  // namespace cmpshim
