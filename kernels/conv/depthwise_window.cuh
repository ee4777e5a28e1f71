// Depthwise convolution with a small square filter, which stays in a thread's registers.
//
// A thread goes down some strips of outputs that are two wide. It reads each row of their inputs once, for all the taps
// that meet it. Neighbouring threads follow the contiguous axis, which is the last or the channels.
#pragma once

#include "kernels/conv/outputs.cuh"

namespace cmpshim {

struct DepthwiseParams {
  static constexpr int kThreads = 128;

  ConvCall call;
  Grid places;                             ///< of the threads in one channel
  Divisor inner_channels, outer_channels;  ///< one of them is 1
  Divisor multiplier;                      ///< the outputs of each input channel
  int rows;                                ///< of a thread
  int threads;
};

/// Where a thread starts.
template <class T>
struct DepthwisePlace {
  int channel;
  Pixel output, input;
  const typename T::Bits* x;  ///< at `input`, which may lie in the padding
  const typename T::Bits* w;

  CMPSHIM_DEVICE DepthwisePlace(const DepthwiseParams& params, int index, int columns) {
    const ConvProblem& p = params.call.problem;
    channel = params.inner_channels.take(index);
    output = params.places[index];
    channel += params.outer_channels.take(output.image);
    output.at[1] *= params.rows;
    output.at[2] *= columns;
    input = output;
#pragma unroll
    for (int a = 0; a < kAxes; ++a) input.at[a] = output.at[a] * p.axis[a].stride - p.axis[a].pad;
    int group = channel;
    const int member = params.multiplier.take(group);
    x = static_cast<const typename T::Bits*>(params.call.x) + group * p.x.c + input.offset(p.x);
    w = static_cast<const typename T::Bits*>(params.call.w) + p.w_origin + group * p.w_group + member * p.w.n;
  }
};

inline constexpr int kWindowColumns = 2;
constexpr int window_rows(int filter, int stride) { return filter < 7 && stride == 1 ? 8 : 4; }

/// With no Z and no activation.
template <class T, int Filter, int Stride>
CMPSHIM_KERNEL(DepthwiseParams::kThreads, Filter < 7 ? 4 : 3)
void depthwise_window(const DepthwiseParams params) {
  constexpr int kRows = window_rows(Filter, Stride);
  const ConvCall& call = params.call;
  const ConvProblem& p = call.problem;
  const int index = static_cast<int>(block_index()) * DepthwiseParams::kThreads + thread_index();
  if (index >= params.threads) return;
  const DepthwisePlace<T> place(params, index, kWindowColumns);
  const auto along = [](auto* from, int count, std::int64_t step) {
    return count == 0 ? from : stepped(from, count, static_cast<int>(step * sizeof(*from)));
  };
  float weights[Filter][Filter];
  for_each_cell<Filter, Filter>([&](int i, int j) {
    weights[i][j] = to_float<T>(load_readonly(along(along(place.w, i, p.w.space[1]), j, p.w.space[2])));
  });
  const float bias = call.bias == nullptr ? 0 : load_element(call.bias, p.bias_type, place.channel * p.bias_stride);
  const auto* x = place.x;
  auto* y = static_cast<typename T::Bits*>(call.y) + place.output.offset(p.y) + place.channel * p.y.c;
  const bool has_second = place.output.at[2] + 1 < p.axis[2].out;
  int row = place.input.at[1];

#pragma unroll 1
  for (int left = smaller(params.rows, p.axis[1].out - place.output.at[1]); left > 0; left -= kRows) {
    float sums[kRows][kWindowColumns];
#pragma unroll
    for (int down = 0; down < (kRows - 1) * Stride + Filter; ++down) {
      const auto* const line = along(x, down, p.x.space[1]);
      const unsigned width = static_cast<unsigned>(row + down) < static_cast<unsigned>(p.axis[1].in) ? p.axis[2].in : 0;
      float inputs[Stride + Filter];
#pragma unroll
      for (int j = 0; j < Stride + Filter; ++j) {
        const bool inside = static_cast<unsigned>(place.input.at[2] + j) < width;
        inputs[j] = inside ? to_float<T>(load_readonly(along(line, j, p.x.space[2]))) : 0;
      }
      for_each_cell<kRows, kWindowColumns>([&](int i, int column) {
        const int tap = down - i * Stride;
        if (tap < 0 || tap >= Filter) return;
#pragma unroll
        for (int j = 0; j < Filter; ++j) {
          const float term = mul(inputs[column * Stride + j], weights[tap][j]);
          sums[i][column] = tap == 0 && j == 0 ? term : add(sums[i][column], term);
        }
      });
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i, y += p.y.space[1]) {
      if (i < left) y[0] = from_float<T>(add(mul(call.alpha, sums[i][0]), bias));
      if (i < left && has_second) y[p.y.space[2]] = from_float<T>(add(mul(call.alpha, sums[i][1]), bias));
    }
    row += kRows * Stride;
    x += kRows * Stride * p.x.space[1];
  }
}

}  // namespace cmpshim
