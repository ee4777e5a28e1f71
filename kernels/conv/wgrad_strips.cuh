// The gradient of a padded 3x3 filter in half2, straight from channels-first tensors. It suits a layer with few
// channels on one side, such as a LoRA's, whose weights would not fill the tiles of wgrad.cuh.
//
// A warp sums all the taps of 4 or 5 input and 2 output channels. Each lane walks down strips of 8 pixels, and keeps
// three rows of the output's gradient in its registers, each shifted both ways. The lanes' sums are joined after each
// run of rows. The guard is that of range_guard.cuh: it scales the gradient, and the sums of the runs are its evidence.
#pragma once

#include <array>

#include "kernels/core/divisor.cuh"
#include "kernels/core/epilogue.cuh"
#include "kernels/core/pairs.cuh"
#include "kernels/core/range_guard.cuh"

namespace cmpshim {

/// A call is so short that fetching these shows in its time, so they are few, and in the order of their use.
struct StripParams {
  static constexpr int kWarps = 8;
  static constexpr int kOutputs = 2;
  static constexpr int kTaps = 9;
  static constexpr int kLongestRun = 12;  ///< in rows
  static constexpr int kHalf2Joins = 4;

  /// Of a warp. Checking each word of a strip takes the registers of one.
  static constexpr int inputs(bool even) { return even ? 5 : 4; }

  /// The input, or the output's gradient. Its steps are in elements, and every place in it fits 32 bits.
  struct Planes {
    const F16::Bits* data;
    int channels;  ///< of a group
    int image, channel;
    std::int64_t row;
  };

  Divisor parts;  ///< the warps of a block that share out the strips for the same weights
  Divisor output_sets, input_sets;
  Divisor columns, bands;  ///< an image's strips, across and down
  int strips;              ///< of all images
  int rows;                ///< of a strip
  int run;                 ///< a multiple of 3
  int groups, height, width;
  float alpha, beta;
  Planes x, y;
  F16::Bits* w;  ///< tap 0
  int w_group, w_output, w_input, w_row, w_column;
};

/// A warp's weights, and its share of the strips. If the images are `Even`, all strips are whole and aligned.
template <bool Even>
class StripWarp {
  static constexpr int kInputs = StripParams::inputs(Even);
  static constexpr int kOutputs = StripParams::kOutputs;
  static constexpr int kTaps = StripParams::kTaps;
  /// A weight's cell is kPerOutput * output + kTaps * input + tap.
  static constexpr int kPerOutput = 48;
  static constexpr int kCells = kOutputs * kPerOutput;
  static constexpr int kOwnCells = kCells / 32;

 public:
  CMPSHIM_DEVICE explicit StripWarp(const StripParams& params) : params_(params) {
    group_ = static_cast<int>(block_index()) * StripParams::kWarps + own_warp();
    part_ = params.parts.take(group_);
    first_output_ = params.output_sets.take(group_) * kOutputs;
    first_input_ = params.input_sets.take(group_) * kInputs;
  }

  /// Leaves the totals in shared memory. Returns, as bits, the inputs for which this lane doubts some.
  CMPSHIM_DEVICE Word sum_in_half2() const {
    float totals[kOwnCells] = {};
    float margins[kOwnCells] = {};  // of the evidence over the floor
    const auto end_run = [&](const auto& run, Word scale) {
      Word cells[kPerOutput] = {};
      for_each_cell<kInputs, kTaps>([&](int i, int tap) {
        cells[i * kTaps + tap] = half2_join(run.sums[i][tap], half2_across(run.sums[i][kTaps + tap], 16));
      });
      join_lanes<kPerOutput / 2>(cells);
      const float unscale = power_of_two(-exponent_of(half2_low(scale)));
      const float floor = underflow_floor(static_cast<float>(8 * 32 * params_.run));
#pragma unroll
      for (int n = 0; n < kOwnCells; ++n) {
        const auto [own, other] = exchange<kOwnCells>(cells, n);
        const float sums[4] = {half2_low(own), half2_high(own), half2_low(other), half2_high(other)};
        const float total = add(add(sums[0], sums[1]), add(sums[2], sums[3]));
        const float margin = add(add(add(fabsf(sums[0]), fabsf(sums[1])), -floor), add(fabsf(sums[2]), fabsf(sums[3])));
        totals[n] = SplitPolicy::mul_add(total, unscale, totals[n]);
        margins[n] = SplitPolicy::mul_add(margin, unscale, margins[n]);
      }
    };
    // The last block may have warps to spare, and with an alpha of 0 there are no strips.
    if (warp_ballot(group_ < params_.groups && 32 * part_ < params_.strips) != 0)
      walk<Half2Policy, kInputs>(first_input_, end_run);

    const float limit = trusted_limit(DType::f16, mul(params_.alpha, static_cast<float>(params_.parts.value)));
    Word doubtful = 0;
#pragma unroll
    for (int n = 0; n < kOwnCells; ++n) {
      const auto cell = static_cast<unsigned>(kOwnCells * lane_ + n);
      totals_of(own_warp())[cell] = totals[n];
      doubtful |= margins[n] >= 0 && fabsf(totals[n]) < limit ? 0 : 1U << cell % kPerOutput / kTaps;
    }
    return doubtful & ((1U << real_inputs()) - 1);
  }

  CMPSHIM_DEVICE void sum_in_float(int input) const {
    float totals[kOutputs * kTaps] = {};
    walk<SplitPolicy, 1>(first_input_ + input, [&](const auto& run, Word /*scale*/) {
#pragma unroll
      for (int j = 0; j < kOutputs * kTaps; ++j) totals[j] = add(totals[j], run.value(0, j));
    });
    warp_barrier();
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      const float total = warp_sum(add(totals[tap], warp_exchange(totals[kTaps + tap], 16)), 16);
      if (lane_ % 16 == 0) totals_of(own_warp())[output_in(0) * kPerOutput + input * kTaps + tap] = total;
    }
  }

  /// After a barrier.
  CMPSHIM_DEVICE void store() const {
    if (part_ != 0 || group_ >= params_.groups) return;
    float totals[kOwnCells] = {};
    int part = 0;
#pragma unroll 1
    do {
#pragma unroll
      for (int n = 0; n < kOwnCells; ++n) totals[n] = add(totals[n], totals_of(own_warp() + part)[32 * n + lane_]);
    } while (++part < params_.parts.value);
    const Layout layout{params_, group_};
    const auto for_each_weight = [&](auto f) {
#pragma unroll
      for (int n = 0; n < kOwnCells; ++n) {
        const auto cell = static_cast<unsigned>(32 * n + lane_);
        const auto own = static_cast<int>(cell % kPerOutput);
        const int output = first_output_ + static_cast<int>(cell / kPerOutput);
        f(output < params_.y.channels && own < real_inputs() * kTaps, output, first_input_ * kTaps + own, totals[n]);
      }
    };
    if (params_.beta == 0) [[likely]] {
      return for_each_weight([&](bool is_real, int output, int window, float total) {
        F16::Bits* const to = opaque(params_.w + layout.d(output, window));
        const auto bits = static_cast<F16::Bits>(opaque(from_float<F16>(mul(params_.alpha, total))));
        if (is_real) *to = bits;
      });
    }
    const Epilogue<Layout> epilogue{params_.w,    params_.w,  nullptr,    layout,          0, 0, params_.alpha,
                                    params_.beta, DType::f16, DType::f16, Activation::none};
    for_each_weight([&](bool is_real, int output, int window, float total) {
      if (is_real) epilogue.template store<Half2Policy>(output, window, total);
    });
  }

 private:
  /// Eight pixels of the gradient, between the pairs on either side.
  using Wide = Word[6];

  /// The same eight, and the five pairs that straddle theirs.
  struct Shifted {
    Word own[4], between[5];

    /// What meets a word of the input, for a column of the filter.
    CMPSHIM_DEVICE const Word* at(int column) const { return column == 1 ? own : between + 1 - column / 2; }
  };

  /// An Epilogue's layout, with a column for each input channel and tap.
  struct Layout {
    const StripParams& params;
    int group;

    CMPSHIM_DEVICE int d(int row, unsigned col) const {
      const auto input = static_cast<int>(col / kTaps);
      const auto tap = static_cast<int>(col % kTaps);
      return group * params.w_group + row * params.w_output + input * params.w_input + tap / 3 * params.w_row +
             tap % 3 * params.w_column;
    }
    CMPSHIM_DEVICE int c(int row, int col) const { return d(row, col); }
    static CMPSHIM_DEVICE int bias(int /*row*/, int /*col*/) { return 0; }
  };

  /// Read afresh, as there is no register to hold it.
  static CMPSHIM_DEVICE int own_warp() { return opaque(thread_index()) >> 5; }

  static CMPSHIM_DEVICE float* totals_of(int warp) { return shared_memory<float[StripParams::kWarps][kCells]>()[warp]; }
  CMPSHIM_DEVICE int real_inputs() const { return smaller(kInputs, params_.x.channels - first_input_); }

  /// The two halves of a warp hold the outputs in opposite places, so that their first join need not choose.
  static CMPSHIM_DEVICE int output_in(int place) { return place ^ (opaque(thread_index()) & 31) >> 4; }

  /// One lane's strip. Its channels past the last repeat that one. What lies outside the image is not loaded, so its
  /// registers keep what they held.
  template <int Inputs>
  struct Strip {
    CMPSHIM_DEVICE Strip(const StripWarp& warp, int index, int first_input) : params(warp.params_) {
      int image = smaller(index, params.strips - 1);
      const int column = 8 * params.columns.take(image);
      const int top = params.bands.take(image) * params.rows;
      const bool is_real = index < params.strips;
      has_left = column > 0;
      words = (params.width - column) / 2;
      input_rows = is_real ? smaller(params.rows, params.height - top) : 0;
      gradient_row = is_real ? top - 1 : params.height;
      const auto start = [&](const StripParams::Planes& planes, int channel, int row) {
        channel = warp.group_ * planes.channels + smaller(channel, planes.channels - 1);
        return planes.data +
               (image * planes.image + channel * planes.channel + row * static_cast<int>(planes.row) + column);
      };
#pragma unroll
      for (int i = 0; i < Inputs; ++i) x[i] = start(params.x, first_input + i, top);
#pragma unroll
      for (int o = 0; o < kOutputs; ++o) y[o] = start(params.y, warp.first_output_ + output_in(o), top - 1);
    }

    static CMPSHIM_DEVICE void load_word(bool is_inside, const Word* from, Word& to) {
      if (is_inside) to = load_readonly(from);
    }

    CMPSHIM_DEVICE void load(Word* to, const F16::Bits* from, bool is_inside) const {
      if constexpr (Even) {
        if (!is_inside) return;
        const Chunk chunk = load_readonly(reinterpret_cast<const Chunk*>(from));
#pragma unroll
        for (int w = 0; w < 4; ++w) to[w] = chunk.word[w];
      } else {
#pragma unroll
        for (int w = 0; w < 4; ++w) load_word(is_inside && w < words, reinterpret_cast<const Word*>(from) + w, to[w]);
      }
    }

    CMPSHIM_DEVICE void next_inputs(Word (&to)[Inputs][4]) {
#pragma unroll
      for (int i = 0; i < Inputs; ++i) {
        load(to[i], x[i], input_rows > 0);
        x[i] += params.x.row;
      }
      --input_rows;
    }

    /// Returns whether the row lies inside the image.
    CMPSHIM_DEVICE bool next_gradients(Wide (&to)[kOutputs]) {
      const bool is_inside = static_cast<unsigned>(gradient_row++) < static_cast<unsigned>(params.height);
#pragma unroll
      for (int o = 0; o < kOutputs; ++o) {
        load(to[o] + 1, y[o], is_inside);
        load_word(is_inside && has_left, reinterpret_cast<const Word*>(y[o]) - 1, to[o][0]);
        load_word(is_inside && words > 4, reinterpret_cast<const Word*>(y[o]) + 4, to[o][5]);
        y[o] += params.y.row;
      }
      return is_inside;
    }

    const StripParams& params;
    const F16::Bits *x[Inputs], *y[kOutputs];
    int words;  ///< to the end of a row
    int input_rows, gradient_row;
    bool has_left;
  };

  static CMPSHIM_DEVICE void shift(const Wide (&rows)[kOutputs], Word scale, Shifted (&to)[kOutputs]) {
#pragma unroll
    for (int o = 0; o < kOutputs; ++o) {
      Wide scaled;
#pragma unroll
      for (int w = 0; w < 6; ++w) scaled[w] = half2_mul(rows[o][w], scale);
#pragma unroll
      for (int w = 0; w < 5; ++w) {
        if (w < 4) to[o].own[w] = scaled[w + 1];
        to[o].between[w] = opaque(static_cast<int>(high_and_low(scaled[w], scaled[w + 1])));
      }
    }
  }

  /// Goes through the warp's strips. `end_run(run, scale)` takes each input's sums, for each output and tap, and what
  /// the gradient was multiplied by.
  template <class Policy, int Inputs, class EndRun>
  CMPSHIM_DEVICE void walk(int first_input, EndRun end_run) const {
    int first = 32 * part_;
#pragma unroll 1
    do {
      Strip<Inputs> strip(*this, first + lane_, first_input);
      Word inputs[2][Inputs][4] = {};
      Wide above[3][kOutputs] = {};
      Wide below[kOutputs] = {};
      strip.next_gradients(above[0]);
      strip.next_gradients(above[1]);
      strip.next_inputs(inputs[0]);
      strip.next_gradients(above[2]);
      strip.next_inputs(inputs[1]);
      bool is_inside = strip.next_gradients(below);
      Word scale = half2_power_of_two(0);
      if constexpr (kIsHalf2<Policy>) scale = scale_for(inputs[0], above);
      Shifted window[3][kOutputs];
#pragma unroll
      for (int r = 0; r < 3; ++r) shift(above[r], scale, window[r]);

      Run<Policy, Inputs, kOutputs * kTaps> run;
      int left = params_.rows;
      // The assembler sinks a load to the next branch, so each is made a whole row before the branch that precedes its
      // use.
      const auto take_row = [&](int u) {
        multiply(run, inputs[0], [&](int o, int tap) { return window[(u + 2 - tap / 3) % 3][o].at(tap % 3); });
        shift(below, is_inside ? scale : 0, window[u % 3]);
        for_each_cell<Inputs, 4>(
            [&](int i, int w) { inputs[0][i][w] = Even || strip.input_rows >= 0 ? inputs[1][i][w] : 0; });
        is_inside = strip.next_gradients(below);
        strip.next_inputs(inputs[1]);
        return --left > 0;
      };
#pragma unroll 1
      for (int of_run = 3; take_row(0) && take_row(1) && take_row(2); of_run += 3) {
        if (of_run < params_.run) continue;
        end_run(run, scale);
        run = {};
        of_run = 0;
      }
      end_run(run, scale);
    } while (warp_ballot((first += 32 * params_.parts.value) < params_.strips) != 0);
  }

  template <class Policy, int Inputs, class Window>
  static CMPSHIM_DEVICE void multiply(Run<Policy, Inputs, kOutputs * kTaps>& run, const Word (&inputs)[Inputs][4],
                                      Window window) {
#pragma unroll
    for (int first = 0; first < 8; first += Policy::kPerWord) {
      const auto operand = [&](const Word* row) {
        return kIsHalf2<Policy> ? row[first / 2] : as_word(half2_low(row[first / 2] >> (first % 2 * 16)));
      };
      Word a[Inputs];
      Word b[kOutputs * kTaps];
#pragma unroll
      for (int i = 0; i < Inputs; ++i) a[i] = operand(inputs[i]);
#pragma unroll
      for (int j = 0; j < kOutputs * kTaps; ++j) b[j] = operand(window(j / kTaps, j % kTaps));
      run.step(a, b);
    }
  }

  /// Only upwards, which is exact. It brings the sample's largest product to about 8, but its gradient not past 2^10.
  static CMPSHIM_DEVICE Word scale_for(const Word (&inputs)[kInputs][4], const Wide (&gradients)[3][kOutputs]) {
    Word of_inputs = 0;
    Word of_gradients = 0;
#pragma unroll
    for (const auto& row : inputs) of_inputs = half2_largest(row, of_inputs);
    for_each_cell<3, kOutputs>([&](int r, int o) { of_gradients = half2_largest(gradients[r][o], of_gradients); });
    Word both = half2_tops(of_inputs, of_gradients);
#pragma unroll
    for (int lanes = 16; lanes > 0; lanes /= 2) both = half2_max(both, half2_across(both, lanes));
    const int of_input = half2_low(both) == 0 ? 0 : exponent_of(half2_low(both));
    const int of_gradient = half2_high(both) == 0 ? -6 : exponent_of(half2_high(both));
    // A NaN may leave the lanes in disagreement.
    return warp_read(half2_power_of_two(clamped(smaller(2 - of_input, 9) - of_gradient, 0, 15)), 0);
  }

  /// Of two lanes, each keeps `Count` of their cells. Gives its own sum for the n-th of those, and the other lane's.
  template <int Count>
  CMPSHIM_DEVICE std::array<Word, 2> exchange(const Word (&cells)[kPerOutput], int n) const {
    constexpr int kLanes = Count / kOwnCells;
    const bool is_upper = (lane_ & kLanes) != 0;
    return {is_upper ? cells[Count + n] : cells[n], half2_across(is_upper ? cells[n] : cells[Count + n], kLanes)};
  }

  /// All but the last join.
  template <int Count>
  CMPSHIM_DEVICE void join_lanes(Word (&cells)[kPerOutput]) const {
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      const auto [own, other] = exchange<Count>(cells, n);
      cells[n] = half2_join(own, other);
    }
    if constexpr (Count > 2 * kOwnCells) join_lanes<Count / 2>(cells);
  }

  const StripParams& params_;
  int lane_ = thread_index() & 31;
  int part_, group_;
  int first_input_, first_output_;
};

template <bool Even>
CMPSHIM_KERNEL(32 * StripParams::kWarps, 1)
void wgrad_strips(const StripParams params) {
  const StripWarp<Even> warp(params);
  const Word doubtful = warp.sum_in_half2();
  if (warp_ballot(doubtful != 0) != 0) [[unlikely]] {
#pragma unroll 1
    for (int input = 0; input < StripParams::inputs(Even); ++input) {
      if (warp_ballot((doubtful >> input & 1) != 0) != 0) warp.sum_in_float(input);
    }
  }
  if (params.parts.value == 1) {
    warp_barrier();
  } else {
    barrier();
  }
  warp.store();
}

}  // namespace cmpshim
