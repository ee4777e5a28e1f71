// Depthwise convolution with a small square filter, which stays in a thread's registers.
//
// A thread goes down some strips of outputs that are two wide. It reads each row of their inputs once, for all the taps
// that meet it. A load in the padding reads the nearest input and masks it, so that many can be in flight with no
// predicates. Neighbouring threads follow the contiguous axis, which is the last or the channels.
#pragma once

#include "kernels/conv/outputs.cuh"
#include "kernels/core/vectors.cuh"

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

/// The sums of two neighbouring outputs, in fp32.
template <class T, class Policy>
struct WindowSums {
  using Value = float;
  static constexpr float kScale = 1;

  float sums[kWindowColumns];

  static CMPSHIM_DEVICE float weight(Word bits) { return to_float<T>(bits); }

  /// One row of the filter.
  template <int Filter, int Width>
  CMPSHIM_DEVICE void take(bool is_first, const Word (&inputs)[Width], const float (&weights)[Filter]) {
    for_each_cell<kWindowColumns, 1>([&](int column, int) {
#pragma unroll
      for (int j = 0; j < Filter; ++j) {
        const float term = mul(to_float<T>(inputs[column * (Width - Filter) + j]), weights[j]);
        sums[column] = is_first && j == 0 ? term : add(sums[column], term);
      }
    });
  }

  CMPSHIM_DEVICE float total(int column) const { return sums[column]; }
};

/// The same in the halves of one word, with a run for each row of the filter. The weights are scaled up, so that all
/// underflow together is far below the output's least step.
template <>
struct WindowSums<F16, Half2Policy> {
  using Value = Word;
  static constexpr float kScale = 256;

  Word sums;

  static CMPSHIM_DEVICE Word weight(Word bits) { return half2_mul(half2_both_low(bits), half2_from(kScale, kScale)); }

  template <int Filter>
  CMPSHIM_DEVICE void take(bool is_first, const Word (&inputs)[Filter + 1], const Word (&weights)[Filter]) {
    Word run = 0;
#pragma unroll
    for (int j = 0; j < Filter; ++j) run = half2_mul_add(low_halves(inputs[j], inputs[j + 1]), weights[j], run);
    sums = is_first ? run : half2_join(run, sums);
  }

  CMPSHIM_DEVICE float total(int column) const { return column == 0 ? half2_low(sums) : half2_high(sums); }
};

/// Stores a thread's outputs. Returns false if half2 has met a sum that is not finite, or could carry a large bias over
/// the top of fp16.
template <class T, class Policy, int Filter, int Stride>
CMPSHIM_DEVICE bool slide_window(const DepthwiseParams& params, int index) {
  using Sums = WindowSums<T, Policy>;
  constexpr int kRows = window_rows(Filter, Stride);
  const ConvCall& call = params.call;
  const ConvProblem& p = call.problem;
  const DepthwisePlace<T> place(params, index, kWindowColumns);
  typename Sums::Value weights[Filter][Filter];
  for_each_cell<Filter, Filter>([&](int i, int j) {
    weights[i][j] = Sums::weight(load_readonly(place.w + i * p.w.space[1] + j * p.w.space[2]));
  });
  const float bias = call.bias == nullptr ? 0 : load_element(call.bias, p.bias_type, place.channel * p.bias_stride);
  const float factor = kIsHalf2<Policy> ? mul(call.alpha, 1 / Sums::kScale) : call.alpha;
  constexpr int kWidth = Stride + Filter;
  constexpr int kHeight = (kRows - 1) * Stride + Filter;
  constexpr int kAtOnce = ceil_div(kHeight, ceil_div(kHeight * kWidth, Filter == 7 ? 32 : 36));  // rows in flight
  const typename T::Bits* columns[kWidth];
  Word masks[kWidth];
#pragma unroll
  for (int j = 0; j < kWidth; ++j) {
    const int column = clamped(place.input.at[2] + j, 0, p.axis[2].in - 1);
    columns[j] = opaque(place.x - place.input.at[1] * p.x.space[1] + (column - place.input.at[2]) * p.x.space[2]);
    masks[j] = opaque(column == place.input.at[2] + j ? -1 : 0);
  }
  auto* y = static_cast<typename T::Bits*>(call.y) + place.output.offset(p.y) + place.channel * p.y.c;
  const int outputs = p.axis[2].out - place.output.at[2];
  const bool stores_pairs =
      outputs > 1 && p.y.space[2] == 1 && is_aligned(y, p.y.space[1], kWindowColumns * sizeof(*y));
  int first_row = place.input.at[1];
  Word zero_if_finite = 0;

#pragma unroll 1
  for (int left = smaller(params.rows, p.axis[1].out - place.output.at[1]); left > 0;
       left -= kRows, first_row += kRows * Stride) {
    Sums sums[kRows];
    Word bits[kAtOnce][kWidth];
#pragma unroll
    for (int down = 0; down < kHeight; ++down) {
      for_each_cell<kAtOnce, kWidth>([&](int n, int j) {
        if (down % kAtOnce != 0 || down + n >= kHeight) return;
        const int row = clamped(first_row + down + n, 0, p.axis[1].in - 1);
        bits[n][j] = load_readonly(stepped(columns[j], row, static_cast<int>(p.x.space[1] * sizeof(*place.x))));
      });
      const Word mask = opaque(static_cast<unsigned>(first_row + down) < static_cast<unsigned>(p.axis[1].in) ? -1 : 0);
      Word inputs[kWidth];
#pragma unroll
      for (int j = 0; j < kWidth; ++j) inputs[j] = bits[down % kAtOnce][j] & masks[j] & mask;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const int tap = down - i * Stride;
        if (tap >= 0 && tap < Filter) sums[i].take(tap == 0, inputs, weights[tap]);
      }
    }
    float values[kRows][kWindowColumns];
    for_each_cell<kRows, kWindowColumns>(
        [&](int i, int j) { values[i][j] = add(mul(factor, sums[i].total(j)), bias); });
    if constexpr (kIsHalf2<Policy>) {
#pragma unroll
      for (const Sums& pair : sums) zero_if_finite = half2_mul_add(pair.sums, 0, zero_if_finite);
    }
    if (stores_pairs) {
#pragma unroll
      for (int i = 0; i < kRows; ++i, y += p.y.space[1]) {
        if (i < left) store_vector<T>(y, 0, values[i]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kRows; ++i, y += p.y.space[1]) {
        if (i < left) y[0] = from_float<T>(values[i][0]);
        if (i < left && outputs > 1) y[p.y.space[2]] = from_float<T>(values[i][1]);
      }
    }
  }
  return !kIsHalf2<Policy> || (zero_if_finite == 0 && fabsf(bias) < trusted_limit(T::kType, 1));
}

/// With no Z and no activation.
template <class T, class Policy, int Filter, int Stride>
CMPSHIM_KERNEL(DepthwiseParams::kThreads, Filter < 5   ? 4
                                          : Filter < 7 ? 3
                                                       : 2)
void depthwise_window(const DepthwiseParams params) {
  const int index = static_cast<int>(block_index()) * DepthwiseParams::kThreads + thread_index();
  if (index < params.threads && !slide_window<T, Policy, Filter, Stride>(params, index))
    slide_window<T, SplitPolicy, Filter, Stride>(params, opaque(index));
}

}  // namespace cmpshim
