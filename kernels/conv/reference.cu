#include "kernels/conv/outputs.cuh"
#include "kernels/core/product_reference.cuh"

namespace cmpshim {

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
    // Each warp takes lines along the last axis, for each place in front of it.
    const std::int64_t channels = std::int64_t{p.groups} * p.in_channels;
    const std::int64_t lines = p.batch * channels * p.axis[0].in * p.axis[1].in;
    for (std::int64_t line = thread / 32; line < lines; line += threads / 32) {
      std::int64_t rest = line;
      const auto take = [&](std::int64_t size) {
        const std::int64_t digit = rest % size;
        rest /= size;
        return digit;
      };
      std::int64_t start = take(p.axis[1].in) * p.x.space[1];
      start += take(p.axis[0].in) * p.x.space[0];
      start += take(channels) * p.x.c;
      start += rest * p.x.n;
      for (std::int64_t i = thread % 32; i < p.axis[2].in; i += 32)
        visit(load_element(conv.call.x, p.type, start + i * p.x.space[2]), kNonzeroInFirst);
    }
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

}  // namespace cmpshim
