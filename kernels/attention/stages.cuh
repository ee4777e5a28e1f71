// Carries packed panels through two stages of shared memory, and multiplies them.
#pragma once

#include "kernels/attention/layout.cuh"

namespace cmpshim {

/// The online softmax of a thread's rows.
struct alignas(16) RunningSoftmax {
  float top[4];
  float sums[4];    ///< of this thread's weights alone
  float doubts[4];  ///< the same sums, each weight times the error that is left in it

  static CMPSHIM_DEVICE RunningSoftmax empty() { return {{-kInfinity, -kInfinity, -kInfinity, -kInfinity}, {}, {}}; }
};

template <int Rows>
struct QueryFits {
  alignas(16) float unscales[Rows];
  alignas(16) float sizes[Rows];
};

struct NoFits {};

template <class Shape>
struct AttentionPanels : std::conditional_t<Shape::kHalf2, QueryFits<Shape::kRows>, NoFits> {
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

  CMPSHIM_DEVICE AttentionStages(AttentionShared<Shape>& shared, const Word* queries, const Word* keys)
      : shared_(shared),
        queries_(opaque(reinterpret_cast<const Chunk*>(queries) + thread_index())),
        next_(opaque(reinterpret_cast<const Chunk*>(keys) + thread_index())) {
    advance(true, 0, [] {});
    barrier();
  }

  /// Calls `work` on the current stage while the next is fetched, with a stage of Q if that is wanted. A barrier must
  /// follow.
  template <class Work>
  CMPSHIM_DEVICE void advance(bool with_queries, int query_stage, Work work) {
    with_queries = with_queries && !has_queries_ && (kQueryChunks >= kAttentionThreads || thread_ < kQueryChunks);
    Chunk queries[kQueryLoads];
    Chunk other[kOtherLoads];
#pragma unroll
    for (int i = 0; i < kOtherLoads; ++i) other[i] = load_readonly(next_ + i * kAttentionThreads);
#pragma unroll
    for (int i = 0; i < kQueryLoads; ++i) {
      if (with_queries) queries[i] = load_readonly(queries_ + query_stage * kQueryChunks + i * kAttentionThreads);
    }
    next_ += kOtherLoads * kAttentionThreads;
    work();
    current_ ^= 1;
    auto& stage = shared_.stages[current_];
#pragma unroll
    for (int i = 0; i < kOtherLoads; ++i) (&stage.other[0][0] + thread_)[i * kAttentionThreads] = other[i];
#pragma unroll
    for (int i = 0; i < kQueryLoads; ++i) {
      if (with_queries) (&stage.queries[0][0] + thread_)[i * kAttentionThreads] = queries[i];
    }
  }

  /// After a tile's scores. V has an even number of stages, so if Q has two, they are where every tile needs them.
  CMPSHIM_DEVICE void keep_queries(int dim_stages) {
    static_assert(Shape::kKeySteps / Shape::kSteps % 2 == 0);
    has_queries_ = dim_stages == 2;
  }

  /// Of this thread's four rows, from an array with a value for each of the block's.
  CMPSHIM_DEVICE Chunk own_rows(const float* values) const { return reinterpret_cast<const Chunk*>(values)[row_quad_]; }

  /// Adds `Steps` steps of Q times K, from `first` on.
  template <int Steps>
  CMPSHIM_DEVICE void score(Sums& sums, int first) const {
    multiply<Steps, 8, Shape::kRows / 4>(sums, &shared_.stages[current_].queries[first][0] + row_quad_, first);
  }

  /// The same for the weights, from their step `key_step` on, times the first `Cols` of this thread's columns of V.
  /// In fp16 they go 8 steps at a time: a weight that dominates its row rounds away the small ones that follow it.
  template <int Steps, int Cols>
  CMPSHIM_DEVICE void weigh(Sums& sums, int key_step, int first) const {
    constexpr int kStride = Shape::kWarpRows / 4;
    if constexpr (Shape::kHalf2) {
      constexpr int kAtOnce = Shape::kLanes == 16 ? 4 : Cols;  // wide heads leave few registers
#pragma unroll
      for (int part = 0; part < Cols / kAtOnce; ++part) {
        Sums run;
        const auto take = [&](int step, const Word(&a)[4], const Word(&b)[kAtOnce]) {
          run.step(a, b);
          if (step % 8 != 7) return;
          for_each_cell<4, kAtOnce>([&](int i, int j) {
            Word& sum = sums.sums[i][part * kAtOnce + j];
            sum = half2_join(run.sums[i][j], sum);
          });
          run = {};
        };
        for_each_step<Steps, kAtOnce, kStride>(&weights(key_step + first), first, part, take);
      }
    } else {
      multiply<Steps, Cols, kStride>(sums, &weights(key_step + first), first);
    }
  }

  /// The words of this thread's four rows.
  CMPSHIM_DEVICE Chunk& weights(int key_step) const { return (&shared_.weights[0][key_step][0])[weight_quad_]; }

  /// Those of the step that holds its j-th key.
  CMPSHIM_DEVICE Chunk& own_weights(int j) const { return weights(Shape::key(col_quad_, j) / Shape::kPerWord); }

 private:
  static constexpr int kQueryChunks = Shape::kSteps * Shape::kRows / 4;
  static constexpr int kQueryLoads = ceil_div(kQueryChunks, kAttentionThreads);
  static constexpr int kOtherLoads = Shape::kSteps * Shape::kCols / 4 / kAttentionThreads;

  template <int Steps, int Cols, int Stride>
  CMPSHIM_DEVICE void multiply(Sums& sums, const Chunk* rows, int first) const {
    for_each_step<Steps, Cols, Stride>(rows, first, 0,
                                       [&](int, const Word(&a)[4], const Word(&b)[Cols]) { sums.step(a, b); });
  }

  /// f(step, the words of the rows, those of the columns). They are read a step ahead where there are the registers.
  template <int Steps, int Cols, int Stride, class F>
  CMPSHIM_DEVICE void for_each_step(const Chunk* rows, int first, int first_quad, F f) const {
    constexpr int kAhead = Shape::kHalf2 && Shape::kLanes == 8 ? 1 : 0;
    const Chunk* cols = &shared_.stages[current_].other[first][first_quad * Shape::kLanes] + col_quad_;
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

  AttentionShared<Shape>& shared_;
  const Chunk* queries_;
  const Chunk* next_;
  int current_ = 1;
  bool has_queries_ = false;
  int thread_ = pinned(thread_index());
  int row_quad_ = pinned(Shape::row(thread_index()) / 4);
  int col_quad_ = pinned(Shape::lane_col(thread_index()));
  int weight_quad_ =
      pinned((thread_index() >> 5) * Shape::kKeySteps * (Shape::kWarpRows / 4) + Shape::lane_row(thread_index()) / 4);
};

}  // namespace cmpshim
