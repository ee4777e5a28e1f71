// A weighted mean of unscaled fp16 values in half2, for kernels that hold whole rows of weights.
//
// A word of weights has two rows, and a word of values two channels. Their product is a diagonal of those four outputs,
// and with the weights swapped it is the other. So nothing is transposed, and no operand is broadcast.
#pragma once

#include "kernels/core/math.cuh"
#include "kernels/core/pairs.cuh"

namespace cmpshim {

/// The keys of a run. A weight that dominates its row rounds away the small ones that follow it.
inline constexpr int kMeanRun = 16;

/// A row's weights sum to 2 to this. What their products then lose to underflow is below the output's last bit.
inline constexpr int kWeightSumExponent = 7;

/// Eight channels of so many pairs of rows.
template <int Pairs>
struct Diagonals {
  CMPSHIM_DEVICE void add(const Word (&weights)[Pairs], const Chunk& values) {
    Word both[2 * Pairs];
#pragma unroll
    for (int pair = 0; pair < Pairs; ++pair) {
      both[pair] = weights[pair];
      both[Pairs + pair] = high_and_low(weights[pair], weights[pair]);
    }
    run.step(both, values.word);
  }

  CMPSHIM_DEVICE void add(const Diagonals& other) {
    for_each_cell<2 * Pairs, 4>(
        [&](int i, int w) { run.sums[i][w] = half2_join(other.run.sums[i][w], run.sums[i][w]); });
  }

  CMPSHIM_DEVICE void to_rows(Chunk (&rows)[2 * Pairs]) const {
    for_each_cell<Pairs, 4>([&](int pair, int w) {
      rows[2 * pair].word[w] = low_and_high(run.sums[pair][w], run.sums[Pairs + pair][w]);
      rows[2 * pair + 1].word[w] = low_and_high(run.sums[Pairs + pair][w], run.sums[pair][w]);
    });
  }

  Run<Half2Policy, 2 * Pairs, 4> run;
};

/// Turns weighted sums into means. Where one is not finite, all are summed again in fp32: `for_each_key(f)` must then
/// call f(weights, values) as for `Diagonals::add`.
template <int Rows, class ForEachKey>
CMPSHIM_DEVICE void to_means(Chunk (&rows)[Rows], ForEachKey for_each_key) {
  Word spoiled = 0;
  for_each_cell<Rows, 4>([&](int i, int w) {
    spoiled |= half2_infinities(rows[i].word[w]);
    rows[i].word[w] = half2_mul(rows[i].word[w], half2_power_of_two(-kWeightSumExponent));
  });
  if (spoiled == 0) [[likely]]
    return;

  float sums[Rows][8] = {};
  for_each_key([&](const Word(&weights)[Rows / 2], const Chunk& values) {
    for_each_cell<Rows, 8>([&](int i, int e) {
      const float weight = i % 2 == 0 ? half2_low(weights[i / 2]) : half2_high(weights[i / 2]);
      sums[i][e] = SplitPolicy::mul_add(weight, element_of<F16>(values, e), sums[i][e]);
    });
  });
  // The rounded weights may sum to a little more than they should, which must not make a mean infinite.
  const auto mean = [&](int i, int e) {
    const float value = mul(sums[i][e], power_of_two(-kWeightSumExponent));
    return fabsf(value) <= kFloatMax ? clamped(value, -65504.0F, 65504.0F) : value;
  };
  for_each_cell<Rows, 4>([&](int i, int w) { rows[i].word[w] = half2_from(mean(i, 2 * w), mean(i, 2 * w + 1)); });
}

/// The first `count` of eight fp16 values. If the row is `whole` aligned octets, that is all or none.
CMPSHIM_DEVICE void store_octet(F16::Bits* to, const Chunk& values, int count, bool whole) {
  if (whole) {
    if (count > 0) *reinterpret_cast<Chunk*>(to) = values;
    return;
  }
#pragma unroll
  for (int e = 0; e < 8; ++e) {
    if (e < count) to[e] = static_cast<F16::Bits>(values.word[e / 2] >> (e % 2 * 16));
  }
}

}  // namespace cmpshim
