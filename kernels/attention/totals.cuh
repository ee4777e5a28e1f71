// What a block of tiled attention has after its keys, and the ways from there to the output.
#pragma once

#include "kernels/attention/sharpness.cuh"
#include "kernels/attention/stages.cuh"

namespace cmpshim {

/// One thread's part. The output is not yet divided by the sum of the weights.
template <class Shape, int Chunks>
struct AttentionTotals {
  /// Of one thread in a saved part: the softmax's three, whether the block gave up, and the output.
  static constexpr int kSavedChunks = 4 + 8 * Chunks;

  float (&output)[Chunks][4][8];
  RunningSoftmax softmax;

  /// Every thread gets the block's answer.
  CMPSHIM_DEVICE bool is_too_doubtful(float tolerance) const {
    bool vote = false;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      vote |= Shape::along_row(excess_doubt(softmax.doubts[i], softmax.sums[i], tolerance), Plus()) > 0;
    return barrier_any(vote);
  }

  /// For a block that `computes_part`, this thread's first chunk.
  static CMPSHIM_DEVICE Chunk* saved_part(const SplitK& split) {
    return split.partials + (block_index() - split.whole) * (kSavedChunks * kAttentionThreads) + thread_index();
  }

  CMPSHIM_DEVICE void save(const SplitK& split, bool sound) const {
    Chunk* to = saved_part(split);
    to[0] = chunk_of(softmax.top);
    to[kAttentionThreads] = chunk_of(softmax.sums);
    to[2 * kAttentionThreads] = chunk_of(softmax.doubts);
    to[3 * kAttentionThreads] = {{sound ? 0U : 1U}};
#pragma unroll
    for (int q = 0; q < 8 * Chunks; ++q)
      to[(4 + q) * kAttentionThreads] = chunk_of(&output[q / 8][q / 2 % 4][q % 2 * 4]);
  }

  /// Takes in the parts of this block's tile, in their order. Returns false, on every thread, if one gave up.
  CMPSHIM_DEVICE bool add_parts(const SplitK& split) {
    constexpr int kPart = kSavedChunks * kAttentionThreads;
    const Chunk* from = split.partials + block_index() * split.parts.value * kPart + thread_index();
    const auto saved = [&](int place) { return load_readonly(from + place * kAttentionThreads); };
    bool sound = true;
#pragma unroll 1
    for (int part = 0; part < split.parts.value; ++part, from += kPart) {
      const Chunk tops = saved(0);
      float own[4];
      float other[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float highest = fmaxf(softmax.top[i], as_float(tops.word[i]));
        own[i] = approx_exp(add(softmax.top[i], -exponent_base(highest)));
        other[i] = approx_exp(add(as_float(tops.word[i]), -exponent_base(highest)));
        softmax.top[i] = highest;
      }
      const auto join = [&](float& total, int i, Word term) {
        total = add(mul(total, own[i]), mul(as_float(term), other[i]));
      };
      const Chunk sums = saved(1);
      const Chunk doubts = saved(2);
      sound &= saved(3).word[0] == 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        join(softmax.sums[i], i, sums.word[i]);
        join(softmax.doubts[i], i, doubts.word[i]);
      }
#pragma unroll
      for (int q = 0; q < 8 * Chunks; ++q) {
        const Chunk quad = saved(4 + q);
#pragma unroll
        for (int j = 0; j < 4; ++j) join(output[q / 8][q / 2 % 4][q % 2 * 4 + j], q / 2 % 4, quad.word[j]);
      }
    }
    return sound;
  }

  /// Each thread passes its values through shared memory, only so that a loop can index them.
  CMPSHIM_DEVICE void store(const AttentionPiece& piece, const QueryTile& at) const {
    const AttentionCall& call = piece.call;
    auto& quads = reinterpret_cast<Chunk(&)[8][kAttentionThreads]>(shared_memory<AttentionShared<Shape>>());
    const int thread = opaque(thread_index());
    const HeadTensor& out = call.out;
    const bool aligned = call.value_dim % 4 == 0 &&
                         is_aligned(static_cast<const Word*>(out.data), out.batch | out.head | out.row, sizeof(Chunk));
    float scales[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) scales[i] = normaliser(Shape::along_row(softmax.sums[i], Plus()));
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk) {
      for_each_cell<4, 8>([&](int i, int j) {
        quads[2 * i + j / 4][thread].word[j % 4] = as_word(mul(output[chunk][i][j], scales[i]));
      });
#pragma unroll 1
      for (int quad = 0; quad < 8; ++quad) {
        const int query = at.first_query + Shape::row(thread) + quad / 2;
        const int column = chunk * Shape::kCols + Shape::column(Shape::lane_col(thread), quad % 2 * 4);
        if (query >= call.queries || column >= call.value_dim) continue;
        const std::int64_t place = out.offset(at.batch, at.head, query) + column;
        if (aligned) {
          float values[4];
          load_vector<F32>(&quads[quad][thread], 0, values);
          with_type(call.type, [&]<class T>(T) { store_vector<T>(out.data, place, values); });
          continue;
        }
#pragma unroll 1
        for (int j = 0; j < smaller(4, call.value_dim - column); ++j)
          store_element(out.data, call.type, place + j, as_float(quads[quad][thread].word[j]));
      }
    }
    if (call.log_sums != nullptr) [[unlikely]]
      store_log_sums(piece, at, thread);
  }

 private:
  /// half2 has taken a centre off the keys, and so the query's product with that off each score.
  CMPSHIM_DEVICE void store_log_sums(const AttentionPiece& piece, const QueryTile& at, int thread) const {
    const AttentionCall& call = piece.call;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int query = at.first_query + Shape::row(thread) + i;
      float value = log_sum(softmax.top[i], Shape::along_row(softmax.sums[i], Plus()));
      if constexpr (Shape::kHalf2) {
        const float* centre = piece.centres + std::int64_t{at.unit} * piece.dim_stages * 2 * Shape::kSteps;
        const std::int64_t row = call.q.offset(at.batch, at.head, smaller(query, call.queries - 1));
        float taken = 0;
#pragma unroll 1
        for (int channel = Shape::lane_col(thread); channel < call.dim; channel += Shape::kLanes)
          taken = add(taken, mul(load_element(call.q.data, call.type, row + channel * call.q.col), centre[channel]));
        value = add(value, mul(Shape::along_row(taken, Plus()), call.scale));
      }
      if (query < call.queries && Shape::lane_col(thread) == 0) *call.log_sum_of(at.batch, at.head, query) = value;
    }
  }
};

}  // namespace cmpshim
