// A matrix that one block works on, column by column. A team of lanes takes a column, each lane every eighth row.
#pragma once

#include "kernels/linalg/scalar.cuh"
#include "shim/ops/matrices.hpp"

namespace cmpshim {

inline constexpr int kColumnThreads = 256;
inline constexpr int kTeamLanes = 8;
inline constexpr int kTeams = kColumnThreads / kTeamLanes;
inline constexpr int kMostColumns = 256;

template <class Real>
inline constexpr Real kEpsilon = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;

/// In a matrix whose largest element is about 1, a column with a smaller sum of squares counts as zero.
template <class Real>
inline constexpr Real kNegligible = sizeof(Real) == 4 ? 0x1p-92 : 0x1p-208;

CMPSHIM_DEVICE int team_lane() { return thread_index() % kTeamLanes; }

/// Of a small number.
CMPSHIM_DEVICE int team_largest(int value) {
  auto most = static_cast<float>(value);
  for (int distance = kTeamLanes / 2; distance > 0; distance /= 2) most = fmaxf(most, warp_exchange(most, distance));
  return static_cast<int>(most);
}

/// Shares out the numbers from `first` to `end` among the teams. A warp's teams must shuffle together, so one that has
/// none is called too: f(number, whether it has it).
template <class F>
CMPSHIM_DEVICE void for_each_team(int first, int end, F f) {
  constexpr int kInWarp = 32 / kTeamLanes;
#pragma unroll 1
  for (int of_warp = first + thread_index() / 32 * kInWarp; of_warp < end; of_warp += kTeams) {
    const int number = of_warp + thread_index() / kTeamLanes % kInWarp;
    f(smaller(number, end - 1), number < end);
  }
}

/// f(row), for this lane's rows from `first` to `end`. A row belongs to the same lane whatever the range.
template <class F>
CMPSHIM_DEVICE void for_own_rows(int first, int end, F f) {
#pragma unroll 4
  for (int row = first + ((team_lane() - first) & (kTeamLanes - 1)); row < end; row += kTeamLanes) f(row);
}

template <class Element>
CMPSHIM_DEVICE Element& element_at(const Matrices& matrices, std::int64_t matrix, int row, int col) {
  return static_cast<Element*>(matrices.data)[matrices.offset(matrix, row, col)];
}

/// It is packed, and lies in shared or in global memory.
template <class Element>
struct BlockMatrix {
  Element* data;
  int rows, cols;

  CMPSHIM_DEVICE Element* operator[](int col) const { return data + col * rows; }

  /// No barrier follows.
  CMPSHIM_DEVICE void load(const Matrices& from, std::int64_t matrix, bool conjugated = false) const {
    for_each_team(0, cols, [&](int col, bool has_it) {
      for_own_rows(0, has_it ? rows : 0, [&](int row) {
        const Element z = element_at<Element>(from, matrix, row, col);
        (*this)[col][row] = conjugated ? z.conjugate() : z;
      });
    });
  }
};

}  // namespace cmpshim
