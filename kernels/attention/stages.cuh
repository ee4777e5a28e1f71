// Carries packed panels through two stages of shared memory, and multiplies them.
#pragma once

#include "kernels/attention/layout.cuh"

namespace cmpshim {

/// The online softmax of a thread's rows, in the float kernel.
struct alignas(16) RunningSoftmax {
  float top[4];
  float sums[4];  ///< of this thread's weights alone

  static CMPSHIM_DEVICE RunningSoftmax empty() { return {{-kInfinity, -kInfinity, -kInfinity, -kInfinity}, {}}; }
};

template <class Shape>
struct AttentionPanels {
  struct Stage {
    Chunk queries[Shape::kSteps][Shape::kRows / 4];
    Chunk other[Shape::kSteps][Shape::kCols / 4];  ///< of K or V
  };
  Stage stages[2];
  /// Each warp's weights: for a step along the keys, the word of each of its rows.
  Chunk weights[kAttentionThreads / 32][Shape::kKeySteps][Shape::kWarpRows / 4];
};

/// Where sm_75 has room, the softmax waits here and leaves its registers to the products.
template <class Shape>
struct PanelsAndSoftmax : AttentionPanels<Shape> {
  RunningSoftmax running[kAttentionThreads];
};

template <class Shape>
inline constexpr bool kSoftmaxIsShared = sizeof(PanelsAndSoftmax<Shape>) <= 32 * 1024;

template <class Shape>
using AttentionShared = std::conditional_t<kSoftmaxIsShared<Shape>, PanelsAndSoftmax<Shape>, AttentionPanels<Shape>>;

/// K and V follow each other in scratch, so their panels are one stream. It is read one panel past its end.
template <class Policy, class Shape>
class AttentionStages {
 public:
  using Sums = Run<Policy, 4, 8>;

  CMPSHIM_DEVICE AttentionStages(const AttentionPiece& piece, const PlacedTile<Shape>& tile, int first_key_tile)
      : queries_(own_chunks<kQueryChunks>(piece.queries + tile.index * piece.template query_tile_words<Shape>())),
        keys_(own_chunks<kOtherChunks>(piece.keys +
                                       (std::int64_t{tile.at.unit} * piece.key_tiles.value + first_key_tile) *
                                           piece.template key_tile_words<Shape>())) {
    // A Q of at most two stages stays in shared memory.
    const Queries second = fetch_queries(piece.dim_stages > 1 ? 1 : 0);
    advance_with_queries(0, 0, [] {});
    store_queries(second, shared_.stages[1]);
    loads_queries_ = piece.dim_stages > 2;
    barrier();
  }

  /// Calls `work` on the current stage while the panel that is `step` further on is fetched. A barrier must follow.
  template <class Work>
  CMPSHIM_DEVICE void advance(int step, Work work) {
    panel_ += step;
    Chunk other[kOtherLoads];
#pragma unroll
    for (int i = 0; i < kOtherLoads; ++i) other[i] = load_readonly(&keys_[panel_][i * kAttentionThreads]);
    work();
    current_ = static_cast<int>(sizeof(Stage)) - current_;
#pragma unroll
    for (int i = 0; i < kOtherLoads; ++i) (&stage().other[0][0] + thread_)[i * kAttentionThreads] = other[i];
  }

  /// The same with a stage of Q. V has an even number of stages, so what the last of K fetches is in place for the next
  /// tile. A kernel that `Seldom` has to load Q does so after the work, which then has more registers.
  template <bool Seldom = false, class Work>
  CMPSHIM_DEVICE void advance_with_queries(int step, int query_stage, Work work) {
    static_assert(Shape::kKeySteps / Shape::kSteps % (2 * Shape::kPerWord) == 0);
    if constexpr (Seldom) {
      advance(step, work);
      if (loads_queries_) [[unlikely]]
        store_queries(fetch_queries(query_stage), stage());
    } else {
      const Queries queries = fetch_queries(query_stage);
      advance(step, work);
      store_queries(queries, stage());
    }
  }

  /// Adds `Steps` steps of Q times K, from `first` on.
  template <int Steps>
  CMPSHIM_DEVICE void score(Sums& sums, int first) const {
    multiply<Steps, 8, Shape::kRows / 4>(sums, &stage().queries[first][0] + row_quad_, first);
  }

  /// The same for the weights, from their step `key_step` on, times the first `Cols` of this thread's columns of V.
  /// In fp16 they go 8 steps at a time: a weight that dominates its row rounds away the small ones that follow it.
  /// If the sums `are_zero`, the first run takes their place.
  template <int Steps, int Cols>
  CMPSHIM_DEVICE void weigh(Sums& sums, int key_step, int first, bool are_zero = false) const {
    constexpr int kStride = Shape::kWarpRows / 4;
    if constexpr (Shape::kHalf2) {
      Sums run;
      for_each_step<Steps, Cols, kStride>(
          &weights(key_step + first), first, [&](int step, const auto& a, const auto& b) {
            run.step(a, b);
            if (step % 8 != 7) return;
            for_each_cell<4, Cols>([&](int i, int j) {
              sums.sums[i][j] = are_zero && step == 7 ? run.sums[i][j] : half2_join(run.sums[i][j], sums.sums[i][j]);
            });
            run = {};
          });
    } else {
      multiply<Steps, Cols, kStride>(sums, &weights(key_step + first), first);
    }
  }

  /// The words of this thread's four rows.
  CMPSHIM_DEVICE Chunk& weights(int key_step) const { return (&shared_.weights[0][key_step][0])[weight_quad_]; }

  /// Those of the step that holds its j-th key.
  CMPSHIM_DEVICE Chunk& own_weights(int j) const { return weights(Shape::key(col_quad_, j) / Shape::kPerWord); }

 private:
  using Stage = typename AttentionPanels<Shape>::Stage;
  template <int Chunks>
  using Panels = const Chunk (*)[Chunks];

  static constexpr int kQueryChunks = Shape::kSteps * Shape::kRows / 4;
  static constexpr int kQueryLoads = ceil_div(kQueryChunks, kAttentionThreads);
  static constexpr int kOtherChunks = Shape::kSteps * Shape::kCols / 4;
  static constexpr int kOtherLoads = kOtherChunks / kAttentionThreads;

  struct Queries {
    Chunk chunks[kQueryLoads];
  };

  CMPSHIM_DEVICE bool loads_queries() const {
    return loads_queries_ && (kQueryChunks >= kAttentionThreads || thread_ < kQueryChunks);
  }

  CMPSHIM_DEVICE Queries fetch_queries(int query_stage) const {
    Queries queries;
#pragma unroll
    for (int i = 0; i < kQueryLoads; ++i) {
      if (loads_queries()) queries.chunks[i] = load_readonly(&queries_[query_stage][i * kAttentionThreads]);
    }
    return queries;
  }

  CMPSHIM_DEVICE void store_queries(const Queries& queries, Stage& to) const {
#pragma unroll
    for (int i = 0; i < kQueryLoads; ++i) {
      if (loads_queries()) (&to.queries[0][0] + thread_)[i * kAttentionThreads] = queries.chunks[i];
    }
  }

  /// Panels, each seen from this thread's first chunk.
  template <int Chunks>
  static CMPSHIM_DEVICE Panels<Chunks> own_chunks(const Word* first) {
    return reinterpret_cast<Panels<Chunks>>(opaque(reinterpret_cast<const Chunk*>(first) + thread_index()));
  }

  CMPSHIM_DEVICE Stage& stage() const {
    return *reinterpret_cast<Stage*>(reinterpret_cast<char*>(shared_.stages) + current_);
  }

  template <int Steps, int Cols, int Stride>
  CMPSHIM_DEVICE void multiply(Sums& sums, const Chunk* rows, int first) const {
    for_each_step<Steps, Cols, Stride>(rows, first,
                                       [&](int, const Word(&a)[4], const Word(&b)[Cols]) { sums.step(a, b); });
  }

  /// f(step, the words of the rows, those of the columns). They are read a step ahead where there are the registers.
  template <int Steps, int Cols, int Stride, class F>
  CMPSHIM_DEVICE void for_each_step(const Chunk* rows, int first, F f) const {
    constexpr int kAhead = Shape::kHalf2 ? 1 : 0;
    const Chunk* cols = &stage().other[first][0] + col_quad_;
    Chunk a[2];
    Word b[2][Cols];
#pragma unroll
    for (int step = -kAhead; step < Steps; ++step) {
      if (const int next = step + kAhead; next < Steps) {
        a[next % 2] = rows[next * Stride];
#pragma unroll
        for (int j = 0; j < Cols; j += 4) {
          const Chunk quad = cols[next * (Shape::kCols / 4) + j / 4 * Shape::kLanes];
#pragma unroll
          for (int i = 0; i < 4; ++i) b[next % 2][j + i] = quad.word[i];
        }
      }
      if (step >= 0) f(step, a[step % 2].word, b[step % 2]);
    }
  }

  AttentionShared<Shape>& shared_ = shared_memory<AttentionShared<Shape>>();
  Panels<kQueryChunks> queries_;
  Panels<kOtherChunks> keys_;
  int panel_ = 0;
  int current_ = sizeof(Stage);  ///< in bytes
  bool loads_queries_ = true;
  int thread_ = Shape::kHalf2 ? pinned(thread_index()) : thread_index();
  int row_quad_ = pinned(Shape::row(thread_index()) / 4);
  int col_quad_ = pinned(Shape::lane_col(thread_index()));
  int weight_quad_ =
      pinned((thread_index() >> 5) * Shape::kKeySteps * (Shape::kWarpRows / 4) + Shape::lane_row(thread_index()) / 4);
};

}  // namespace cmpshim
