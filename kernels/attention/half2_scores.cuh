// Multiplies a block's queries by a tile of keys in half2, and leaves the scores where their weights will be.
#pragma once

#include "kernels/attention/keeper.cuh"
#include "kernels/attention/stages.cuh"

namespace cmpshim {

/// A kernel for `Narrow` values has few registers, and seldom more than two stages of Q.
template <bool Narrow>
class Half2Scores {
  using Shape = Half2Shape;
  using Stages = AttentionStages<Half2Policy, Shape>;

 public:
  CMPSHIM_DEVICE Half2Scores(const AttentionPiece& piece, Stages& stages) : piece_(piece), stages_(stages) {}

  /// Every run of a row begins with its word of `starts`.
  CMPSHIM_DEVICE void compute(const Word (&starts)[4], int halves) {
#pragma unroll 1
    for (int half = 0; half < halves; ++half) {
      const int last_step = halves == 1 ? piece_.dim_stages + 1 : 1;
      if (Narrow && piece_.dim_stages == 2 && is_full(1)) {
        score_two_stages(starts, half, last_step);
      } else {
        score_any_stages(starts, half, last_step);
      }
    }
  }

 private:
  /// Heads of 64 are common and short enough for code of their own, which saves a join and the loop's upkeep.
  CMPSHIM_DEVICE void score_two_stages(const Word (&starts)[4], int half, int last_step) {
    Stages::Sums sums = run_from(starts);
    Stages::Sums run = run_from(starts);
    stages_.advance(1, [&] { stages_.template score<Shape::kSteps>(sums, 0); });
    barrier();
    stages_.advance(last_step, [&] { stages_.template score<Shape::kSteps>(run, 0); });
    join(run, sums);
    leave<false>(sums, half);
    barrier();
  }

  CMPSHIM_DEVICE void score_any_stages(const Word (&starts)[4], int half, int last_step) {
#pragma unroll 1
    for (int stage = 0; stage < piece_.dim_stages;) {
      const int end = smaller(stage + kRunsAtOnce, piece_.dim_stages);
      Stages::Sums sums;
#pragma unroll 1
      do {
        const bool is_last = stage + 1 == piece_.dim_stages;
        stages_.template advance_with_queries<Narrow>(is_last ? last_step : 1, is_last ? 0 : stage + 1,
                                                      [&] { add_run(sums, starts, stage); });
        barrier();
      } while (++stage < end);
      stage > kRunsAtOnce ? leave<true>(sums, half) : leave<false>(sums, half);
    }
  }

  CMPSHIM_DEVICE int steps_from(int stage) const { return piece_.dim_steps - stage * Shape::kSteps; }

  /// Whether none of a stage's groups of four steps is all padding.
  CMPSHIM_DEVICE bool is_full(int stage) const { return steps_from(stage) > Shape::kSteps - 4; }

  static CMPSHIM_DEVICE Stages::Sums run_from(const Word (&starts)[4]) {
    Stages::Sums run;
    for_each_cell<4, 8>([&](int i, int j) { run.sums[i][j] = starts[i]; });
    return run;
  }

  static CMPSHIM_DEVICE void join(const Stages::Sums& run, Stages::Sums& sums) {
    for_each_cell<4, 8>([&](int i, int j) { sums.sums[i][j] = half2_join(run.sums[i][j], sums.sums[i][j]); });
  }

  CMPSHIM_DEVICE void add_run(Stages::Sums& sums, const Word (&starts)[4], int stage) const {
    const auto with_a_run = [&](auto multiply) {
      Stages::Sums run = run_from(starts);
      multiply(run);
      join(run, sums);
    };
    if (is_full(stage)) {
      with_a_run([&](Stages::Sums& run) { stages_.template score<Shape::kSteps>(run, 0); });
    } else {
      with_a_run([&](Stages::Sums& run) {
#pragma unroll 1
        for (int first = 0; first < steps_from(stage); first += 4) stages_.template score<4>(run, first);
      });
    }
  }

  /// Joins the lanes of the sums, and moves them to where their weights will be.
  template <bool Adds>
  CMPSHIM_DEVICE void leave(const Stages::Sums& sums, int half) const {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      Chunk pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i) pairs.word[i] = half2_totals(sums.sums[i][2 * n], sums.sums[i][2 * n + 1]);
      Chunk& place = stages_.own_weights(8 * half + 2 * n);
      if constexpr (Adds) {
        const Chunk before = place;
#pragma unroll
        for (int i = 0; i < 4; ++i) pairs.word[i] = half2_join(pairs.word[i], before.word[i]);
      }
      place = pairs;
    }
  }

  const AttentionPiece& piece_;
  Stages& stages_;
};

}  // namespace cmpshim
