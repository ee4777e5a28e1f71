// Convolution from its definition, for layers with too few channels to fill a tile: 3 in, 3 out, or depthwise.
#pragma once

#include "kernels/conv/limits.hpp"
#include "kernels/conv/outputs.cuh"
#include "kernels/core/accounting.cuh"

namespace cmpshim {

/// Adds to `sums` the outputs of `Pixels` pixels in `Channels` channels from `channel` on. Channels past the last
/// repeat it. `wide` says that the input's channels can be read a chunk at a time.
template <class T, int Pixels, int Channels, class Sums>
CMPSHIM_DEVICE void convolve(const ConvParams& params, int group, int channel, const int (&pixel)[Pixels], bool wide,
                             Sums& sums) {
  using Bits = typename T::Bits;
  const ConvProblem& p = params.call.problem;
  const Bits* origin[Pixels];
  Pixel corner[Pixels];
#pragma unroll
  for (int i = 0; i < Pixels; ++i) {
    corner[i] = params.outputs[pixel[i]];
#pragma unroll
    for (int a = 0; a < kAxes; ++a) corner[i].at[a] = corner[i].at[a] * p.axis[a].stride - p.axis[a].pad;
    origin[i] = params.x<T>(group) + corner[i].offset(p.x);
  }
  const Bits* filter[Channels];
#pragma unroll
  for (int j = 0; j < Channels; ++j) filter[j] = params.w<T>(group) + smaller(channel + j, p.out_channels - 1) * p.w.n;

  Pixel tap{};
#pragma unroll 1
  for (auto left = static_cast<int>(p.taps()); left > 0; --left) {
    const Pixel reach{0,
                      {tap.at[0] * p.axis[0].dilation, tap.at[1] * p.axis[1].dilation, tap.at[2] * p.axis[2].dilation}};
    bool inside[Pixels];
#pragma unroll
    for (int i = 0; i < Pixels; ++i) inside[i] = is_inside(p, corner[i], reach, &ConvAxis::in);
    std::int64_t x_at = reach.offset(p.x);
    std::int64_t w_at = tap.offset(p.w);
    const auto step = [&](auto input) {
      Word a[Pixels];
      Word b[Channels];
#pragma unroll
      for (int i = 0; i < Pixels; ++i) a[i] = as_word(input(i));
#pragma unroll
      for (int j = 0; j < Channels; ++j) b[j] = as_word(to_float<T>(load_readonly(filter[j] + w_at)));
      sums.step(a, b);
      x_at += p.x.c;
      w_at += p.w.c;
    };
    if (wide) {
#pragma unroll 1
      for (int c = 0; c < p.in_channels; c += kPerChunk<T>) {
        Chunk chunks[Pixels];
#pragma unroll
        for (int i = 0; i < Pixels; ++i)
          chunks[i] = inside[i] ? load_readonly(reinterpret_cast<const Chunk*>(origin[i] + x_at)) : Chunk{};
#pragma unroll
        for (int e = 0; e < kPerChunk<T>; ++e) step([&](int i) { return element_of<T>(chunks[i], e); });
      }
    } else {
#pragma unroll 2
      for (int c = 0; c < p.in_channels; ++c) {
        step([&](int i) { return to_float<T>(inside[i] ? load_readonly(origin[i] + x_at) : Bits{0}); });
      }
    }
    if (++tap.at[2] == p.axis[2].filter) {
      tap.at[2] = 0;
      tap.at[1] = tap.at[1] + 1 == p.axis[1].filter ? 0 : tap.at[1] + 1;
      tap.at[0] += tap.at[1] == 0 ? 1 : 0;
    }
  }
}

/// Stores one output of a fast algorithm. A transform spreads Inf and NaN to outputs that never meet them, so a result
/// that is not finite is computed again from the definition.
template <class T, class Policy = SplitPolicy>
CMPSHIM_DEVICE void store_checked(const ConvParams& params, int pixel, int channel, float total) {
  if (!(fabsf(total) <= kFloatMax)) {
    SplitPolicy::Sums<1, 1, false> sums;
    convolve<T, 1, 1>(params, 0, channel, {pixel}, false, sums);
    total = sums.total[0][0];
  }
  epilogue_of(params, 0).template store<Policy>(pixel, channel, total);
}

/// The part of a description that Winograd and FFT share. They have no worst-case bound: an output's error follows the
/// size of its whole tile.
template <class T>
Candidate describe_transform_candidate(const std::string& name) {
  Candidate c = describe_candidate<T, SplitPolicy>(Op::conv, name, Precision::exact);
  c.error_factor = [](const Call&) { return std::numeric_limits<double>::infinity(); };
  c.typical_factor = 2;
  return c;
}

/// Deals the pairs of two counts out to threads. Neighbouring threads differ in the channel if `channels_fastest`.
struct Pairs {
  Pairs(std::int64_t places, std::int64_t channels, bool by_channel)
      : fastest(by_channel ? channels : places),
        count(static_cast<int>(places * channels)),
        channels_fastest(by_channel) {}

  static constexpr int kThreads = 128;
  Divisor fastest;
  int count;
  bool channels_fastest;

  [[nodiscard]] std::int64_t blocks() const { return ceil_div(count, kThreads); }

  /// False for a thread past the end.
  CMPSHIM_DEVICE bool deal(int& place, int& channel) const {
    int slow = static_cast<int>(block_index()) * kThreads + thread_index();
    if (slow >= count) return false;
    const int fast = fastest.take(slow);
    place = channels_fastest ? slow : fast;
    channel = channels_fastest ? fast : slow;
    return true;
  }
};

struct DirectParams {
  ConvParams conv;
  Pairs pairs;
  Divisor blocks_per_group;
  int slots;
  bool wide;
};

inline constexpr int kDirectPixels = 4;

/// A thread's pixels are `slots` apart, so that its neighbours have the pixels beside each.
template <class T, int Channels>
CMPSHIM_KERNEL(Pairs::kThreads, 3)
void conv_direct(const DirectParams params) {
  int slot = 0;
  int group = 0;
  if (!params.pairs.deal(slot, group)) return;
  const int channel = params.blocks_per_group.take(group) * Channels;
  const auto epilogue = epilogue_of(params.conv, group);
  int pixel[kDirectPixels];
#pragma unroll
  for (int i = 0; i < kDirectPixels; ++i) pixel[i] = smaller(slot + i * params.slots, epilogue.rows - 1);

  SplitPolicy::Sums<kDirectPixels, Channels, false> sums;
  if (epilogue.alpha != 0) convolve<T, kDirectPixels, Channels>(params.conv, group, channel, pixel, params.wide, sums);
  for_each_cell<kDirectPixels, Channels>([&](int i, int j) {
    const int row = slot + i * params.slots;
    if (row < epilogue.rows && channel + j < epilogue.cols) epilogue.store(row, channel + j, sums.total[i][j]);
  });
}

template <class T, int Channels>
struct DirectConv {
  static Candidate candidate() {
    Candidate c =
        describe_candidate<T, SplitPolicy>(Op::conv, "conv_split_direct" + std::to_string(Channels), Precision::exact);
    c.supports = [](const Call& call) {
      const ConvProblem& p = std::get<ConvCall>(call).problem;
      return is_within_limits(p) && p.depth() <= kLongestPlainSum && (Channels == 1) == (p.out_channels == 1) &&
             slots(p) * channel_blocks(p) <= kLargestExtent;
    };
    c.error_factor = [](const Call& call) {
      return float_error(static_cast<double>(std::get<ConvCall>(call).problem.depth()));
    };
    c.work = [](const Call& call, Sms sms) {
      const ConvProblem& p = std::get<ConvCall>(call).problem;
      const double padded = products(p) / p.out_channels * ceil_div(p.out_channels, Channels) * Channels;
      Work work{{}, least_bytes(p), Channels == 1 ? 0.15 : 0.4};
      add_arithmetic<T, SplitPolicy>(work, padded, 0, 0);
      work.efficiency *= std::min(1.0, static_cast<double>(slots(p) * channel_blocks(p)) / (256.0 * sms.count));
      return work;
    };
    c.launch = [](const Call& call, Scratch) { return for_each_phase(std::get<ConvCall>(call), queue); };
    return c;
  }

 private:
  static std::int64_t slots(const ConvProblem& p) { return ceil_div<std::int64_t>(p.pixels(), kDirectPixels); }
  static std::int64_t channel_blocks(const ConvProblem& p) {
    return std::int64_t{p.groups} * ceil_div(p.out_channels, Channels);
  }

  static int queue(const ConvCall& call) {
    const ConvProblem& p = call.problem;
    const DirectParams params{ConvParams(call), Pairs(slots(p), channel_blocks(p), p.y.c == 1),
                              Divisor(ceil_div(p.out_channels, Channels)), static_cast<int>(slots(p)),
                              has_wide_channels(call)};
    return launch(conv_direct<T, Channels>, params.pairs.blocks(), Pairs::kThreads, call.stream, params);
  }
};

}  // namespace cmpshim
