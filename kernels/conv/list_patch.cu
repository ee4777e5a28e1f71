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
  const ConvAxis of_a_phase{last.in,       ceil_div(last.out + phases.shift, last.stride),     taps, 1,
                            last.dilation, (taps - 1) * last.dilation - last.pad / last.stride};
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
    static constexpr bool kLaterWavesAreFull = false;
  };

  PatchPlan(const ConvCall& call, const Phases& phases, Sms sms)
      : params_{call, phases}, sms_(sms), octets_(ceil_div(call.problem.out_channels, 8) * phases.count.value) {
    const ConvProblem& p = call.problem;
    params_.plane_taps = Divisor(p.axis[1].filter * p.axis[2].filter);
    params_.chunks = ceil_div(p.in_channels, kPerChunk<T>);
    params_.steps = std::clamp(ceil_div(p.in_channels, PatchPolicy<T>::kPerWord), 2, 4);
    for (int across = 1; across <= 8 && across < 2 * octets_; across *= 2) {
      for (int width = 4 * Block::kThreads / across; width >= 1; width /= 2) {
        const Cut cut = cut_of(across, evenly(p.axis[2].out, width));
        if (cut.instructions < cut_.instructions) cut_ = cut;
        if (width <= 8 && exists()) break;
      }
    }
    params_.across = Divisor(cut_.across);
    params_.tiles = Divisor(ceil_div(octets_, cut_.across));
  }

  [[nodiscard]] bool exists() const { return std::isfinite(cut_.instructions); }

  /// Whether a block's offsets in the input and the output, and those in the packed weights, fit 32 bits, with any cut.
  [[nodiscard]] bool is_small_enough() const {
    const ConvProblem& p = params_.call.problem;
    // A narrow box takes a few pixels from each of many planes.
    const double images = std::min(p.batch - 1.0, std::ceil(4.0 * Block::kThreads / p.axis[0].out));
    double inputs = std::abs(1.0 * p.x.n) * images + std::abs(1.0 * p.x.c) * p.in_channels;
    double outputs = std::abs(1.0 * p.y.n) * images;
    for (int a = 0; a < kAxes; ++a) {
      const ConvAxis& axis = p.axis[a];
      inputs += std::abs(1.0 * p.x.space[a]) * (axis.in + axis.filter * axis.dilation + std::abs(1.0 * axis.pad));
      outputs += std::abs(1.0 * p.y.space[a]) * axis.out * (a == 2 ? params_.phases.count.value : 1);
    }
    return std::max({inputs, outputs, 8.0 * cut_.blocks * cut_.block_tiles, 2.0 * bytes()}) <= kLargestExtent;
  }

  /// Without those of a split K.
  [[nodiscard]] std::size_t bytes() const {
    return sizeof(Chunk) + tiles() * (cut_.across * sizeof(OctetTerms) + sizeof(Chunk) * params_.tile_chunks());
  }

  [[nodiscard]] SplitPlan<Block> split(std::size_t scratch) const {
    return {cut_.blocks, stages(), sms_, cut_.block_tiles > 1 ? 0 : scratch - bytes()};
  }

  void add_to(Work& work) const {
    const ConvProblem& p = params_.call.problem;
    const double filled =
        cut_.blocks * SplitPlan<Block>::block_length(stages()) / (sms_.count * split(SIZE_MAX).length());
    const double slots = 1.0 * pixels_of(boxes_of(cut_.box)) * tiles() * p.axis[0].filter * params_.slots();
    const double staged = 1.0 * cut_.blocks * p.axis[0].filter * params_.chunks * kPerChunk<T> * pixels_of(cut_.patch);
    add_arithmetic<T, PatchPolicy<T>>(work, slots * Block::kThreads * 32 * params_.steps * PatchPolicy<T>::kPerWord,
                                      8 * PatchParams::kRunSlots, staged);
    work.efficiency = (kIsF32<T> ? 0.88 : 0.98) * filled * slots * products_of_slot() / cut_.instructions;
    work.latency += 6e-6;
  }

  [[nodiscard]] int queue(Scratch scratch) const {
    PatchParams params = params_;
    const ConvProblem& p = params.call.problem;
    const auto grid = [](const Sizes& sizes) {
      return Grid{{Divisor(sizes[0]), Divisor(sizes[1]), Divisor(sizes[2])}};
    };
    params.box = grid(cut_.box);
    params.patch = grid(cut_.patch);
    params.boxes = grid(boxes_of(cut_.box));
    params.planes = Divisor(p.axis[0].out);
    params.quotients = Divisor(cut_.patch[2] / p.axis[2].stride);
    params.patch_pixels = Divisor(pixels_of(cut_.patch));
    params.taps_across = Divisor(p.axis[2].filter);
    params.box_blocks = Divisor(ceil_div(params.tiles.value, cut_.block_tiles));
    params.block_tiles = cut_.block_tiles;
    params.stage_chunks = cut_.stage_chunks;
    params.stage_slots = cut_.stage_slots;
    params.is_wide = has_wide_channels(params.call);
    const std::int64_t octets = tiles() * cut_.across;
    params.input_scale = static_cast<float*>(scratch.data);
    params.terms = reinterpret_cast<OctetTerms*>(static_cast<Chunk*>(scratch.data) + 1);
    params.weights = reinterpret_cast<Chunk*>(params.terms + octets);
    const std::int64_t blocks = octets * ceil_div(4 * p.axis[0].filter * params.slots(), kPackedAtOnce);
    const int error = launch(patch_pack<T>, blocks, Block::kThreads, params.call.stream, params);
    if (error != 0) return error;
    return split(scratch.bytes)
        .queue(conv_patch<T>, params, static_cast<char*>(scratch.data) + bytes(), params.call.stream);
  }

 private:
  using Sizes = std::array<int, kAxes>;

  struct Cut {
    int across = 1;  ///< the octets of a block
    Sizes box{}, patch{};
    int stage_chunks = 1, stage_slots = 1;
    int block_tiles = 1;
    std::int64_t blocks = 0;
    double instructions = INFINITY;  ///< of one thread of each block
  };

  /// The size of the fewest equal pieces that are at most `most`.
  static int evenly(int all, int most) { return ceil_div(all, ceil_div(all, most)); }
  static std::int64_t pixels_of(const Sizes& sizes) { return std::int64_t{sizes[0]} * sizes[1] * sizes[2]; }

  [[nodiscard]] std::int64_t tiles() const { return std::int64_t{params_.call.problem.groups} * params_.tiles.value; }
  [[nodiscard]] int stages() const { return ceil_div(params_.chunks, cut_.stage_chunks); }
  [[nodiscard]] int products_of_slot() const { return (kIsF32<T> ? 64 : 32) * params_.steps; }

  [[nodiscard]] Sizes boxes_of(const Sizes& box) const {
    const ConvProblem& p = params_.call.problem;
    return {ceil_div(p.batch * p.axis[0].out, box[0]), ceil_div(p.axis[1].out, box[1]),
            ceil_div(p.axis[2].out, box[2])};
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
    const int room = PatchParams::kPoolChunks;
    cut.stage_chunks =
        evenly(params_.chunks, std::max(1, std::min(room / (patch + taps * slot_chunks), most_slots / taps)));
    const int slots = cut.stage_chunks * taps;
    cut.stage_slots = evenly(slots, std::min(most_slots, (room - cut.stage_chunks * patch) / slot_chunks));

    // A patch that stays is worth many tiles, as long as there are several waves of blocks.
    const int tiles = ceil_div(octets_, across);
    const std::int64_t boxes = pixels_of(boxes_of(cut.box)) * p.groups;
    const double stages = 1.0 * p.axis[0].filter * params_.chunks / cut.stage_chunks;
    const std::int64_t waves = boxes * tiles / (sms_.count * Block::kBlocksPerSm);
    if (stages <= 4) cut.block_tiles = evenly(tiles, static_cast<int>(std::clamp<std::int64_t>(waves / 4, 1, 16)));
    cut.blocks = boxes * ceil_div(tiles, cut.block_tiles);

    // Short rows waste much of each sector.
    const double loads =
        ceil_div(cut.stage_chunks * patch, Block::kThreads) * (kIsF32<T> ? 55 : 80) * (1 + 8.0 / pitch);
    const double stage =
        slots * (products_of_slot() + 24) + 100 * ceil_div(slots, cut.stage_slots) + (stages > 1 ? loads : 0);
    const int row = std::min(width, 32 / std::min(across, 2)) * params_.phases.count.value;
    const double of_tile = stages * stage + 600 + (p.y.c == 1 ? 400.0 / across : 4000.0 / row);
    const double of_block = 900 + 80 * ceil_div(patch, Block::kThreads) + (stages > 1 ? 0 : loads);
    cut.instructions = static_cast<double>(boxes * tiles) * of_tile + static_cast<double>(cut.blocks) * of_block;
    return cut;
  }

  PatchParams params_;
  Sms sms_;
  int octets_;  ///< of a group, over all phases
  Cut cut_;
};

template <class T>
struct PatchConv {
  using OpCall = ConvCall;
  using Plan = PatchPlan<T>;

  static Candidate candidate() {
    using Policy = PatchPolicy<T>;
    Candidate c =
        candidate_of<PatchConv>(Op::conv, T::kType, std::string("conv_") + PolicyTraits<Policy>::kName + "_patch");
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
    if ((p.transposed && p.axis[2].stride > PatchParams::kMostPhases) || largest.depth() > kLongestPlainSum ||
        largest.axis[0].filter > 8 || largest.axis[1].filter * largest.axis[2].filter > PatchParams::kMostSlots)
      return false;
    return 0 == for_each_line_of_phases(call, [](const ConvCall& plain, const Phases& phases) {
             const Plan plan(plain, phases, Sms());
             return plan.exists() && plan.is_small_enough() ? 0 : 1;
           });
  }

  static Work work(const ConvCall& call, Sms sms) {
    Work work{{}, least_bytes(call.problem), 1, 0};
    for_each_line_of_phases(call, [&](const ConvCall& plain, const Phases& phases) {
      Plan(plain, phases, sms).add_to(work);
      return 0;
    });
    return work;
  }

  static std::size_t scratch(const ConvCall& call, std::size_t limit) {
    std::size_t most = 0;
    for_each_line_of_phases(call, [&](const ConvCall& plain, const Phases& phases) {
      const Plan plan(plain, phases, multiprocessors());
      most = std::max(most, plan.bytes() + (plan.bytes() <= limit ? plan.split(limit).bytes() : 0));
      return 0;
    });
    return most;
  }

  static int queue(const ConvCall& call, Scratch scratch) {
    return for_each_line_of_phases(call, [&](const ConvCall& plain, const Phases& phases) {
      return Plan(plain, phases, multiprocessors()).queue(scratch);
    });
  }
};

}  // namespace

std::vector<Candidate> patch_conv_candidates() {
  return of_generation(2, {PatchConv<F16>::candidate(), PatchConv<BF16>::candidate(), PatchConv<F32>::candidate()});
}

}  // namespace cmpshim
