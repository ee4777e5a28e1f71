// Depthwise convolution. It computes in fp32, or for some square filters in half2.
//
// For filters that depthwise_window.cuh does not take, a thread has a strip of outputs along the middle axis, and uses
// each input for several taps.
#include "kernels/conv/candidates.hpp"
#include "kernels/conv/depthwise_window.cuh"
#include "kernels/conv/limits.hpp"
#include "kernels/core/streaming.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

inline constexpr int kStrip = 8;

/// An Epilogue's layout, with a row for each output of a strip.
struct StripLayout {
  static constexpr bool kBiasByRow = false;
  static constexpr bool kStrided = false;

  const ConvProblem& p;
  std::int64_t in_y, in_z, in_bias;

  CMPSHIM_DEVICE std::int64_t d(int row, int /*col*/) const { return in_y + row * p.y.space[1]; }
  CMPSHIM_DEVICE std::int64_t c(int row, int /*col*/) const { return in_z + row * p.z.space[1]; }
  CMPSHIM_DEVICE std::int64_t bias(int /*row*/, int /*col*/) const { return in_bias; }
};

/// Adds the taps along the middle axis, four at a time. `x` is at `first` on that axis, which may lie in the padding.
template <class T, int Stride>
CMPSHIM_DEVICE void add_column(const ConvProblem& p, const typename T::Bits* x, int first, bool inside,
                               const typename T::Bits* w, float (&sums)[kStrip]) {
  constexpr int kTaps = 4;
  constexpr int kSpan = (kStrip - 1) * Stride + 1;
  const ConvAxis& axis = p.axis[1];
  const auto rows = static_cast<unsigned>(inside ? axis.in : 0);
  const auto step = static_cast<int>(p.x.space[1]);
#pragma unroll 1
  for (int left = axis.filter; left > 0; left -= kTaps, first += kTaps, x += kTaps * step, w += kTaps * p.w.space[1]) {
    typename T::Bits inputs[kSpan + kTaps - 1];
    typename T::Bits weights[kTaps];
#pragma unroll
    for (int i = 0; i < kSpan + kTaps - 1; ++i)
      inputs[i] = static_cast<unsigned>(first + i) < rows && i - kSpan < left - 1 ? load_readonly(x + i * step) : 0;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) weights[tap] = tap < left ? load_readonly(w + tap * p.w.space[1]) : 0;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      if (tap >= left) break;
#pragma unroll
      for (int i = 0; i < kStrip; ++i)
        sums[i] = SplitPolicy::mul_add(to_float<T>(inputs[i * Stride + tap]), to_float<T>(weights[tap]), sums[i]);
    }
  }
}

template <class T, int Stride>
CMPSHIM_KERNEL(DepthwiseParams::kThreads, 8)
void conv_depthwise(const DepthwiseParams params) {
  using Bits = typename T::Bits;
  const ConvCall& call = params.call;
  const ConvProblem& p = call.problem;
  const int index = static_cast<int>(block_index()) * DepthwiseParams::kThreads + thread_index();
  if (index >= params.threads) return;
  const auto [channel, output, in, x, w] = DepthwisePlace<T>(params, index, 1);
  float sums[kStrip] = {};
#pragma unroll 1
  for (int deep = 0; deep < p.axis[0].filter; ++deep) {
#pragma unroll 1
    for (int wide = 0; wide < p.axis[2].filter; ++wide) {
      const Pixel tap{0, {deep, 0, wide}};
      const Pixel reach{0, {deep * p.axis[0].dilation, 0, wide * p.axis[2].dilation}};
      const bool inside = is_inside(p, {0, {in.at[0], 0, in.at[2]}}, reach, &ConvAxis::in);
      add_column<T, Stride>(p, x + reach.offset(p.x), in.at[1], inside, w + tap.offset(p.w), sums);
    }
  }

  const StripLayout layout{p, output.offset(p.y) + channel * p.y.c, output.offset(p.z) + channel * p.z.c,
                           channel * p.bias_stride};
  const int rows = p.axis[1].out - output.at[1];
  const Epilogue<StripLayout> epilogue{call.y,     call.z,    call.bias, layout,      rows,        1,
                                       call.alpha, call.beta, T::kType,  p.bias_type, p.activation};
  const bool is_plain = call.beta == 0 && p.activation == Activation::none;
  const float bias = epilogue.bias_at(0, 0);
#pragma unroll
  for (int i = 0; i < kStrip; ++i) {
    if (i < rows && is_plain)
      static_cast<Bits*>(call.y)[layout.d(i, 0)] = from_float<T>(add(mul(call.alpha, sums[i]), bias));
  }
  if (is_plain) return;
#pragma unroll
  for (int i = 0; i < kStrip; ++i) {
    if (i < rows) epilogue.store(i, 0, sums[i]);
  }
}

namespace {

struct Depthwise {
  using OpCall = ConvCall;

  /// The strips of a signal, or of a very low image, run along its last axis.
  static ConvProblem with_long_strips(ConvProblem p) {
    if (p.axis[1].out >= std::min(p.axis[2].out, kStrip / 2)) return p;
    std::swap(p.axis[1], p.axis[2]);
    for (TensorStrides* s : {&p.x, &p.w, &p.y, &p.z}) std::swap(s->space[1], s->space[2]);
    return p;
  }

  static int strips(const ConvProblem& p) { return ceil_div(p.axis[1].out, kStrip); }
  static std::int64_t threads(const ConvProblem& p) {
    return p.pixels() / p.axis[1].out * strips(p) * p.groups * p.out_channels;
  }

  static bool supports(const ConvCall& call) {
    if (call.problem.in_channels != 1 || call.problem.transposed || call.alpha == 0 || !is_within_limits(call.problem))
      return false;
    const ConvProblem p = with_long_strips(call.problem);
    return p.axis[1].stride <= 2 && p.axis[1].dilation == 1 && std::abs(p.x.space[1]) <= kLargestExtent / 32 &&
           p.taps() <= kLongestPlainSum && threads(p) <= kLargestExtent / 2;
  }

  static Work work(const ConvCall& call, Sms sms) {
    const ConvProblem p = with_long_strips(call.problem);
    Work work = streaming_work(least_bytes(p), 2.0 * kStrip * threads(p) * p.taps());
    work.efficiency = 0.4 * std::min(1.0, threads(p) / (256.0 * sms.count));
    return work;
  }

  using Kernel = void (*)(DepthwiseParams);

  /// The side of the filter, or 0 for a call that depthwise_window.cuh does not suit.
  static int window_of(const ConvCall& call) {
    const ConvProblem& p = call.problem;
    const auto& [first, rows, columns] = p.axis;
    const bool suits = call.beta == 0 && p.activation == Activation::none && first.filter == 1 && first.pad == 0 &&
                       first.out <= ceil_div(first.in, first.stride) && rows.filter == columns.filter &&
                       rows.stride == columns.stride && rows.dilation == 1 && columns.dilation == 1;
    return suits ? rows.filter : 0;
  }

  /// Null for a call that has none.
  template <class T, class Policy>
  static Kernel window_kernel(const ConvCall& call) {
    const int side = window_of(call);
    if (call.problem.axis[1].stride == 1) {
      if (side == 3) return depthwise_window<T, Policy, 3, 1>;
      if (side == 4) return depthwise_window<T, Policy, 4, 1>;
      if (side == 5) return depthwise_window<T, Policy, 5, 1>;
      if (side == 7) return depthwise_window<T, Policy, 7, 1>;
    } else if constexpr (!kIsHalf2<Policy>) {
      if (side == 3) return depthwise_window<T, Policy, 3, 2>;
      if (side == 4) return depthwise_window<T, Policy, 4, 2>;
      if (side == 5) return depthwise_window<T, Policy, 5, 2>;
    }
    return nullptr;
  }

  /// More strips spare loads of the weights, as long as there are threads to fill the card.
  static int rows_of_window(const ConvProblem& p) {
    const int strip = window_rows(p.axis[1].filter, p.axis[1].stride);
    const int strips = ceil_div(p.axis[1].out, strip);
    const auto most = static_cast<int>(std::clamp<std::int64_t>(threads(p) / (4096 * multiprocessors().count), 1, 4));
    return strip * ceil_div(strips, ceil_div(strips, most));
  }

  static int queue(ConvCall call, Scratch /*scratch*/) {
    const ConvProblem& p = call.problem = with_long_strips(call.problem);
    return for_type(p.type, [&]<class T>(T) {
      if (const Kernel window = window_kernel<T, SplitPolicy>(call))
        return queue(window, call, rows_of_window(p), kWindowColumns);
      return queue(p.axis[1].stride == 1 ? conv_depthwise<T, 1> : conv_depthwise<T, 2>, call, kStrip, 1);
    });
  }

  /// With so many outputs for a thread.
  static int queue(Kernel kernel, const ConvCall& call, int rows, int columns) {
    const ConvProblem& p = call.problem;
    const int channels = p.groups * p.out_channels;
    const int down = ceil_div(p.axis[1].out, rows);
    const int across = ceil_div(p.axis[2].out, columns);
    const DepthwiseParams params{call,
                                 {{Divisor(p.axis[0].out), Divisor(down), Divisor(across)}},
                                 Divisor(p.y.c == 1 ? channels : 1),
                                 Divisor(p.y.c == 1 ? 1 : channels),
                                 Divisor(p.out_channels),
                                 rows,
                                 p.batch * channels * p.axis[0].out * down * across};
    return launch(kernel, ceil_div(params.threads, DepthwiseParams::kThreads), DepthwiseParams::kThreads, call.stream,
                  params);
  }
};

struct Half2Depthwise : Depthwise {
  /// A larger alpha would magnify what underflows.
  static bool supports(const ConvCall& call) {
    return Depthwise::supports(call) && std::abs(call.alpha) <= 1 && std::abs(call.alpha) >= 0x1p-64F &&
           window_kernel<F16, Half2Policy>(call) != nullptr;
  }

  static Work work(const ConvCall& call, Sms sms) {
    Work work = Depthwise::work(call, sms);
    work.operations[Family::hfma2] = work.operations[Family::fmul_fadd] / 4;
    work.operations[Family::fmul_fadd] /= call.problem.taps();
    work.efficiency /= 2;  // it has as many loads as the fp32 kernel
    return work;
  }

  static int queue(ConvCall call, Scratch /*scratch*/) {
    call.problem = with_long_strips(call.problem);
    return Depthwise::queue(window_kernel<F16, Half2Policy>(call), call, rows_of_window(call.problem), kWindowColumns);
  }

  static Candidate candidate() {
    Candidate c = candidate_of<Half2Depthwise>(Op::conv, DType::f16, "conv_half2_depthwise");
    c.needs = families({Family::hfma2});
    c.precision = Precision::balanced;
    c.error_factor = [](const Call& call) { return half2_error(2 * window_of(std::get<ConvCall>(call)) - 1, 1); };
    c.generation = 3;
    return c;
  }
};

}  // namespace

std::vector<Candidate> depthwise_conv_candidates() {
  std::vector<Candidate> list;
  add_for_each_type<Depthwise>(list, Op::conv, "conv_split_depthwise");
  for (Candidate& candidate : list) {
    candidate.error_factor = [](const Call& call) {
      return float_error(static_cast<double>(std::get<ConvCall>(call).problem.taps()));
    };
  }
  list = of_generation(1, list);
  list.push_back(Half2Depthwise::candidate());
  return list;
}

}  // namespace cmpshim
