// From a thread's sums to the outputs of tiled attention.
#pragma once

#include "kernels/attention/stages.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim {

/// Stores four rows of one chunk of columns, each times its scale. No thread may still need the stages. Each passes its
/// values through them, only so that a loop can index them.
template <class Shape>
CMPSHIM_DEVICE void store_chunk(const AttentionCall& call, const QueryTile& at, int chunk, const float (&values)[4][8],
                                const float (&scales)[4]) {
  auto& quads = reinterpret_cast<Chunk(&)[8][kAttentionThreads]>(shared_memory<AttentionShared<Shape>>());
  const int thread = opaque(thread_index());
  for_each_cell<4, 8>(
      [&](int i, int j) { quads[2 * i + j / 4][thread].word[j % 4] = as_word(mul(values[i][j], scales[i])); });
#pragma unroll 1
  for (int quad = 0; quad < 8; ++quad) {
    const int query = at.first_query + Shape::row(thread) + quad / 2;
    const int column = chunk * Shape::kCols + Shape::column(Shape::lane_col(thread), quad % 2 * 4);
    if (query >= call.queries || column >= call.value_dim) continue;
    float four[4];
    load_vector<F32>(&quads[quad][thread], 0, four);
    with_type(call.type, [&]<class T>(T) {
      store_some<T>(call.out.data, call.out.offset(at.batch, at.head, query) + column, call.value_dim - column, four);
    });
  }
}

/// The same straight from registers, for an output of whole octets.
template <class Shape>
CMPSHIM_DEVICE void store_quads(const AttentionCall& call, const QueryTile& at, int chunk, const float (&values)[4][8],
                                const float (&scales)[4]) {
  const int thread = opaque(thread_index());
  const int query = at.first_query + Shape::row(thread);
  const int column = chunk * Shape::kCols + Shape::column(Shape::lane_col(thread), 0);
  const std::int64_t start = call.out.offset(at.batch, at.head, query) + column;
  with_type(call.type, [&]<class T>(T) {
    for_each_cell<4, 2>([&](int i, int quad) {
      const int ahead = Shape::column(0, 4 * quad);
      const auto scaled = [&](int e) { return mul(values[i][4 * quad + e], scales[i]); };
      if (query + i < call.queries && column + ahead < call.value_dim)
        store_vector<T>(call.out.data, start + i * call.out.row + ahead, {scaled(0), scaled(1), scaled(2), scaled(3)});
    });
  });
}

}  // namespace cmpshim
