#include "kernels/conv/candidates.hpp"
#include "kernels/conv/implicit_candidate.cuh"
#include "kernels/core/tiles.cuh"

namespace cmpshim {

std::vector<Candidate> half2_conv_candidates() {
  return {
      ImplicitConv<F16, Half2Policy, Half2Tile128x64, 3>::candidate(),
      ImplicitConv<F16, Half2Policy, Half2Tile64x128, 3>::candidate(),
      ImplicitConv<F16, Half2Policy, Tile64x64, 3>::candidate(),
      ImplicitConv<F16, ThreeLevelPolicy, Half2Tile64x128, 1>::candidate(),
      ImplicitConv<BF16, Half2Policy, Half2Tile64x128, 3>::candidate(),
      ImplicitConv<BF16, Half2Policy, Tile64x64, 3>::candidate(),
      ImplicitConv<F16, Half2Policy, Half2Tile128x64, 3>::splitting_k(),
      ImplicitConv<F16, Half2Policy, Half2Tile64x128, 3>::splitting_k(),
      ImplicitConv<BF16, Half2Policy, Half2Tile64x128, 3>::splitting_k(),
      ImplicitConv<F32, Half2Policy, Tile64x64, 3>::candidate(),
  };
}

}  // namespace cmpshim
