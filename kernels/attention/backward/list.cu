// The candidates for attention's backward pass.
#include "kernels/attention/backward/plan.cuh"
#include "kernels/core/streaming.cuh"

namespace cmpshim {
namespace backward {

struct Marks {
  Word* words;
  std::int64_t count;
};

CMPSHIM_KERNEL(kThreads, 1)
void clear_marks(const Marks marks) {
  const std::int64_t index = std::int64_t{block_index()} * kThreads + thread_index();
  if (index < marks.count) marks.words[index] = 0;
}

/// Under Half2Policy, a `split` pass follows for the units that it gave up. Their marks start the scratch.
template <class Policy>
struct Pass {
  using OpCall = AttentionBackwardCall;
  static constexpr bool kHalf2 = kIsHalf2<Policy>;

  static bool supports(const OpCall& c) {
    return std::max(c.dim, c.value_dim) <= kLargestHead && c.keys * c.mask.col <= kLargestExtent &&
           std::int64_t{c.group} * ceil_div(c.queries, kSide) <= kLargestExtent;
  }

  static Work work(const OpCall& c, Sms sms) {
    const Plan<Policy> plan(c, c.info().scratch);
    const double diagonal = c.mask_kind == MaskKind::causal ? 1 + 1.0 * kSide / std::min(c.queries, c.keys) : 1;
    const double pairs = c.scores() * padded(c.queries, kSide) / c.queries * padded(c.keys, kSide) / c.keys * diagonal;
    // P and dS are written once, and read three times between them.
    Work work = streaming_work(5 * pairs * sizeof(typename Stored<Policy>::Bits), 10 * pairs);
    work.latency *= static_cast<double>(plan.pieces()) * (kHalf2 ? 7 : 3);
    work.bytes_apart = 4 * c.least_bytes();
    const double channels =
        padded(c.dim, 32) + padded(c.value_dim, 32) + 2 * padded(c.dim, kSide) + padded(c.value_dim, kSide);
    add_arithmetic<Stored<Policy>, Policy>(work, pairs * channels, kSide, 0);
    work.operations[Family::narrow] += kHalf2 ? pairs : 0;
    const std::int64_t blocks = plan.gradient_blocks();
    work.efficiency =
        0.7 * static_cast<double>(blocks) / static_cast<double>(ceil_div<std::int64_t>(blocks, sms.count) * sms.count);
    return work;
  }

  static std::size_t mark_bytes(const OpCall& c) {
    return kHalf2 ? sizeof(Chunk) * ceil_div<std::int64_t>(c.units(), 4) : 0;
  }

  static std::size_t scratch(const OpCall& c, std::size_t limit) {
    const std::size_t rest = limit - std::min(limit, mark_bytes(c));
    return mark_bytes(c) + std::max(Plan<Policy>(c, rest).bytes(), Plan<SplitPolicy>(c, rest).bytes());
  }

  static int queue(const OpCall& c, Scratch scratch) {
    Word* const marks = kHalf2 ? static_cast<Word*>(scratch.data) : nullptr;
    void* const rest = static_cast<char*>(scratch.data) + mark_bytes(c);
    const std::size_t bytes = scratch.bytes - mark_bytes(c);
    int error = kHalf2 ? launch(clear_marks, ceil_div<std::int64_t>(c.units(), kThreads), kThreads, c.stream,
                                {marks, c.units()})
                       : 0;
    if (error == 0) error = Plan<Policy>(c, bytes).queue(rest, marks);
    return kHalf2 && error == 0 ? Plan<SplitPolicy>(c, bytes).queue(rest, marks) : error;
  }

  static void add_to(std::vector<Candidate>& list) {
    for (const DType type : {DType::f16, DType::bf16, DType::f32}) {
      Candidate& c = list.emplace_back(
          candidate_of<Pass>(Op::attention, type, std::string("attention_backward_") + PolicyTraits<Policy>::kName));
      c.needs = families({PolicyTraits<Policy>::kFamily});
      c.precision = !kHalf2 ? Precision::exact : type == DType::f32 ? Precision::fast : Precision::balanced;
      c.typical_factor = 2;
    }
  }
};

}  // namespace backward

Candidate cross_attention_backward_candidate();

std::vector<Candidate> attention_backward_candidates() {
  std::vector<Candidate> list;
  backward::Pass<Half2Policy>::add_to(list);
  backward::Pass<SplitPolicy>::add_to(list);
  backward::Pass<FfmaPolicy>::add_to(list);
  list.push_back(cross_attention_backward_candidate());
  return of_generation(3, list);
}

}  // namespace cmpshim
