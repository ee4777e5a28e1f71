// The host side of tiled attention.
#include "kernels/attention/candidates.hpp"
#include "kernels/attention/pack.cuh"
#include "kernels/attention/tiled.cuh"
#include "kernels/core/streaming.cuh"

namespace cmpshim {
namespace {

/// Packs and computes as many units at a time as its scratch holds.
template <class Policy, int Lanes, int Chunks>
class AttentionPass {
 public:
  using Shape = AttentionShape<Lanes, Policy::kPerWord>;

  explicit AttentionPass(const AttentionCall& c) {
    piece_.call = c;
    piece_.kv_heads = Divisor(c.kv_heads);
    piece_.group = Divisor(c.group);
    piece_.query_tiles = Divisor(ceil_div(c.queries, Shape::kRows));
    // Keys past the last query are never seen under a causal mask.
    if (c.mask_kind == MaskKind::causal) piece_.call.keys = std::min(c.keys, c.queries);
    piece_.key_tiles = Divisor(ceil_div(piece_.call.keys, Shape::kCols));
    piece_.dim_steps = ceil_div(c.dim, Shape::kPerWord);
    piece_.dim_stages = ceil_div(piece_.dim_steps, Shape::kSteps);
    piece_.chunks = ceil_div(c.value_dim, Shape::kCols);
  }

  [[nodiscard]] std::int64_t query_tiles() const { return std::int64_t{piece_.call.group} * piece_.query_tiles.value; }
  [[nodiscard]] std::int64_t blocks_to_pack() const { return query_tiles() + 2 * std::int64_t{piece_.key_tiles.value}; }

  /// The words of scratch for so many units.
  [[nodiscard]] std::int64_t words(std::int64_t units) const {
    const std::array<std::int64_t, 5> parts = words_of_unit();
    return units * (parts[0] + parts[1] + parts[2] + parts[3] + parts[4]) + kOverrun;
  }

  int queue(std::span<Word> scratch, Word* redone, float tolerance) {
    const AttentionCall& c = piece_.call;
    piece_.unit_redone = redone;
    piece_.tile_redone = redone == nullptr ? nullptr : redone + c.units();
    piece_.tolerance = tolerance;
    const std::int64_t most = (std::ssize(scratch) - kOverrun) / (words(1) - kOverrun);
    const std::int64_t at_once = ceil_div(c.units(), ceil_div(c.units(), most));
    const std::array<std::int64_t, 5> parts = words_of_unit();
    piece_.queries = scratch.data();
    piece_.centres = reinterpret_cast<float*>(piece_.queries + at_once * parts[0]);
    piece_.query_fits = reinterpret_cast<Fit*>(piece_.centres + at_once * parts[1]);
    piece_.key_fits = piece_.query_fits + at_once * parts[2] / 2;
    piece_.keys = reinterpret_cast<Word*>(piece_.key_fits + at_once * parts[3] / 2);

    int error = 0;
    for (std::int64_t first = 0; first < c.units() && error == 0; first += at_once) {
      piece_.first_unit = static_cast<int>(first);
      piece_.units = static_cast<int>(std::min(at_once, c.units() - first));
      error = for_type(c.type, [&]<class T>(T) {
        return launch(attention_pack<T, Shape>, piece_.units * blocks_to_pack(), kAttentionThreads, c.stream, piece_);
      });
      if (error == 0)
        error = launch(attention_tiled < Policy, Lanes, Chunks, Chunks == 1 ? 3 : 2 >, piece_.units * query_tiles(),
                       kAttentionThreads, c.stream, piece_);
    }
    return error;
  }

 private:
  static constexpr std::int64_t kOverrun = Shape::kSteps * Shape::kCols;

  /// Of queries, the centre, the queries' fits, the keys' fits, and keys and values.
  [[nodiscard]] std::array<std::int64_t, 5> words_of_unit() const {
    const std::int64_t half2 = Shape::kHalf2 ? 1 : 0;
    return {query_tiles() * piece_.query_tile_words<Shape>(), half2 * piece_.dim_stages * 2 * Shape::kSteps,
            half2 * query_tiles() * 2 * Shape::kRows, half2 * 4 * piece_.key_tiles.value,
            piece_.key_tiles.value * piece_.key_tile_words<Shape>()};
  }

  AttentionPiece piece_{};
};

/// For values that are wider than `Narrower` handles. Under Half2Policy, a `split` pass follows for what it gave up.
template <class Policy, int Lanes, int Chunks, int Narrower>
struct TiledAttention {
  using OpCall = AttentionCall;
  using Pass = AttentionPass<Policy, Lanes, Chunks>;
  using Redo = AttentionPass<SplitPolicy, Lanes, Chunks>;
  using Shape = typename Pass::Shape;
  static constexpr int kWidest = Chunks * Shape::kCols;

  static bool supports(const AttentionCall& c) {
    return c.value_dim > Narrower && c.value_dim <= kWidest && c.dim <= kLargestHead &&
           c.keys * c.mask.col <= kLargestExtent && c.units() * Pass(c).blocks_to_pack() <= kLargestGrid;
  }

  static Work work(const AttentionCall& c, int sms) {
    const auto padded = [](int size, int step) { return static_cast<double>(ceil_div(size, step) * step); };
    const double pairs =
        scores(c) * padded(c.queries, Shape::kRows) / c.queries * padded(c.keys, Shape::kCols) / c.keys;
    Work work = streaming_work(3 * least_bytes(c), 6 * pairs, Shape::kHalf2 ? 4 : 2);
    add_arithmetic<F16, Policy>(work, pairs * (padded(c.dim, 8) + padded(c.value_dim, Shape::kCols / 2)), 40, 0);
    const std::int64_t blocks = c.units() * Pass(c).query_tiles();
    work.efficiency =
        0.7 * static_cast<double>(blocks) / static_cast<double>(ceil_div<std::int64_t>(blocks, sms) * sms);
    return work;
  }

  static std::int64_t flag_words(const AttentionCall& c) {
    return Shape::kHalf2 ? ceil_div<std::int64_t>(c.units() * (Pass(c).query_tiles() + 1), 4) * 4 : 0;
  }

  static std::size_t scratch(const AttentionCall& c, std::size_t limit) {
    const auto bytes = [&](std::int64_t units) {
      return sizeof(Word) * (flag_words(c) + std::max(Pass(c).words(units), Redo(c).words(units)));
    };
    return std::clamp(limit, bytes(1), bytes(c.units()));
  }

  static int queue(const AttentionCall& c, Scratch scratch) {
    const std::span all(static_cast<Word*>(scratch.data), scratch.bytes / sizeof(Word));
    if constexpr (!Shape::kHalf2) return Pass(c).queue(all, nullptr, 0);
    // Of twice the type's typical bound, what the roundings of the weights, their sums and the output leave.
    const float tolerance = c.type == DType::f16 ? 2e-3F : 4.5e-3F;
    const int error = Pass(c).queue(all.subspan(flag_words(c)), all.data(), tolerance);
    return error != 0 ? error : Redo(c).queue(all.subspan(flag_words(c)), all.data(), 0);
  }

  static void add_to(std::vector<Candidate>& list) {
    for (const DType type : {DType::f16, DType::bf16, DType::f32}) {
      Candidate& c = list.emplace_back(candidate_of<TiledAttention>(
          Op::attention, type, std::string("attention_") + PolicyFacts<Policy>::kName + "_" + std::to_string(kWidest)));
      c.needs = families({PolicyFacts<Policy>::kFamily});
      c.precision = !Shape::kHalf2 ? Precision::exact : type == DType::f32 ? Precision::fast : Precision::balanced;
      c.typical_factor = 2;
    }
  }
};

template <class Policy>
void add_sizes(std::vector<Candidate>& list) {
  TiledAttention<Policy, 8, 1, 0>::add_to(list);
  TiledAttention<Policy, 8, 2, 64>::add_to(list);
  TiledAttention<Policy, 8, 3, 128>::add_to(list);
  TiledAttention<Policy, 16, 4, 192>::add_to(list);
}

}  // namespace

std::vector<Candidate> tiled_attention_candidates() {
  std::vector<Candidate> list;
  add_sizes<Half2Policy>(list);
  add_sizes<SplitPolicy>(list);
  TiledAttention<FfmaPolicy, 8, 2, 0>::add_to(list);
  TiledAttention<FfmaPolicy, 16, 4, 128>::add_to(list);
  return list;
}

}  // namespace cmpshim
