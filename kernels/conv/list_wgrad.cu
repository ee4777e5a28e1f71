// The host side of a filter's gradient.
#include "kernels/conv/limits.hpp"
#include "kernels/conv/wgrad.cuh"
#include "kernels/core/accounting.cuh"
#include "kernels/core/tiles.cuh"

namespace cmpshim {
namespace {

/// Whether the filter's taps and channels lie in the order of the windows, in aligned fours.
bool stores_quads(const WgradParams& params) {
  const ConvProblem& p = params.call.problem;
  const bool channels_inside = params.input.wide == Windows::Wide::along_channels;
  bool in_order = p.in_channels == 1 || p.w.c == (channels_inside ? 1 : p.taps());
  std::int64_t step = channels_inside ? p.in_channels : 1;
  for (int a = kAxes - 1; a >= 0; step *= p.axis[a--].filter)
    in_order = in_order && (p.axis[a].filter == 1 || p.w.space[a] == step);
  return in_order && (p.w_origin | p.w_group | p.w.n) % 4 == 0 &&
         reinterpret_cast<std::uintptr_t>(params.call.w) % (4 * size_of(p.type)) == 0;
}

template <class T, class Policy, class Tile, int RunStages = 1>
struct Wgrad {
  /// A small filter has few tiles, and each sums over every pixel.
  static constexpr int kMostWgradParts = 256;
  using Traits = KernelTraits<T, Policy, Tile, RunStages, kMostWgradParts>;

  static void add_to(std::vector<Candidate>& list) {
    Candidate c = describe_candidate<T, Policy>(Op::conv, "conv_wgrad_" + Traits::name(), Traits::kPrecision);
    c.supports = [](const Call& call) {
      const ConvProblem& p = problem(call);
      // Half2 adds to its fp32 sums once a run, and a 16-bit output hides what its guard's long sums lose.
      const std::int64_t longest = kIsHalf2<Policy> ? kLargestExtent : Traits::kLongestSum;
      return is_within_limits(p) && padded_pixels(p) <= longest && tiles(p) <= kLargestGrid && Windows::can_address(p);
    };
    c.error_factor = [](const Call& call) { return Traits::error_factor(padded_pixels(problem(call))); };
    c.work = [](const Call& call, Sms sms) { return work(problem(call), sms, 0); };
    c.launch = [](const Call& call, Scratch scratch) { return queue(std::get<WgradCall>(call), scratch); };
    list.push_back(c);

    c.name += "_splitk";
    c.error_factor = [](const Call& call) { return Traits::split_error_factor(padded_pixels(problem(call))); };
    c.work = [](const Call& call, Sms sms) { return work(problem(call), sms, SIZE_MAX); };
    c.scratch = [](const Call& call, std::size_t limit) {
      return Traits::scratch(tiles(problem(call)), padded_pixels(problem(call)), limit);
    };
    list.push_back(c);
  }

 private:
  static const ConvProblem& problem(const Call& call) { return std::get<WgradCall>(call).problem; }
  static std::int64_t tile_rows(const ConvProblem& p) { return ceil_div<std::int64_t>(p.depth(), Tile::kRows); }
  static std::int64_t tile_cols(const ConvProblem& p) { return ceil_div(p.out_channels, Tile::kCols); }
  static std::int64_t tiles(const ConvProblem& p) { return p.groups * tile_rows(p) * tile_cols(p); }

  static Work work(const ConvProblem& p, Sms sms, std::size_t scratch) {
    Work work = Traits::work(tiles(p), padded_pixels(p), sms, scratch);
    work.efficiency *= 0.85;
    work.bytes = least_bytes(p);
    return work;
  }

  static int queue(const WgradCall& call, Scratch scratch) {
    WgradParams params(call);
    params.quads = stores_quads(params);
    params.tile_rows = Divisor(tile_rows(call.problem));
    params.tile_cols = Divisor(tile_cols(call.problem));
    return Traits::Plan::for_this_device(tiles(call.problem), params.depth, scratch.bytes)
        .queue(conv_wgrad<T, Policy, Tile, RunStages>, params, scratch.data, call.stream);
  }
};

}  // namespace

std::vector<Candidate> wgrad_candidates() {
  std::vector<Candidate> list;
  Wgrad<F16, Half2Policy, Tile64x64, 3>::add_to(list);
  Wgrad<BF16, Half2Policy, Tile64x64, 3>::add_to(list);
  Wgrad<F16, Half2Policy, Half2Tile64x128, 3>::add_to(list);
  Wgrad<BF16, Half2Policy, Half2Tile64x128, 3>::add_to(list);
  Wgrad<F32, SplitPolicy, Tile64x64>::add_to(list);
  // These sum on two levels, and so over any number of pixels.
  Wgrad<F16, SplitPolicy, Tile32x64>::add_to(list);
  Wgrad<BF16, SplitPolicy, Tile32x64>::add_to(list);
  Wgrad<F32, SplitPolicy, Tile32x64>::add_to(list);
  return of_generation(3, list);
}

}  // namespace cmpshim
