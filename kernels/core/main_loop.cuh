// The one main loop: a block's tile of A times B, over all of K.
#pragma once

#include "kernels/core/matrix_source.cuh"
#include "kernels/core/packed_source.cuh"
#include "kernels/core/tile_loader.cuh"

namespace cmpshim {

/// Construction fetches the first stage, so that the caller can choose scales from it before `run`.
/// `Unroll` steps make up the loop's body. It must stay within the instruction cache: about 1,200 instructions.
template <class Policy, class Tile, class SourceA, class SourceB, int Unroll = Tile::kUnroll>
struct MainLoop {
  static constexpr int kDepth = Tile::kSteps * Policy::kPerWord;
  static_assert(Unroll % 4 == 0 && Tile::kSteps % Unroll == 0);
  using Stage = typename Tile::Stage;

  template <class Source, class Panel, ScalingF16 Scaling>
  using TileLoaderOf =
      std::conditional_t<kIsPacked<Source> && kIsHalf2<Policy>, PackedTileLoader<Panel, Tile::kThreads>,
                         TileLoader<Policy, Source, Panel, Tile::kThreads, Scaling>>;

  Stage (&stages)[2];
  int depth;
  TileLoaderOf<SourceA, typename Tile::PanelA, ScalingF16::none> a;
  TileLoaderOf<SourceB, typename Tile::PanelB, ScalingF16::upwards> b;
  typename Policy::template Sums<Tile::kThreadRows, Tile::kThreadCols, Tile::kFloatRuns> sums;

  CMPSHIM_DEVICE MainLoop(const SourceA& source_a, const SourceB& source_b, Stage (&shared)[2])
      : stages(shared), depth(source_a.depth), a(source_a), b(source_b) {
    fetch(0);
    arrive();
  }

  /// A run is `run_stages` stages long. The last two stages stay in shared memory, which must not be written before
  /// another barrier.
  CMPSHIM_DEVICE void run(int run_stages) {
    multiply(run_stages);
    sums.finish();
  }

 private:
  /// A run's first step then has code of its own, which adds to zero without clearing a register. That gains 2% on
  /// packed operands, and loses as much on others.
  static constexpr bool kEndsRunsInside = kIsPacked<SourceA> && kIsHalf2<Policy>;

  /// Whether the loop ends in the middle of a last stage whose second half lies past the end of K. A convolution
  /// would spill for it on sm_86.
  static constexpr bool kSkipsZeros =
      kEndsRunsInside && Unroll == Tile::kSteps && std::is_base_of_v<MatrixSource<typename SourceA::Element>, SourceA>;

  struct Fragment {
    Word a[Tile::kThreadRows];
    Word b[Tile::kThreadCols];

    CMPSHIM_DEVICE void read(Stage& stage, int place_a, int place_b, int step) {
#pragma unroll
      for (int i = 0; i < Tile::kThreadRows; i += 4) {
        unpack(stage.a.template at<Chunk>(place_a, step, Tile::row(0, i)), a + i);
      }
#pragma unroll
      for (int j = 0; j < Tile::kThreadCols; j += 4) {
        unpack(stage.b.template at<Chunk>(place_b, step, Tile::col(0, j)), b + j);
      }
    }

    static CMPSHIM_DEVICE void unpack(Chunk quad, Word* to) {
#pragma unroll
      for (int i = 0; i < 4; ++i) to[i] = quad.word[i];
    }
  };

  CMPSHIM_DEVICE void multiply(int run_stages) {
    const int place_a = pinned(Tile::PanelA::offset(0, Tile::row(thread_index(), 0)));
    const int place_b = pinned(Tile::PanelB::offset(0, Tile::col(thread_index(), 0)));
    int current = 0;
    int k = 0;
    Fragment fragments[2];
    const auto read = [&](int first, int step) {
      fragments[step % 2].read(stages[current], place_a + Tile::PanelA::offset(first, 0),
                               place_b + Tile::PanelB::offset(first, 0), step);
    };

    store(stages[0]);
    barrier();
    read(0, 0);
    while (true) {
      int left = run_stages;
#pragma unroll 1
      do {
        k += kDepth;
        if (k < depth) fetch(k);
#pragma unroll 1
        for (int first = 0; first < Tile::kSteps; first += Unroll) {
          // Each step's operands are read one step ahead, across the barrier too.
#pragma unroll
          for (int step = 0; step < Unroll; ++step) {
            if (step < Unroll - 1) {
              read(first, step + 1);
            } else if (first < Tile::kSteps - Unroll) {
              read(first + Unroll, 0);
            } else {
              current ^= 1;
              if (k < depth) {
                arrive();
                store(stages[current]);
              }
              barrier();
              read(0, 0);
            }
            if (kEndsRunsInside && step == 0 && left == 0) {
              left = run_stages;
              sums.end_run();
              sums.step(fragments[0].a, fragments[0].b);
            } else {
              sums.step(fragments[step % 2].a, fragments[step % 2].b);
            }
            if (kSkipsZeros && step == Unroll / 2 - 1 && k >= depth + kDepth / 2) return;
          }
        }
      } while ((--left > 0 || kEndsRunsInside) && k < depth);
      if (k >= depth) break;
      sums.end_run();
    }
  }

  CMPSHIM_DEVICE void fetch(int k) {
    a.fetch(k);
    b.fetch(k);
  }

  CMPSHIM_DEVICE void arrive() {
    a.arrive();
    b.arrive();
  }

  CMPSHIM_DEVICE void store(Stage& stage) {
    a.store(stage.a);
    b.store(stage.b);
  }
};

}  // namespace cmpshim
