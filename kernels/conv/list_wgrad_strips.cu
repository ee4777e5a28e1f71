// The host side of wgrad_strips.cuh.
#include "kernels/conv/limits.hpp"
#include "kernels/conv/wgrad_strips.cuh"
#include "kernels/core/streaming.cuh"
#include "shim/ops/wgrad.hpp"

namespace cmpshim {
namespace {

/// One way to cut the images into strips, and to share those out.
struct Cut {
  /// Into about as many strips as the parts' lanes take in so many rounds.
  Cut(const ConvProblem& p, bool even, int its_parts, int rounds) : is_even(even), parts(its_parts) {
    const int height = p.axis[1].in;
    const int of_a_band = p.batch * ceil_div(p.axis[2].in, 8);
    bands = std::clamp(32 * parts * rounds / of_a_band, 1, height);
    while (is_even && height % bands != 0) --bands;
    rows = ceil_div(height, bands);
    bands = ceil_div(height, rows);
    strips = of_a_band * bands;
    run = 3 * ceil_div(rows, 3 * ceil_div(rows, StripParams::kLongestRun));
    blocks = ceil_div(p.groups * ceil_div(p.in_channels, StripParams::inputs(even)) *
                          ceil_div(p.out_channels, StripParams::kOutputs) * parts,
                      StripParams::kWarps);
  }

  /// In rows of a strip, which take as long whether it is even or not. So do starting a strip, and ending a run.
  [[nodiscard]] double time(Sms sms) const {
    const double of_strip = rows + ceil_div(rows, run) + 1;
    return ceil_div(blocks, sms.count) * (ceil_div(strips, 32 * parts) * of_strip + 1);
  }

  bool is_even;
  int parts, bands, rows, strips, run, blocks;
};

struct StripGradient {
  using OpCall = WgradCall;

  static bool supports(const WgradCall& call) {
    const ConvProblem& p = call.problem;
    const auto keeps_its_size = [](const ConvAxis& a) { return a == ConvAxis{a.in, a.in, 3, 1, 1, 1}; };
    const ConvAxis& depth = p.axis[0];
    const double weights = 1.0 * p.groups * p.out_channels * p.depth();
    return is_within_limits(p) && depth.in == 1 && depth.out == 1 && depth.filter == 1 && depth.pad == 0 &&
           keeps_its_size(p.axis[1]) && keeps_its_size(p.axis[2]) && has_runs_of(2, call) &&
           weights >= kLeastHalf2Weights && weights <= 1 << 27 && is_short(input_span(call)) &&
           is_short(output_span(call)) && is_short(filter_span(call));
  }

  static Work work(const WgradCall& call, Sms sms) {
    constexpr double kOfRow = 32 * 8 * StripParams::inputs(true) * StripParams::kOutputs * StripParams::kTaps;
    const Cut cut = best_cut(call, sms);
    Work work = streaming_work(least_bytes(call.problem), 0);
    add_arithmetic<F16, Half2Policy>(work, cut.time(sms) * sms.count * StripParams::kWarps * kOfRow, 8 * 16 * cut.run,
                                     0);
    work.efficiency = 0.75;
    return work;
  }

  /// The fp32 path sums a run, then the runs of a lane, the lanes and the parts.
  static double error_factor(const Call& call) {
    constexpr int kRun = StripParams::kLongestRun;
    const auto runs = static_cast<double>(std::get<WgradCall>(call).problem.pixels()) / 32 + 1;
    return half2_error(4 * kRun + StripParams::kHalf2Joins, 8 * kRun + runs + 5 + StripParams::kWarps);
  }

  static int queue(const WgradCall& call, Scratch /*scratch*/) {
    const ConvProblem& p = call.problem;
    const Cut cut = best_cut(call, multiprocessors());
    const auto narrow = [](std::int64_t step) { return static_cast<int>(step); };
    const auto planes = [&](const void* data, int channels, const TensorStrides& s) {
      return StripParams::Planes{static_cast<const F16::Bits*>(data), channels, narrow(s.n), narrow(s.c), s.space[1]};
    };
    const StripParams params{.parts = Divisor(cut.parts),
                             .output_sets = Divisor(ceil_div(p.out_channels, StripParams::kOutputs)),
                             .input_sets = Divisor(ceil_div(p.in_channels, StripParams::inputs(cut.is_even))),
                             .columns = Divisor(ceil_div(p.axis[2].in, 8)),
                             .bands = Divisor(cut.bands),
                             .strips = call.alpha == 0 ? 0 : cut.strips,
                             .rows = cut.rows,
                             .run = cut.run,
                             .groups = p.groups,
                             .height = p.axis[1].in,
                             .width = p.axis[2].in,
                             .alpha = call.alpha,
                             .beta = call.beta,
                             .x = planes(call.x, p.in_channels, p.x),
                             .y = planes(call.y, p.out_channels, p.y),
                             .w = static_cast<F16::Bits*>(call.result()) + p.w_origin,
                             .w_group = narrow(p.w_group),
                             .w_output = narrow(p.w.n),
                             .w_input = narrow(p.w.c),
                             .w_row = narrow(p.w.space[1]),
                             .w_column = narrow(p.w.space[2])};
    return launch(cut.is_even ? wgrad_strips<true> : wgrad_strips<false>, cut.blocks, 32 * StripParams::kWarps,
                  call.stream, params);
  }

 private:
  static bool is_short(Span span) { return span.end - span.begin < std::int64_t{1} << 31; }

  /// Whether the rows of both tensors are whole aligned runs of so many pixels.
  static bool has_runs_of(int pixels, const WgradCall& call) {
    const ConvProblem& p = call.problem;
    const auto fits = [&](const void* data, const TensorStrides& s) {
      return s.space[2] == 1 && (s.n | s.c | s.space[1] | p.axis[2].in) % pixels == 0 &&
             reinterpret_cast<std::uintptr_t>(data) % (sizeof(F16::Bits) * pixels) == 0;
    };
    return fits(call.x, p.x) && fits(call.y, p.y);
  }

  static Cut best_cut(const WgradCall& call, Sms sms) {
    Cut best(call.problem, has_runs_of(8, call), 1, 1);
    for (const bool even : {has_runs_of(8, call), false}) {
      for (int parts = 1; parts <= StripParams::kWarps; parts *= 2) {
        for (const int rounds : {1, 2, 3, 5})
          best = std::min(best, Cut(call.problem, even, parts, rounds),
                          [&](const Cut& a, const Cut& b) { return a.time(sms) < b.time(sms); });
      }
    }
    return best;
  }
};

}  // namespace

Candidate strip_wgrad_candidate() {
  Candidate c = candidate_of<StripGradient>(Op::conv, DType::f16, "conv_wgrad_half2_3x3");
  c.needs = families({PolicyTraits<Half2Policy>::kFamily});
  c.precision = Precision::balanced;
  c.error_factor = StripGradient::error_factor;
  return c;
}

}  // namespace cmpshim
