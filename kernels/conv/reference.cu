// Sampled outputs in fp64, against which the tuner checks each kernel.
#include "kernels/conv/wgrad.cuh"
#include "kernels/core/product_reference.cuh"

namespace cmpshim {

/// Visits this thread's share of X or Y. Each warp takes lines along the last axis, for each place in front of it.
template <class Visit>
CMPSHIM_DEVICE void scan_images(const ConvProblem& p, const void* data, const TensorStrides& s, int group_channels,
                                int ConvAxis::* extent, std::int64_t thread, int threads, Visit visit) {
  const std::int64_t channels = std::int64_t{p.groups} * group_channels;
  const std::int64_t lines = p.batch * channels * (p.axis[0].*extent) * (p.axis[1].*extent);
  for (std::int64_t line = thread / 32; line < lines; line += threads / 32) {
    std::int64_t rest = line;
    const auto take = [&](std::int64_t size) {
      const std::int64_t digit = rest % size;
      rest /= size;
      return digit;
    };
    std::int64_t start = take(p.axis[1].*extent) * s.space[1];
    start += take(p.axis[0].*extent) * s.space[0];
    start += take(channels) * s.c;
    start += rest * s.n;
    for (std::int64_t i = thread % 32; i < p.axis[2].*extent; i += 32)
      visit(load_element(data, p.type, start + i * s.space[2]));
  }
}

/// It works on the call as it came, and so also checks how a transposed one is cut into phases.
struct ConvView {
  explicit ConvView(const ConvCall& call) : conv(call), taps(grid_of(call.problem, &ConvAxis::filter)) {}
  ConvParams conv;
  Grid taps;  ///< its "image" is the input channel

  static std::size_t trial_bytes(const ConvCall& call);
  static int redirect(ConvCall& call, void* scratch);

  CMPSHIM_DEVICE std::int64_t depth() const { return conv.call.problem.depth(); }
  CMPSHIM_DEVICE int group_of(unsigned sample) const {
    return static_cast<int>(sampled_position(sample, 2, conv.call.problem.groups));
  }

  CMPSHIM_DEVICE Sampled<ConvLayout<false>> output(unsigned sample) const {
    const ConvProblem& p = conv.call.problem;
    return {epilogue_of(conv, group_of(sample)), static_cast<int>(sampled_position(sample, 0, p.pixels())),
            static_cast<int>(sampled_position(sample, 1, p.out_channels))};
  }

  CMPSHIM_DEVICE double term(unsigned sample, std::int64_t k) const {
    const ConvProblem& p = conv.call.problem;
    const auto at = output(sample);
    Pixel tap = taps[static_cast<int>(k)];
    const int channel = tap.image;
    tap.image = at.col;
    Pixel input = conv.outputs[at.row];
#pragma unroll
    for (int a = 0; a < kAxes; ++a) {
      const ConvAxis& axis = p.axis[a];
      const int shift = tap.at[a] * axis.dilation - axis.pad;
      if (p.transposed && (input.at[a] - shift) % axis.stride != 0) return 0;
      input.at[a] = p.transposed ? (input.at[a] - shift) / axis.stride : input.at[a] * axis.stride + shift;
    }
    if (!is_inside(p, input, {}, &ConvAxis::in)) return 0;
    const int group = group_of(sample);
    const double x = load_element(conv.call.x, p.type, input.offset(p.x) + (group * p.in_channels + channel) * p.x.c);
    return mul(x, double{load_element(conv.call.w, p.type,
                                      p.w_origin + group * p.w_group + tap.offset(p.w) + channel * p.w.c)});
  }

  template <class Visit>
  CMPSHIM_DEVICE void scan(std::int64_t thread, int threads, Visit visit) const {
    const ConvProblem& p = conv.call.problem;
    scan_images(p, conv.call.x, p.x, p.in_channels, &ConvAxis::in, thread, threads,
                [&](float value) { visit(value, kNonzeroInFirst); });
    for (std::int64_t row = thread / 32; row < std::int64_t{p.groups} * p.out_channels; row += threads / 32) {
      const std::int64_t start = p.w_origin + row / p.out_channels * p.w_group + row % p.out_channels * p.w.n;
      for (auto k = static_cast<int>(thread % 32); k < depth(); k += 32) {
        Pixel tap = taps[k];
        const std::int64_t channel = tap.image * p.w.c;
        tap.image = 0;
        visit(load_element(conv.call.w, p.type, start + channel + tap.offset(p.w)), kNonzeroInSecond);
      }
    }
  }
};

std::size_t ConvView::trial_bytes(const ConvCall& call) {
  const Span span = output_span(call);
  return span.end - span.begin + kScratchAlignment;
}

int ConvView::redirect(ConvCall& call, void* scratch) {
  const bool z_is_y = call.z == call.y;
  call.y = place_in_scratch(scratch, call.y, output_span(call));
  if (z_is_y) call.z = call.y;
  return 0;
}

Reference conv_reference() { return product_reference<ConvView, ConvCall>(); }

/// It finds its terms from the definition, and not as the kernels do.
struct WgradView {
  explicit WgradView(const WgradCall& call) : params(call), outputs(grid_of(call.problem, &ConvAxis::out)) {}
  WgradParams params;
  Grid outputs;

  static std::size_t trial_bytes(const WgradCall& call) {
    const Span span = filter_span(call);
    return span.end - span.begin + kScratchAlignment;
  }

  static int redirect(WgradCall& call, void* scratch) {
    call.w = place_in_scratch(scratch, call.w, filter_span(call));
    return 0;
  }

  CMPSHIM_DEVICE std::int64_t depth() const { return params.call.problem.pixels(); }

  CMPSHIM_DEVICE Sampled<FilterLayout> output(unsigned sample) const {
    const ConvProblem& p = params.call.problem;
    return {epilogue_of(params, static_cast<int>(sampled_position(sample, 2, p.groups))),
            static_cast<int>(sampled_position(sample, 0, p.out_channels)),
            static_cast<int>(sampled_position(sample, 1, p.depth()))};
  }

  CMPSHIM_DEVICE double term(unsigned sample, std::int64_t k) const {
    const ConvProblem& p = params.call.problem;
    const auto at = output(sample);
    const std::int64_t group = at.epilogue.layout.group;
    const Pixel tap = params.input.tap_of(at.col);
    const Pixel pixel = outputs[static_cast<int>(k)];
    Pixel input = pixel;
#pragma unroll
    for (int a = 0; a < kAxes; ++a)
      input.at[a] = pixel.at[a] * p.axis[a].stride + tap.at[a] * p.axis[a].dilation - p.axis[a].pad;
    if (!is_inside(p, input, {}, &ConvAxis::in)) return 0;
    const double x =
        load_element(params.call.x, p.type, input.offset(p.x) + (group * p.in_channels + tap.image) * p.x.c);
    return mul(
        x, double{load_element(params.call.y, p.type, pixel.offset(p.y) + (group * p.out_channels + at.row) * p.y.c)});
  }

  template <class Visit>
  CMPSHIM_DEVICE void scan(std::int64_t thread, int threads, Visit visit) const {
    const ConvProblem& p = params.call.problem;
    scan_images(p, params.call.x, p.x, p.in_channels, &ConvAxis::in, thread, threads,
                [&](float value) { visit(value, kNonzeroInFirst); });
    scan_images(p, params.call.y, p.y, p.out_channels, &ConvAxis::out, thread, threads,
                [&](float value) { visit(value, kNonzeroInSecond); });
  }
};

Reference wgrad_reference() { return product_reference<WgradView, WgradCall>(); }

}  // namespace cmpshim
