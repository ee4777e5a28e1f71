// The host side of tiled attention.
#pragma once

#include "kernels/attention/pass.cuh"

namespace cmpshim {

/// For values that are wider than `Narrower` handles. Under Half2Policy, a `split` pass follows for what it gave up.
template <class Policy, int Lanes, int Chunks, int Narrower>
struct TiledAttention {
  using OpCall = AttentionCall;
  static constexpr bool kHalf2 = kIsHalf2<Policy>;
  static constexpr int kWidest = Chunks * 8 * Lanes;
  using Pass = std::conditional_t<kHalf2 && Lanes == 16, AttentionPass<Policy, 8, kAnyChunks>,
                                  AttentionPass<Policy, Lanes, Chunks>>;
  using FloatPass = AttentionPass<std::conditional_t<kHalf2, SplitPolicy, Policy>, Lanes, Chunks>;
  using Shape = typename Pass::Shape;

  /// The widest float kernels take still wider values in slices, and compute the scores again for each.
  static int slices(const AttentionCall& c) { return ceil_div(c.value_dim, kWidest); }

  static AttentionCall slice(AttentionCall c, int number = 0) {
    const int width = ceil_div(c.value_dim, slices(c) * 8 * Lanes) * 8 * Lanes;
    advance(c.v.data, number * width * c.v.col * size_of(c.type));
    advance(c.out.data, std::int64_t{number} * width * size_of(c.type));
    c.value_dim = std::min(width, c.value_dim - number * width);
    return c;
  }

  static bool supports(const AttentionCall& c) {
    return c.value_dim > Narrower && c.value_dim <= (Lanes == 16 ? kLargestHead : kWidest) && c.dim <= kLargestHead &&
           c.keys <= (kHalf2 ? kMostNotedKeys : kLargestExtent) && c.keys * c.mask.col <= kLargestExtent &&
           c.units() * FloatPass(c).blocks_to_pack() <= kLargestGrid;
  }

  static Work work(const AttentionCall& c, Sms sms) {
    const double pairs =
        c.scores() * padded(c.queries, Shape::kRows) / c.queries * padded(c.keys, Shape::kCols) / c.keys;
    Work work = streaming_work(c.least_bytes(), (kHalf2 ? 1.5 : 6) * pairs, kHalf2 ? 4 : 2);
    work.bytes_apart = 2 * c.least_bytes();
    const double channels = (kHalf2 ? 1 : slices(c)) * padded(c.dim, 8) + padded(c.value_dim, Shape::kCols / 2);
    add_arithmetic<F16, Policy>(work, pairs * channels, 256, 0);
    const std::int64_t blocks = c.units() * Pass(c).query_tiles();
    work.efficiency =
        0.72 * static_cast<double>(blocks) / static_cast<double>(ceil_div<std::int64_t>(blocks, sms.count) * sms.count);
    return work;
  }

  static std::int64_t flag_words(const AttentionCall& c) {
    return kHalf2 ? ceil_div<std::int64_t>(c.units() * (Pass(c).query_tiles() + 1), 4) * 4 : 0;
  }

  static std::size_t scratch(const AttentionCall& c, std::size_t limit) {
    // What the float pass needs beyond half2's packed operands is the room for sharing out keys.
    const auto bytes = [&](std::int64_t units) {
      const std::int64_t with_room = FloatPass(slice(c)).words(units) + units * Pass(c).workspace_words();
      return sizeof(Word) * (flag_words(c) + std::max(kHalf2 ? Pass(c).words(units) : 0, with_room));
    };
    return std::clamp(limit, bytes(1), bytes(c.units()));
  }

  static int queue(const AttentionCall& c, Scratch scratch) {
    Word* const flags = kHalf2 ? static_cast<Word*>(scratch.data) : nullptr;
    const auto rest = std::span(static_cast<Word*>(scratch.data), scratch.bytes / sizeof(Word)).subspan(flag_words(c));
    int error = kHalf2 ? Pass(c).queue(rest, flags, score_tolerance(c.type)) : 0;
    for (int number = 0; number < slices(c) && error == 0; ++number)
      error = FloatPass(slice(c, number)).queue(rest, flags, 0);
    return error;
  }

  static void add_to(std::vector<Candidate>& list) {
    for (const DType type : {DType::f16, DType::bf16, DType::f32}) {
      Candidate& c = list.emplace_back(candidate_of<TiledAttention>(
          Op::attention, type,
          std::string("attention_") + PolicyTraits<Policy>::kName + "_" + std::to_string(kWidest)));
      c.needs = families({PolicyTraits<Policy>::kFamily});
      c.precision = !kHalf2 ? Precision::exact : type == DType::f32 ? Precision::fast : Precision::balanced;
      c.typical_factor = 2;
    }
  }
};

template <class Policy>
void add_every_head_size(std::vector<Candidate>& list) {
  TiledAttention<Policy, 8, 1, 0>::add_to(list);
  TiledAttention<Policy, 8, 2, 64>::add_to(list);
  TiledAttention<Policy, 8, 3, 128>::add_to(list);
  TiledAttention<Policy, 16, 4, 192>::add_to(list);
}

}  // namespace cmpshim
