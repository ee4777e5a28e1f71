// The gradient of a padded 3x3 filter in half2, straight from channels-first tensors. It suits a layer with few
// channels on one side, such as a LoRA's, whose weights would not fill the tiles of wgrad.cuh.
//
// A warp sums all the taps of 4 or 5 input and 2 output channels. Each lane walks down strips of 8 pixels, and keeps
// three rows of the output's gradient in its registers, each shifted both ways. The lanes' sums are joined after each
// run of rows. The guard is that of range_guard.cuh: it scales the gradient, and the sums of the runs are its evidence.
#pragma once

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
    int image, channel, row;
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
  static constexpr int kOwnCells = kCells >> StripParams::kHalf2Joins;

 public:
  CMPSHIM_DEVICE explicit StripWarp(const StripParams& params) : params_(params) {
    group_ = static_cast<int>(block_index()) * StripParams::kWarps + warp_;
    part_ = params.parts.take(group_);
    first_output_ = params.output_sets.take(group_) * kOutputs;
    first_input_ = params.input_sets.take(group_) * kInputs;
  }

  /// Leaves the totals in shared memory. Returns, as bits, the inputs for which this lane doubts some.
  CMPSHIM_DEVICE Word sum_in_half2() const {
    int exponent = 0;
    const auto scale = [&](const auto& inputs, const auto& gradients) {
      exponent = scaling_exponent(inputs, gradients);
      return half2_power_of_two(exponent);
    };
    walk<Half2Policy, kInputs>(first_input_, scale, [&](const auto& run) {
      Word cells[kPerOutput] = {};
      for_each_cell<kInputs, kTaps>([&](int i, int tap) {
        cells[i * kTaps + tap] = half2_join(run.sums[i][tap], half2_across(run.sums[i][kTaps + tap], 16));
      });
      join_lanes<kPerOutput / 2>(cells);
      const float floor = underflow_floor(static_cast<float>(8 * 32 * params_.run));
      // Two lanes now have the same cells. One keeps their totals, and the other their margins.
      const bool keeps_margins = lane_ % 2 != 0;
      float* const kept = (keeps_margins ? sums_of(warp_).margins : sums_of(warp_).totals) + lane_ / 2 * kOwnCells;
#pragma unroll
      for (int n = 0; n < kOwnCells; ++n) {
        const Word mask = keeps_margins ? 0x7fff7fffU : ~0U;
        const Word pairs[2] = {cells[n] & mask, half2_across(cells[n], 1) & mask};
        const float sum =
            add(add(half2_low(pairs[0]), half2_high(pairs[0])), add(half2_low(pairs[1]), half2_high(pairs[1])));
        kept[n] = SplitPolicy::mul_add(add(sum, keeps_margins ? -floor : 0), power_of_two(-exponent), kept[n]);
      }
    });

    warp_barrier();
    const float limit = trusted_limit(DType::f16, mul(params_.alpha, static_cast<float>(params_.parts.value)));
    Word doubtful = 0;
#pragma unroll
    for (int first = 0; first < kCells; first += 32) {
      const auto cell = static_cast<unsigned>(first + lane_);
      const bool is_sound = sums_of(warp_).margins[cell] >= 0 && fabsf(sums_of(warp_).totals[cell]) < limit;
      doubtful |= is_sound ? 0 : 1U << cell % kPerOutput / kTaps;
    }
    return doubtful & ((1U << smaller(kInputs, params_.x.channels - first_input_)) - 1);
  }

  CMPSHIM_DEVICE void sum_in_float(int input) const {
    float totals[kOutputs * kTaps] = {};
    const auto unscaled = [](const auto&, const auto&) { return half2_power_of_two(0); };
    walk<SplitPolicy, 1>(first_input_ + input, unscaled, [&](const auto& run) {
#pragma unroll
      for (int j = 0; j < kOutputs * kTaps; ++j) totals[j] = add(totals[j], run.value(0, j));
    });
    warp_barrier();
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      const float total = warp_sum(add(totals[tap], warp_exchange(totals[kTaps + tap], 16)), 16);
      if (lane_ % 16 == 0) sums_of(warp_).totals[output_in(0) * kPerOutput + input * kTaps + tap] = total;
    }
  }

  /// After a barrier.
  CMPSHIM_DEVICE void store() const {
    if (part_ != 0 || group_ >= params_.groups) return;
    float totals[kCells / 32] = {};
#pragma unroll 1
    for (int part = 0; part < params_.parts.value; ++part) {
#pragma unroll
      for (int n = 0; n < kCells / 32; ++n) totals[n] = add(totals[n], sums_of(warp_ + part).totals[32 * n + lane_]);
    }
    const Epilogue<Layout> epilogue{params_.w,    params_.w,  nullptr,    {params_, group_}, 0, 0, params_.alpha,
                                    params_.beta, DType::f16, DType::f16, Activation::none};
#pragma unroll
    for (int n = 0; n < kCells / 32; ++n) {
      const int cell = 32 * n + lane_;
      const int output = first_output_ + cell / kPerOutput;
      const int window = first_input_ * kTaps + cell % kPerOutput;
      if (cell % kPerOutput < kInputs * kTaps && output < params_.y.channels && window < params_.x.channels * kTaps)
        epilogue.template store<Half2Policy>(output, window, totals[n]);
    }
  }

  /// With an alpha of 0 it has none, and its totals are zeros.
  CMPSHIM_DEVICE bool has_strips() const { return group_ < params_.groups && 32 * part_ < params_.strips; }

  CMPSHIM_DEVICE void clear() const {
#pragma unroll
    for (int cell = 0; cell < kCells; cell += 32)
      sums_of(warp_).totals[cell + lane_] = sums_of(warp_).margins[cell + lane_] = 0;
    warp_barrier();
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

  struct Sums {
    float totals[kCells];
    float margins[kCells];  ///< of the evidence over the floor
  };

  static CMPSHIM_DEVICE Sums& sums_of(int warp) { return shared_memory<Sums[StripParams::kWarps]>()[warp]; }

  /// The two halves of a warp hold the outputs in opposite places, so that their first join need not choose.
  CMPSHIM_DEVICE int output_in(int place) const { return place ^ lane_ >> 4; }

  /// One lane's strip. Its channels past the last repeat that one. What lies outside
  /// the image is not loaded, so its registers keep what they held.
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
        return image * planes.image + channel * planes.channel + row * planes.row + column;
      };
#pragma unroll
      for (int i = 0; i < Inputs; ++i) x[i] = start(params.x, first_input + i, top);
#pragma unroll
      for (int o = 0; o < kOutputs; ++o) y[o] = start(params.y, warp.first_output_ + warp.output_in(o), top - 1);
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
        load(to[i], params.x.data + x[i], input_rows > 0);
        x[i] = opaque(x[i] + params.x.row);
      }
      --input_rows;
    }

    /// Returns whether the row lies inside the image.
    CMPSHIM_DEVICE bool next_gradients(Wide (&to)[kOutputs]) {
      const bool is_inside = static_cast<unsigned>(gradient_row++) < static_cast<unsigned>(params.height);
#pragma unroll
      for (int o = 0; o < kOutputs; ++o) {
        const F16::Bits* const from = params.y.data + y[o];
        load(to[o] + 1, from, is_inside);
        load_word(is_inside && has_left, reinterpret_cast<const Word*>(from) - 1, to[o][0]);
        load_word(is_inside && words > 4, reinterpret_cast<const Word*>(from) + 4, to[o][5]);
        y[o] = opaque(y[o] + params.y.row);
      }
      return is_inside;
    }

    const StripParams& params;
    int x[Inputs], y[kOutputs];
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

  /// Goes through the warp's strips. `scale_of(inputs, gradients)` gives the gradient's from a strip's first rows, and
  /// `end_run(runs)` takes each input's sums, for each output and tap.
  template <class Policy, int Inputs, class Scale, class EndRun>
  CMPSHIM_DEVICE void walk(int first_input, Scale scale_of, EndRun end_run) const {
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
      const auto scale = static_cast<Word>(pinned(scale_of(inputs[0], above)));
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
        end_run(run);
        run = {};
        of_run = 0;
      }
      end_run(run);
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
  static CMPSHIM_DEVICE int scaling_exponent(const Word (&inputs)[kInputs][4], const Wide (&gradients)[3][kOutputs]) {
    Word of_inputs = 0;
    Word of_gradients = 0;
#pragma unroll
    for (const auto& row : inputs) of_inputs = half2_largest(row, of_inputs);
    for_each_cell<3, kOutputs>([&](int r, int o) { of_gradients = half2_largest(gradients[r][o], of_gradients); });
    Word both = half2_tops(of_inputs, of_gradients);
#pragma unroll
    for (int lanes = 16; lanes > 0; lanes /= 2) both = half2_max(both, half2_across(both, lanes));
    // A NaN may leave the lanes in disagreement.
    both = warp_read(both, 0);
    const int of_input = half2_low(both) == 0 ? 0 : exponent_of(half2_low(both));
    const int of_gradient = half2_high(both) == 0 ? -6 : exponent_of(half2_high(both));
    return clamped(smaller(2 - of_input, 9) - of_gradient, 0, 15);
  }

  /// Of two lanes, each keeps the sums of `Count` of their cells.
  template <int Count>
  CMPSHIM_DEVICE void join_lanes(Word (&cells)[kPerOutput]) const {
    constexpr int kLanes = 2 * Count / kOwnCells;
    const bool is_upper = (lane_ & kLanes) != 0;
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      const Word kept = is_upper ? cells[Count + n] : cells[n];
      cells[n] = half2_join(kept, half2_across(is_upper ? cells[n] : cells[Count + n], kLanes));
    }
    if constexpr (Count > kOwnCells) join_lanes<Count / 2>(cells);
  }

  const StripParams& params_;
  int warp_ = thread_index() >> 5;
  int lane_ = thread_index() & 31;
  int part_, group_;
  int first_input_, first_output_;
};

template <bool Even>
CMPSHIM_KERNEL(32 * StripParams::kWarps, 1)
void wgrad_strips(const StripParams params) {
  const StripWarp<Even> warp(params);
  warp.clear();
  const Word doubtful = warp_ballot(warp.has_strips()) != 0 ? warp.sum_in_half2() : 0;
  // The cold code comes last, where nothing has to jump over it.
  if (!barrier_any(doubtful != 0)) [[likely]]
    return warp.store();
#pragma unroll 1
  for (int input = 0; input < StripParams::inputs(Even); ++input) {
    if (warp_ballot((doubtful >> input & 1) != 0) != 0) warp.sum_in_float(input);
  }
  barrier();
  warp.store();
}

}  // namespace cmpshim
