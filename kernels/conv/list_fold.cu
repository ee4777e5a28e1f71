// Convolution as a product and a fold, for transposed layers and for those with too few output channels to fill a tile.
//
// One GEMM sums over the input channels, for every input pixel, output channel and tap. Each output then adds up those
// sums that reach it. Scratch holds the filter as a matrix, [input channel][output channel, tap], and then the sums.
#include "kernels/conv/candidates.hpp"
#include "kernels/conv/limits.hpp"
#include "kernels/conv/outputs.cuh"
#include "kernels/core/accounting.cuh"
#include "kernels/core/tiles.cuh"
#include "kernels/gemm/candidates.hpp"

namespace cmpshim {

inline constexpr int kFoldThreads = 256;

struct FoldParams {
  ConvParams conv;
  Grid taps;
  Divisor columns;  ///< of the filter's matrix, with their padding
  Divisor fastest;  ///< of the outputs' pixels and channels, whichever is contiguous
  Divisor strides[kAxes];
  void* filter;
  const float* sums;
  Strides of_sums;  ///< a row for each pixel of an image
};

template <class Bits>
CMPSHIM_KERNEL(kFoldThreads, 1)
void fold_filter(const FoldParams params) {
  const ConvCall& call = params.conv.call;
  const ConvProblem& p = call.problem;
  const int index = static_cast<int>(block_index()) * kFoldThreads + thread_index();
  int channel = index;
  Pixel tap = params.taps[params.columns.take(channel)];
  tap.image = smaller(tap.image, p.out_channels - 1);  // zeros in the padding would keep the range guard busy
  if (channel >= p.in_channels) return;
  const Bits* const w = static_cast<const Bits*>(call.w) + p.w_origin + channel * p.w.c;
  static_cast<Bits*>(params.filter)[index] = load_readonly(w + tap.offset(p.w));
}

/// f(an input pixel, the number of the tap that takes it to `output`, whether it is in the image and not the padding)
template <class F>
CMPSHIM_DEVICE void for_each_source(const FoldParams& params, const Pixel& output, F f) {
  const ConvProblem& p = params.conv.call.problem;
  Pixel first{output.image, {}};
  int first_tap[kAxes] = {};
  int tap_step[kAxes];
  int step[kAxes];
#pragma unroll
  for (int a = 0; a < kAxes; ++a) {
    const ConvAxis& axis = p.axis[a];
    tap_step[a] = p.transposed ? axis.stride : 1;
    step[a] = p.transposed ? -1 : axis.dilation;
    first.at[a] = p.transposed ? output.at[a] + axis.pad : output.at[a] * axis.stride - axis.pad;
    if (p.transposed) first_tap[a] = params.strides[a].take(first.at[a]);
  }
  Pixel in = first;
#pragma unroll 1
  for (int deep = first_tap[0]; deep < p.axis[0].filter; deep += tap_step[0], in.at[0] += step[0]) {
    in.at[1] = first.at[1];
#pragma unroll 1
    for (int high = first_tap[1]; high < p.axis[1].filter; high += tap_step[1], in.at[1] += step[1]) {
      in.at[2] = first.at[2];
#pragma unroll 4
      for (int wide = first_tap[2]; wide < p.axis[2].filter; wide += tap_step[2], in.at[2] += step[2])
        f(in, (deep * p.axis[1].filter + high) * p.axis[2].filter + wide, is_inside(p, in, {}, &ConvAxis::in));
    }
  }
}

template <class T, class Policy>
CMPSHIM_KERNEL(kFoldThreads, 1)
void fold_sums(const FoldParams params) {
  const ConvProblem& p = params.conv.call.problem;
  int slow = static_cast<int>(block_index()) * kFoldThreads + thread_index();
  const int fast = params.fastest.take(slow);
  const int pixel = p.y.c == 1 ? slow : fast;
  const int channel = p.y.c == 1 ? fast : slow;
  if (pixel >= p.pixels() || channel >= p.out_channels) return;
  const Pixel output = params.conv.outputs[pixel];
  const int first_column = channel * static_cast<int>(p.taps());

  const Strides& s = params.of_sums;
  const float* const sums = params.sums + output.image * s.batch;
  float total = 0;
  for_each_source(params, output, [&](const Pixel& in, int tap, bool inside) {
    const float* const column = sums + (first_column + tap) * static_cast<int>(s.col);
    const int place = (in.at[0] * p.axis[1].in + in.at[1]) * p.axis[2].in + in.at[2];
    total = add(total, inside ? load_readonly(column + place * static_cast<int>(s.row)) : 0);
  });

  // The product could not know that its error might carry this output over the top of its type.
  if (kIsHalf2<Policy> && !(fabsf(total) < trusted_limit(T::kType, params.conv.call.alpha))) {
    total = 0;
    for_each_source(params, output, [&](const Pixel& in, int tap, bool inside) {
      const auto* const w = static_cast<const typename T::Bits*>(params.filter) + first_column + tap;
      float sum = 0;
#pragma unroll 1
      for (int c = 0; inside && c < p.in_channels; ++c) {
        sum = SplitPolicy::mul_add(to_float<T>(params.conv.x<T>(0)[in.offset(p.x) + c * p.x.c]),
                                   to_float<T>(w[c * params.columns.value]), sum);
      }
      total = add(total, sum);
    });
  }
  epilogue_of(params.conv, 0).template store<Policy>(pixel, channel, total);
}

namespace {

/// The sizes and the pieces of a fold, which are the same for any arithmetic.
struct FoldPlan {
  /// The kernels index scratch and a piece's outputs in 32 bits.
  static constexpr std::size_t kMostBytes = std::size_t{1} << 30;
  static constexpr int kMostOutChannels = 16;

  const ConvCall& call;
  const ConvProblem& p = call.problem;

  [[nodiscard]] std::int64_t columns() const { return p.taps() * p.out_channels; }
  [[nodiscard]] std::int64_t image_pixels() const { return std::int64_t{p.axis[0].in} * p.axis[1].in * p.axis[2].in; }
  [[nodiscard]] std::size_t filter_bytes() const { return padded(columns()) * p.in_channels * size_of(p.type); }
  [[nodiscard]] double bytes() const {
    const double sums = 1.0 * p.batch * padded(columns()) * padded(image_pixels());
    return filter_bytes() + sizeof(float) * sums;
  }
  [[nodiscard]] bool fits(std::size_t scratch) const {
    return bytes() <= static_cast<double>(std::min(scratch, kMostBytes)) && p.pixels() * p.out_channels <= 1 << 30;
  }

  static std::int64_t padded(std::int64_t count) { return ceil_div<std::int64_t>(count, 8) * 8; }

  /// Between neighbouring pixels of X, if an image's are evenly spaced, or else 0.
  [[nodiscard]] std::int64_t pixel_step() const {
    std::int64_t step = 0;
    std::int64_t count = 1;
    for (int a = kAxes - 1; a >= 0; count *= p.axis[a].in, --a) {
      if (p.axis[a].in == 1) continue;
      if (count == 1) step = p.x.space[a];
      if (p.x.space[a] != step * count) return 0;
    }
    return count == 1 ? 1 : step;
  }

  [[nodiscard]] bool suits() const {
    ConvProblem plain = p;
    plain.transposed = false;
    const auto is_simple = [](const ConvAxis& a) { return a.dilation == 1 && a.pad >= 0; };
    return p.groups == 1 && call.alpha != 0 && p.taps() > 1 && is_within_limits(plain) && columns() <= 1 << 30 &&
           pixel_step() != 0 &&
           (p.transposed ? std::ranges::all_of(p.axis, is_simple) : p.out_channels <= kMostOutChannels);
  }

  /// Neighbouring outputs take neighbouring taps under a long stride, and else neighbouring pixels.
  [[nodiscard]] bool has_taps_contiguous() const { return p.transposed && p.axis[2].stride >= 8; }

  [[nodiscard]] Strides of_sums() const {
    const std::int64_t image = padded(columns()) * padded(image_pixels());
    return has_taps_contiguous() ? Strides{padded(columns()), 1, image} : Strides{1, padded(image_pixels()), image};
  }

  [[nodiscard]] GemmCall product(void* scratch) const {
    GemmCall g = packed_gemm(p.type, image_pixels(), padded(columns()), p.in_channels, p.batch);
    g.problem.a = {pixel_step(), p.x.c, p.x.n};
    g.problem.b = {1, padded(columns()), 0};
    g.problem.c = g.problem.d = of_sums();
    g.problem.output = DType::f32;
    g.a = call.x;
    g.b = g.d = scratch;
    advance(g.d, static_cast<std::int64_t>(filter_bytes()));
    g.stream = call.stream;
    return has_taps_contiguous() ? g : transposed(g);
  }

  /// The first axis along which there is more than one input or output. Only a cut across it keeps `pixel_step`.
  [[nodiscard]] int outer_axis() const {
    int a = 0;
    while (a < kAxes - 1 && p.axis[a].in == 1 && p.axis[a].out == 1) ++a;
    return a;
  }

  /// So many images, or if there is one, so many outputs along the outer axis, with the inputs that reach them.
  [[nodiscard]] ConvCall part(int first, int count) const {
    ConvCall part = call;
    const int a = outer_axis();
    const auto skip = [&](auto& pointer, const TensorStrides& s, std::int64_t steps) {
      advance(pointer, steps * (p.batch > 1 ? s.n : s.space[a]) * size_of(p.type));
    };
    skip(part.y, p.y, first);
    skip(part.z, p.z, first);
    if (p.batch > 1) {
      skip(part.x, p.x, first);
      part.problem.batch = count;
      return part;
    }
    ConvAxis& axis = part.problem.axis[a];
    const int reach = (axis.filter - 1) * axis.dilation;
    const int lowest = p.transposed ? (first + axis.pad - reach) / axis.stride : first * axis.stride - axis.pad;
    const int highest =
        p.transposed ? (first + count - 1 + axis.pad) / axis.stride : lowest + (count - 1) * axis.stride + reach;
    const int skipped = std::clamp(lowest, 0, axis.in - 1);
    skip(part.x, p.x, skipped);
    axis.in = std::clamp(highest, skipped, axis.in - 1) - skipped + 1;
    axis.out = count;
    axis.pad += p.transposed ? first - skipped * axis.stride : skipped - first * axis.stride;
    return part;
  }

  /// The inputs along the outer axis that a piece may need. A shorter piece would mostly repeat its neighbours' sums.
  [[nodiscard]] ConvCall least_piece() const {
    ConvCall piece = call;
    piece.problem.batch = 1;
    ConvAxis& axis = piece.problem.axis[outer_axis()];
    const std::int64_t reach = p.transposed ? axis.filter / axis.stride + 2 : (axis.filter - 1) * axis.dilation + 1;
    axis.in = static_cast<int>(std::min<std::int64_t>(axis.in, 4 * reach));
    axis.out = 1;
    return piece;
  }
};

template <class T, class Policy>
struct FoldedConv {
  static Candidate candidate() {
    Candidate c = describe_candidate<T, Policy>(Op::conv, std::string("conv_") + PolicyTraits<Policy>::kName + "_fold",
                                                kIsHalf2<Policy> ? Precision::balanced : Precision::exact);
    c.supports = [](const Call& call) {
      const FoldPlan plan{std::get<ConvCall>(call)};
      return plan.suits() && plan.p.taps() <= kLongestPlainSum && gemm_for(plan, Sms()).supports(plan.product(nullptr));
    };
    c.error_factor = [](const Call& call) {
      const FoldPlan plan{std::get<ConvCall>(call)};
      const double of_sums = kIsHalf2<Policy>
                                 ? KernelTraits<T, Half2Policy, Tile64x64, 3>::error_factor(plan.p.in_channels)
                                 : float_error(plan.p.in_channels + 2);
      return (1 + of_sums) * (1 + float_error(static_cast<double>(plan.p.taps()))) - 1;
    };
    c.scratch = [](const Call& call, std::size_t limit) -> std::size_t {
      const FoldPlan plan{std::get<ConvCall>(call)};
      if (plan.fits(limit)) return static_cast<std::size_t>(plan.bytes());
      return FoldPlan{plan.least_piece()}.fits(limit) ? std::min(limit, FoldPlan::kMostBytes) : 0;
    };
    c.work = [](const Call& call, Sms sms) { return work({std::get<ConvCall>(call)}, sms); };
    c.launch = [](const Call& call, Scratch scratch) {
      const FoldPlan plan{std::get<ConvCall>(call)};
      const FoldParams params = params_of(plan, scratch);
      const std::int64_t blocks = ceil_div<std::int64_t>(params.columns.value * plan.p.in_channels, kFoldThreads);
      const int error = launch(fold_filter<typename T::Bits>, blocks, kFoldThreads, plan.call.stream, params);
      // One kernel serves all pieces, so that only the first can fail to load it.
      return error != 0 ? error : queue(plan, gemm_for(plan, multiprocessors()), scratch);
    };
    return c;
  }

 private:
  static const Candidate& gemm_for(const FoldPlan& plan, Sms sms) {
    const GemmCall product = plan.product(nullptr);
    if (kIsHalf2<Policy>) {
      return inner_gemm(
          product, sms,
          {"f16_half2_128x64", "f16_half2_64x64", "f16_half2_32x64", "bf16_half2_64x64", "bf16_half2_32x64"});
    }
    return inner_gemm(product, sms,
                      {"f16_split_64x64", "f16_split_32x64", "bf16_split_64x64", "bf16_split_32x64", "f32_split_128x64",
                       "f32_split_64x64", "f32_split_32x64"});
  }

  /// The fold does not overlap with the product. Each sum that it moves costs about as much as 60 instructions.
  static Work work(const FoldPlan& plan, Sms sms) {
    Work work = gemm_for(plan, sms).work(plan.product(nullptr), sms);
    work.operations[PolicyTraits<Policy>::kFamily] += 60 * plan.bytes() / sizeof(float) * work.efficiency;
    work.bytes_apart = plan.bytes();
    work.latency *= 3;
    return work;
  }

  static FoldParams params_of(const FoldPlan& plan, Scratch scratch) {
    const ConvProblem& p = plan.p;
    return {ConvParams(plan.call),
            grid_of(p, &ConvAxis::filter),
            Divisor(FoldPlan::padded(plan.columns())),
            Divisor(p.y.c == 1 ? p.out_channels : p.pixels()),
            {Divisor(p.axis[0].stride), Divisor(p.axis[1].stride), Divisor(p.axis[2].stride)},
            scratch.data,
            static_cast<const float*>(plan.product(scratch.data).d),
            plan.of_sums()};
  }

  static int queue(const FoldPlan& plan, const Candidate& gemm, Scratch scratch) {
    const ConvProblem& p = plan.p;
    if (!plan.fits(scratch.bytes)) {
      const int all = p.batch > 1 ? p.batch : p.axis[plan.outer_axis()].out;
      const int error = all == 1 ? 0 : queue({plan.part(0, all / 2)}, gemm, scratch);
      return error != 0 ? error : queue({plan.part(all / 2, all - all / 2)}, gemm, scratch);
    }
    if (const int error = gemm.launch(plan.product(scratch.data), {})) return error;
    return launch(fold_sums<T, Policy>, ceil_div<std::int64_t>(p.pixels() * p.out_channels, kFoldThreads), kFoldThreads,
                  plan.call.stream, params_of(plan, scratch));
  }
};

}  // namespace

std::vector<Candidate> folded_conv_candidates() {
  return of_generation(1, {FoldedConv<F16, Half2Policy>::candidate(), FoldedConv<BF16, Half2Policy>::candidate(),
                           FoldedConv<F16, SplitPolicy>::candidate(), FoldedConv<BF16, SplitPolicy>::candidate(),
                           FoldedConv<F32, SplitPolicy>::candidate()});
}

}  // namespace cmpshim
