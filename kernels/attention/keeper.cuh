// What half2 attention knows of a whole row is held, and worked on, by the lane that is the row's keeper.
//
// Eight lanes share four rows, so each lane keeps one, and each row has two keepers that always agree.
#pragma once

#include "kernels/attention/layout.cuh"

namespace cmpshim {

using Half2Shape = AttentionShape<8, 2>;

/// The online softmax of a row.
struct RowSoftmax {
  float top = -kInfinity;
  float sum = 0;
  float doubt = 0;  ///< the same sum, each weight times the error that is left in it
};

/// Which of its four rows a thread keeps.
CMPSHIM_DEVICE int kept_row() { return Half2Shape::lane_col(thread_index()) & 3; }

/// The same among the tile's rows, for any thread.
CMPSHIM_DEVICE int row_kept_by(int thread) { return Half2Shape::row(thread) + (Half2Shape::lane_col(thread) & 3); }

/// What the keeper of one of this thread's rows holds. All of the warp must call it.
CMPSHIM_DEVICE Word from_keeper(Word value, int row) { return warp_read(value, (thread_index() & 17) | row << 1); }
CMPSHIM_DEVICE float from_keeper(float value, int row) { return as_float(from_keeper(as_word(value), row)); }

template <class T>
CMPSHIM_DEVICE void from_keepers(T value, T (&of_rows)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) of_rows[i] = from_keeper(value, i);
}

/// Combines this thread's value for each row with those of the row's other threads. Returns that of the kept row.
template <class Combine>
CMPSHIM_DEVICE float to_keepers(const float (&of_rows)[4], Combine combine) {
  const auto halve = [&](float even, float odd, int lanes) {
    const bool is_odd = (thread_index() & lanes) != 0;
    return combine(is_odd ? odd : even, warp_exchange(is_odd ? even : odd, lanes));
  };
  const float half = halve(halve(of_rows[0], of_rows[1], 2), halve(of_rows[2], of_rows[3], 2), 4);
  return combine(half, warp_exchange(half, 8));
}

/// The same for several values of each row.
template <int Cols, class Combine>
CMPSHIM_DEVICE float to_keepers(const float (&cells)[4][Cols], Combine combine) {
  float of_rows[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    of_rows[i] = cells[i][0];
#pragma unroll
    for (int j = 1; j < Cols; ++j) of_rows[i] = combine(of_rows[i], cells[i][j]);
  }
  return to_keepers(of_rows, combine);
}

/// The same for sums in half2.
CMPSHIM_DEVICE Word to_keepers(const Word (&pairs)[4]) {
  const float bits[4] = {as_float(pairs[0]), as_float(pairs[1]), as_float(pairs[2]), as_float(pairs[3])};
  return as_word(to_keepers(bits, [](float a, float b) { return as_float(half2_join(as_word(a), as_word(b))); }));
}

}  // namespace cmpshim
