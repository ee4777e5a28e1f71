// The host side of the convolutions of patch.cuh.
#include <optional>

#include "kernels/conv/candidates.hpp"
#include "kernels/conv/limits.hpp"
#include "kernels/conv/patch_kernel.cuh"
#include "kernels/core/streaming.cuh"

namespace cmpshim {
namespace {

/// Calls `f(plain, phases)` for each phase of the first two axes, until it gives a result other than 0.
template <class F>
int for_each_line_of_phases(const ConvCall& call, F f) {
  const ConvProblem& p = call.problem;
  const ConvAxis& last = p.axis[2];
  Phases phases{.outputs = last.out, .filter = last.filter};
  if (!p.transposed) return f(call, phases);

  // Later taps meet earlier inputs, so the taps are walked backwards.
  const int taps = ceil_div(last.filter, last.stride);
  phases.count = Divisor(last.stride);
  phases.shift = last.pad % last.stride;
  phases.first_tap = (taps - 1) * last.stride;
  phases.tap_step = -last.stride;
  const ConvAxis of_a_phase{last.in, ceil_div(last.out + phases.shift, last.stride), taps, 1, last.dilation,
                            (taps - 1) * last.dilation - last.pad / last.stride};
  ConvCall without_last = call;
  without_last.problem.axis[2] = {};
  return for_each_phase(without_last, [&](ConvCall plain) {
    plain.problem.axis[2] = of_a_phase;
    plain.problem.w.space[2] = p.w.space[2];
    return f(plain, phases);
  });
}

/// How a plain problem is cut into blocks, in the fewest instructions.
template <class T>
class PatchPlan {
 public:
  /// For a SplitPlan, whose K is counted in stages.
  struct Block {
    static constexpr int kThreads = PatchParams::kThreads;
    static constexpr int kBlocksPerSm = 4;
    static constexpr int kDepth = 1;
    static constexpr int kShortestPart = 1;
    static constexpr std::size_t kPartialBytes = sizeof(float) * 32 * kThreads;
    static constexpr int kSharedBytes = sizeof(PatchShared);
    static constexpr double kSumming = 3;
  };

  PatchPlan(const ConvCall& call, const Phases& phases) : params_{call, phases} {
    const ConvProblem& p = call.problem;
    params_.plane_taps = Divisor(p.axis[1].filter * p.axis[2].filter);
    params_.octets = ceil_div(p.out_channels, 8) * phases.count.value;
    params_.chunks = ceil_div(p.in_channels, kPerChunk<T>);
    params_.steps = std::clamp(ceil_div(p.in_channels, PatchPolicy<T>::kPerWord), 2, 4);
    for (int across = 1; across <= 8 && across < 2 * params_.octets; across *= 2) {
      for (int width = 4 * Block::kThreads / across; width >= 1; width /= 2) {
        const Cut cut = cut_of(across, evenly(p.axis[2].out, width));
        if (cut.instructions < cut_.instructions) cut_ = cut;
        if (width <= 8 && exists()) break;
      }
    }
  }

  [[nodiscard]] bool exists() const { return std::isfinite(cut_.instructions); }
  [[nodiscard]] std::int64_t tiles() const { return cut_.tiles; }

  /// Whether a patch's offsets in the input, and the steps of an octet's weights, fit 32 bits.
  [[nodiscard]] bool is_small_enough() const {
    const ConvProblem& p = params_.call.problem;
    double span = std::abs(p.x.n) * std::min(p.batch - 1.0, 1.0 * cut_.box[0]);
    for (int a = 0; a < kAxes; ++a) span += std::abs(p.x.space[a]) * (p.axis[a].in + p.axis[a].filter * p.axis[a].dilation + std::abs(1.0 * p.axis[a].pad));
    return span <= kLargestExtent && std::max(std::abs(p.x.c), std::abs(p.y.c)) <= kLargestExtent / 4 && tiles() <= kLargestGrid && bytes() <= kLargestExtent;
  }

  /// Without those of a split K.
  [[nodiscard]] std::size_t bytes() const { return sizeof(Chunk) * (exponent_chunks() + octets() * params_.octet_chunks()); }

  [[nodiscard]] SplitPlan<Block> split(std::size_t scratch) const {
    return SplitPlan<Block>::for_this_device(tiles(), stages(), scratch - bytes());
  }

  void add_to(Work& work, int sms) const {
    const ConvProblem& p = params_.call.problem;
    const double threads = static_cast<double>(tiles()) * Block::kThreads;
    const double whole = static_cast<double>(tiles()) * SplitPlan<Block>::block_length(stages());
    const double filled = whole / (sms * SplitPlan<Block>(tiles(), stages(), sms, SIZE_MAX).length());
    const double slots = 1.0 * p.axis[0].filter * params_.slots();
    const double staged = 1.0 * p.axis[0].filter * params_.chunks * kPerChunk<T> * pixels_of(cut_.patch);
    add_arithmetic<T, PatchPolicy<T>>(work, threads * slots * 32 * params_.steps * PatchPolicy<T>::kPerWord,
                                      8 * PatchParams::kRunSlots, staged * static_cast<double>(tiles()));
    work.efficiency = 0.95 * filled * slots * products_of_slot() * static_cast<double>(tiles()) / cut_.instructions;
    work.latency += 6e-6;
  }

  [[nodiscard]] int queue(Scratch scratch) const {
    PatchParams params = params_;
    const ConvProblem& p = params.call.problem;
    const auto grid = [](const Sizes& sizes) { return Grid{{Divisor(sizes[0]), Divisor(sizes[1]), Divisor(sizes[2])}}; };
    params.box = grid(cut_.box);
    params.patch = grid(cut_.patch);
    params.boxes = grid(boxes_of(cut_.box));
    params.planes = Divisor(p.axis[0].out);
    params.quotients = Divisor(cut_.patch[2] / p.axis[2].stride);
    params.patch_pixels = Divisor(pixels_of(cut_.patch));
    params.taps_across = Divisor(p.axis[2].filter);
    params.lanes = Divisor(Block::kThreads / cut_.across);
    params.col_tiles = Divisor(ceil_div(params.octets, cut_.across));
    params.stage_chunks = cut_.stage_chunks;
    params.stage_slots = cut_.stage_slots;
    params.is_wide = has_wide_channels(params.call);
    params.exponents = static_cast<int*>(scratch.data);
    params.weights = static_cast<Chunk*>(scratch.data) + exponent_chunks();
    const std::int64_t blocks = octets() * ceil_div<std::int64_t>(params.octet_chunks() / 2, kPackedAtOnce);
    const int error = launch(patch_pack<T>, blocks, Block::kThreads, params.call.stream, params);
    if (error != 0) return error;
    return split(scratch.bytes).queue(conv_patch<T>, params, static_cast<char*>(scratch.data) + bytes(), params.call.stream);
  }

 private:
  using Sizes = std::array<int, kAxes>;

  struct Cut {
    int across = 1;  ///< the octets of a block
    Sizes box{}, patch{};
    int stage_chunks = 1, stage_slots = 1;
    std::int64_t tiles = 0;
    double instructions = INFINITY;  ///< of one thread of each block
  };

  /// The size of the fewest equal pieces that are at most `most`.
  static int evenly(int all, int most) { return ceil_div(all, ceil_div(all, most)); }
  static std::int64_t pixels_of(const Sizes& sizes) { return std::int64_t{sizes[0]} * sizes[1] * sizes[2]; }

  [[nodiscard]] std::int64_t octets() const { return std::int64_t{params_.call.problem.groups} * params_.octets; }
  [[nodiscard]] std::int64_t exponent_chunks() const { return 1 + 2 * octets(); }
  [[nodiscard]] int stages() const { return ceil_div(params_.chunks, cut_.stage_chunks); }
  [[nodiscard]] int products_of_slot() const { return (kIsF32<T> ? 64 : 32) * params_.steps; }

  [[nodiscard]] Sizes boxes_of(const Sizes& box) const {
    const ConvProblem& p = params_.call.problem;
    return {ceil_div(p.batch * p.axis[0].out, box[0]), ceil_div(p.axis[1].out, box[1]), ceil_div(p.axis[2].out, box[2])};
  }

  [[nodiscard]] Cut cut_of(int across, int width) const {
    const ConvProblem& p = params_.call.problem;
    const auto halo = [&](int a) { return (p.axis[a].filter - 1) * p.axis[a].dilation + 1; };
    const int pixels = 4 * Block::kThreads / across;
    const int pitch = (width - 1 + ceil_div(halo(2), p.axis[2].stride)) * p.axis[2].stride;
    const int most_rows = PatchParams::kMostPixels / pitch;
    if (most_rows < halo(1)) return {};
    const int height = evenly(p.axis[1].out, std::min(pixels / width, (most_rows - halo(1)) / p.axis[1].stride + 1));
    const int rows = (height - 1) * p.axis[1].stride + halo(1);
    const int planes = evenly(p.batch * p.axis[0].out, std::min(pixels / (width * height), most_rows / rows));
    Cut cut{across, {planes, height, width}, {planes, rows, pitch}};

    const int taps = params_.plane_taps.value;
    const int patch = planes * rows * pitch;
    const int slot_chunks = across * PatchParams::kSlotChunks;
    const int most_slots = PatchParams::kWeightLoads * Block::kThreads / slot_chunks;
    const int room = PatchParams::kPoolChunks - across;
    cut.stage_chunks = evenly(params_.chunks, std::max(1, std::min(room / (patch + taps * slot_chunks), most_slots / taps)));
    const int slots = cut.stage_chunks * taps;
    cut.stage_slots = evenly(slots, std::min(most_slots, (room - cut.stage_chunks * patch) / slot_chunks));
    cut.tiles = pixels_of(boxes_of(cut.box)) * p.groups * ceil_div(params_.octets, across);

    // Short rows waste much of each sector.
    const double loads = ceil_div(cut.stage_chunks * patch, Block::kThreads) * (kIsF32<T> ? 45 : 70) * (1 + 8.0 / pitch);
    const double stage = slots * (products_of_slot() + 28) + 90 * ceil_div(slots, cut.stage_slots) + loads;
    const double ends = 600 + 70 * ceil_div(patch, Block::kThreads) + (p.y.c == 1 ? 0 : 1600.0 / width);
    cut.instructions = static_cast<double>(cut.tiles) * (stage * p.axis[0].filter * params_.chunks / cut.stage_chunks + ends);
    return cut;
  }

  PatchParams params_;
  Cut cut_;
};

template <class T>
struct PatchConv {
  using OpCall = ConvCall;
  using Plan = PatchPlan<T>;

  static Candidate candidate() {
    using Policy = PatchPolicy<T>;
    Candidate c = candidate_of<PatchConv>(Op::conv, T::kType, std::string("conv_") + PolicyTraits<Policy>::kName + "_patch");
    c.needs = families({PolicyTraits<Policy>::kFamily});
    c.precision = kIsHalf2<Policy> ? Precision::balanced : Precision::exact;
    c.error_factor = [](const Call& call) {
      const auto sums = static_cast<double>(largest_phase(std::get<ConvCall>(call).problem).depth() + kMostParts);
      return kIsHalf2<Policy> ? half2_error(4 * PatchParams::kRunSlots + 1, sums) : float_error(sums);
    };
    return c;
  }

  static bool supports(const ConvCall& call) {
    const ConvProblem& p = call.problem;
    const auto has_taps_for_each_phase = [&](const ConvAxis& a) {
      return !p.transposed || (a.pad >= 0 && a.filter >= a.stride && (a.stride == 1 || a.dilation == 1));
    };
    if (call.alpha == 0 || !is_within_limits(p) || !std::ranges::all_of(p.axis, has_taps_for_each_phase)) return false;
    const ConvProblem largest = largest_phase(p);
    if (largest.depth() > kLongestPlainSum || largest.axis[0].filter > 8 ||
        largest.axis[1].filter * largest.axis[2].filter > PatchParams::kMostSlots)
      return false;
    return 0 == for_each_line_of_phases(call, [](const ConvCall& plain, const Phases& phases) {
      const Plan plan(plain, phases);
      return plan.exists() && plan.is_small_enough() ? 0 : 1;
    });
  }

  static Work work(const ConvCall& call, int sms) {
    Work work{{}, least_bytes(call.problem), 1, 0};
    for_each_line_of_phases(call, [&](const ConvCall& plain, const Phases& phases) {
      Plan(plain, phases).add_to(work, sms);
      return 0;
    });
    return work;
  }

  static std::size_t scratch(const ConvCall& call, std::size_t limit) {
    std::size_t most = 0;
    for_each_line_of_phases(call, [&](const ConvCall& plain, const Phases& phases) {
      const Plan plan(plain, phases);
      most = std::max(most, plan.bytes() + (plan.bytes() <= limit ? plan.split(limit).bytes() : 0));
      return 0;
    });
    return most;
  }

  static int queue(const ConvCall& call, Scratch scratch) {
    return for_each_line_of_phases(call, [&](const ConvCall& plain, const Phases& phases) { return Plan(plain, phases).queue(scratch); });
  }
};

}  // namespace

std::vector<Candidate> patch_conv_candidates() {
  return of_generation(2, {PatchConv<F16>::candidate(), PatchConv<BF16>::candidate(), PatchConv<F32>::candidate()});
}

}  // namespace cmpshim
