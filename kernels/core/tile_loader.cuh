// Carries one operand from its source, through registers, into shared memory, in the words that a policy multiplies.
#pragma once

#include "kernels/core/math.cuh"
#include "kernels/core/policies.cuh"
#include "kernels/core/tile.cuh"

namespace cmpshim {

/// What a half2 policy does to fp16 input. Scaling it upwards is exact, and doing so to one operand is enough.
enum class ScalingF16 : std::uint8_t { none, upwards, as_other_types };

/// Under a half2 policy the values are multiplied by `scale`, a power of two.
template <class Policy, class Source, class Panel, int Threads, ScalingF16 Scaling>
struct TileLoader {
  using T = typename Source::Element;
  using Map = typename Source::template Map<Panel::kRows, Panel::kSteps * Policy::kPerWord, Threads>;
  static constexpr bool kNarrows = kIsHalf2<Policy> && (!kIsF16<T> || Scaling == ScalingF16::as_other_types);
  static_assert(Map::kOnlyAlongK || Map::kChunks % Policy::kPerWord == 0, "a thread must hold both halves of a pair");

  const Source& source;
  typename Source::template Loader<Map> loader;
  int place;  ///< of this thread's first word in a panel
  float scale = 1;
  Word scale_pair = 0;
  float narrowed_sum = 0;  ///< the sum of |value| over all that this thread has narrowed to fp16

  CMPSHIM_DEVICE explicit TileLoader(const Source& s)
      : source(s), loader(s), place(pinned(Panel::offset(Map::k(s.k_major) / Policy::kPerWord, Map::row(s.k_major)))) {}

  CMPSHIM_DEVICE void set_scale(int exponent) {
    scale = power_of_two(exponent);
    scale_pair = static_cast<Word>(exponent + 15) * 0x04000400U;
  }

  CMPSHIM_DEVICE void fetch(int k) { loader.fetch(source, k); }

  /// Must come between a fetch and its `sample` or `store`. It is where the thread waits for the loads.
  CMPSHIM_DEVICE void arrive() { loader.arrive(source); }

  /// Adds up the magnitudes of some of the fetched values, and counts those that are not zero and their exponents.
  CMPSHIM_DEVICE void sample(float& sum, float& count, int& exponents) const {
#pragma unroll
    for (int c = 0; c < Map::kChunks; ++c) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float size = fabsf(element_of<T>(loader.chunk(c), i));
        sum = add(sum, size);
        count = add(count, size != 0 ? 1.0F : 0.0F);
        exponents += size != 0 ? exponent_of(size) : 0;
      }
    }
  }

  /// The largest of these in a block bounds the sum of |value| that any row has had narrowed. The factor covers the
  /// sums' own fp16 rounding.
  CMPSHIM_DEVICE float narrowed_bound() const {
    return mul(narrowed_sum, mul(1.0625F, Map::threads_per_row(source.k_major)));
  }

  CMPSHIM_DEVICE void store(Panel& panel) {
    Word sizes = 0;
    if (source.k_major) {
#pragma unroll
      for (int c = 0; c < Map::kChunks; ++c) {
#pragma unroll
        for (int w = 0; w < kPerChunk<T> / Policy::kPerWord; ++w) {
          panel.template at<Word>(place, c * Map::kKStep / Policy::kPerWord + w, c * Map::kRowStep) =
              word_along_k(loader.chunk(c), w, sizes);
        }
      }
    } else if constexpr (!Map::kOnlyAlongK) {
#pragma unroll
      for (int c = 0; c < Map::kChunks; c += Policy::kPerWord) {
#pragma unroll
        for (int row = 0; row < kPerChunk<T>; row += 4) {
          Chunk quad;
#pragma unroll
          for (int i = 0; i < 4; ++i) quad.word[i] = word_across(c, row + i, sizes);
          panel.template at<Chunk>(place, c / Policy::kPerWord, row) = quad;
        }
      }
    }
    if constexpr (kNarrows) narrowed_sum = add(narrowed_sum, add(half2_low(sizes), half2_high(sizes)));
  }

 private:
  CMPSHIM_DEVICE Word scaled(Word pair) const {
    return Scaling == ScalingF16::upwards ? half2_mul(pair, scale_pair) : pair;
  }

  CMPSHIM_DEVICE Word narrowed(float low, float high, Word& sizes) const {
    const Word pair = half2_from(mul(low, scale), mul(high, scale));
    sizes = half2_add(sizes, half2_abs(pair));
    return pair;
  }

  CMPSHIM_DEVICE Word word_along_k(const Chunk& chunk, int w, Word& sizes) const {
    if constexpr (kNarrows) {
      return narrowed(element_of<T>(chunk, 2 * w), element_of<T>(chunk, 2 * w + 1), sizes);
    } else if constexpr (kIsHalf2<Policy>) {
      return scaled(chunk.word[w]);
    } else {
      return as_word(element_of<T>(chunk, w));
    }
  }

  CMPSHIM_DEVICE Word word_across(int c, int row, Word& sizes) const {
    if constexpr (kNarrows) {
      return narrowed(element_of<T>(loader.chunk(c), row), element_of<T>(loader.chunk(c + 1), row), sizes);
    } else if constexpr (kIsHalf2<Policy>) {
      return scaled(interleave(loader.chunk(c), loader.chunk(c + 1), row));
    } else {
      return as_word(element_of<T>(loader.chunk(c), row));
    }
  }
};

}  // namespace cmpshim
