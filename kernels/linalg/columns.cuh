// A matrix that one block works on, column by column. A team of lanes takes a column, each lane every eighth row.
#pragma once

#include "kernels/linalg/scalar.cuh"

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

/// It is packed, and lies in shared or in global memory.
template <class Element>
struct BlockMatrix {
  Element* data;
  int rows, cols;

  CMPSHIM_DEVICE Element* operator[](int col) const { return data + col * rows; }
};

}  // namespace cmpshim
