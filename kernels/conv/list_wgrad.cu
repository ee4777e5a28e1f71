// The host side of a filter's gradient.
#include <utility>

#include "kernels/conv/limits.hpp"
#include "kernels/conv/wgrad.cuh"
#include "kernels/core/accounting.cuh"
#include "kernels/core/packing.cuh"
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
    Candidate c = describe("");
    c.error_factor = [](const Call& call) { return Traits::error_factor(padded_pixels(problem(call))); };
    c.work = [](const Call& call, Sms sms) { return work(problem(call), sms, 0); };
    c.launch = queue_unpacked;
    list.insert(list.end(), {c, splitting_k()});
  }

  static Candidate splitting_k() {
    Candidate split = describe("_splitk");
    split.launch = queue_unpacked;
    split.work = [](const Call& call, Sms sms) { return work(problem(call), sms, SIZE_MAX); };
    split.scratch = [](const Call& call, std::size_t limit) {
      return Traits::scratch(tiles(problem(call)), padded_pixels(problem(call)), limit);
    };
    return split;
  }

 protected:
  static Candidate describe(const std::string& suffix) {
    Candidate c = describe_candidate<T, Policy>(Op::conv, "conv_wgrad_" + Traits::name() + suffix, Traits::kPrecision);
    c.supports = [](const Call& call) {
      const ConvProblem& p = problem(call);
      // Half2 adds to its fp32 sums once a run, and a 16-bit output hides what its guard's long sums lose.
      const std::int64_t longest = kIsHalf2<Policy> ? kLargestExtent : Traits::kLongestSum;
      if (kIsHalf2<Policy> && 1.0 * p.groups * p.out_channels * p.depth() < kLeastHalf2Weights) return false;
      return is_within_limits(p) && padded_pixels(p) <= longest && tiles(p) <= kLargestGrid && Windows::can_address(p);
    };
    c.error_factor = [](const Call& call) { return Traits::split_error_factor(padded_pixels(problem(call))); };
    return c;
  }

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

  static WgradParams params_of(const Call& call) {
    WgradParams params(std::get<WgradCall>(call));
    params.quads = stores_quads(params);
    params.tile_rows = Divisor(tile_rows(problem(call)));
    params.tile_cols = Divisor(tile_cols(problem(call)));
    return params;
  }

  static int queue_unpacked(const Call& call, Scratch scratch) { return multiply<false>(params_of(call), scratch); }

  template <bool Packed>
  static int multiply(const WgradParams& params, Scratch scratch) {
    const std::int64_t count =
        std::int64_t{params.call.problem.groups} * params.tile_rows.value * params.tile_cols.value;
    return Traits::Plan::for_this_device(count, params.depth, scratch.bytes)
        .queue(conv_wgrad<T, Policy, Tile, RunStages, Packed>, params, scratch.data, params.call.stream);
  }
};

/// It gathers each window once. A filter that is too large for its scratch goes in pieces of rows.
template <class T, class Tile>
struct PackedWgrad : Wgrad<T, Half2Policy, Tile, 3> {
  using Base = Wgrad<T, Half2Policy, Tile, 3>;
  using Traits = typename Base::Traits;

  static Candidate candidate() {
    Candidate c = Base::describe("_packed");
    c.work = [](const Call& call, Sms sms) {
      const ConvProblem& p = Base::problem(call);
      Work work = Traits::template work<F16>(Base::tiles(p), padded_pixels(p), sms, SIZE_MAX);
      packing(p, Base::tile_rows(p)).add_to(work);
      return work;
    };
    c.scratch = scratch;
    c.launch = queue;
    return c;
  }

 private:
  static PackingPlan<Tile> packing(const ConvProblem& p, std::int64_t tile_rows) {
    return {p.groups, tile_rows, Base::tile_cols(p), padded_pixels(p)};
  }

  static std::size_t scratch(const Call& call, std::size_t limit) {
    const ConvProblem& p = Base::problem(call);
    if (const std::size_t packed = packing(p, Base::tile_rows(p)).bytes(); packed <= limit)
      return packed + Traits::Plan::for_this_device(Base::tiles(p), padded_pixels(p), limit - packed).bytes();
    // Each piece packs the gradient again, so the input's part must not be the smaller.
    return rows_at_once(p, limit) < Base::tile_cols(p) ? 0 : limit;
  }

  /// Of equal pieces, which leave some room for the parts of K unless there is only one. 0 if none fits.
  static std::int64_t rows_at_once(const ConvProblem& p, std::size_t limit) {
    const std::int64_t rows = Base::tile_rows(p);
    if (packing(p, rows).bytes() <= limit) return rows;
    std::int64_t most = 0;
    while (packing(p, most + 1).bytes() <= limit - limit / 8) ++most;
    return most == 0 ? 0 : ceil_div(rows, ceil_div(rows, most));
  }

  static int queue(const Call& call, Scratch scratch) {
    const ConvProblem& p = Base::problem(call);
    WgradParams params = Base::params_of(call);
    const std::int64_t at_once = rows_at_once(p, scratch.bytes);
    int error = 0;
    for (std::int64_t first = 0; first < Base::tile_rows(p) && error == 0; first += at_once) {
      const PackingPlan<Tile> plan = packing(p, std::min(at_once, Base::tile_rows(p) - first));
      params.first_row = static_cast<int>(first * Tile::kRows);
      params.tile_rows = Divisor(plan.tile_rows);
      params.packing = plan.in(scratch);
      error = queue_packing<T>(params, plan);
      if (error == 0) error = Base::template multiply<true>(params, plan.rest_of(scratch));
    }
    return error;
  }
};

int exchanged_pad(const ConvAxis& axis) { return (axis.filter - 1) * axis.dilation - axis.pad; }

/// With a stride of 1, the same sums run over the input's pixels, against windows of the output's gradient.
WgradCall exchanged(const Call& given) {
  WgradCall call = std::get<WgradCall>(given);
  ConvProblem& p = call.problem;
  call.x = std::exchange(call.y, const_cast<void*>(call.x));
  std::swap(p.x, p.y);
  std::swap(p.in_channels, p.out_channels);
  std::swap(p.w.n, p.w.c);
  mirror_filter(p);
  for (ConvAxis& axis : p.axis) {
    std::swap(axis.in, axis.out);
    axis.pad = exchanged_pad(axis);
  }
  return call;
}

/// It must gather fewer windows. And where the layer has no padding the exchange must add none, which would spread an
/// Inf.
bool suits_exchange(const ConvProblem& p) {
  const auto keeps_its_size = [](const ConvAxis& axis) {
    const int pad = exchanged_pad(axis);
    return axis.stride == 1 && pad >= 0 && pad <= axis.pad && (axis.pad > 0 || axis.out >= axis.in);
  };
  return p.out_channels < p.in_channels && std::ranges::all_of(p.axis, keeps_its_size);
}

/// A candidate with scratch, on the exchanged call. Few output channels, as in a LoRA, then fill its tiles.
/// Unless it is packed, fp16 then scales the input for both operands, which reaches less far.
template <Candidate (*Make)()>
Candidate on_exchanged() {
  static const Candidate& plain = *new Candidate(Make());  // a call may come during the exit
  Candidate c = plain;
  c.name += "_exchanged";
  c.supports = [](const Call& call) {
    const ConvProblem& p = std::get<WgradCall>(call).problem;
    return is_within_limits(p) && suits_exchange(p) && plain.supports(exchanged(call));
  };
  c.error_factor = [](const Call& call) { return plain.error_factor(exchanged(call)); };
  c.work = [](const Call& call, Sms sms) { return plain.work(exchanged(call), sms); };
  c.scratch = [](const Call& call, std::size_t limit) { return plain.scratch(exchanged(call), limit); };
  c.launch = [](const Call& call, Scratch scratch) { return plain.launch(exchanged(call), scratch); };
  return c;
}

}  // namespace

Candidate strip_wgrad_candidate();

std::vector<Candidate> wgrad_candidates() {
  std::vector<Candidate> list;
  Wgrad<F16, Half2Policy, Tile64x64, 3>::add_to(list);
  Wgrad<BF16, Half2Policy, Tile64x64, 3>::add_to(list);
  Wgrad<F16, Half2Policy, Half2Tile64x128, 3>::add_to(list);
  Wgrad<BF16, Half2Policy, Half2Tile64x128, 3>::add_to(list);
  list.push_back(PackedWgrad<F16, PackedTile64x64>::candidate());
  list.push_back(PackedWgrad<BF16, PackedTile64x64>::candidate());
  list.push_back(on_exchanged<Wgrad<F16, Half2Policy, Tile64x64, 3>::splitting_k>());
  list.push_back(on_exchanged<Wgrad<BF16, Half2Policy, Tile64x64, 3>::splitting_k>());
  list.push_back(on_exchanged<PackedWgrad<F16, PackedTile64x64>::candidate>());
  list.push_back(on_exchanged<PackedWgrad<BF16, PackedTile64x64>::candidate>());
  Wgrad<F32, SplitPolicy, Tile64x64>::add_to(list);
  // These sum on two levels, and so over any number of pixels.
  Wgrad<F16, SplitPolicy, Tile32x64>::add_to(list);
  Wgrad<BF16, SplitPolicy, Tile32x64>::add_to(list);
  Wgrad<F32, SplitPolicy, Tile32x64>::add_to(list);
  list.push_back(strip_wgrad_candidate());
  return of_generation(3, list);
}

}  // namespace cmpshim
