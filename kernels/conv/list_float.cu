#include "kernels/conv/candidates.hpp"
#include "kernels/conv/implicit_candidate.cuh"
#include "kernels/core/tiles.cuh"

namespace cmpshim {

std::vector<Candidate> float_conv_candidates() {
  return {
      ImplicitConv<F16, SplitPolicy, Tile64x64>::candidate(),
      ImplicitConv<F16, FfmaPolicy, Tile64x64>::candidate(),
      ImplicitConv<BF16, SplitPolicy, Tile64x64>::candidate(),
      ImplicitConv<BF16, FfmaPolicy, Tile64x64>::candidate(),
      ImplicitConv<F32, SplitPolicy, FloatTile128x64>::candidate(),
      ImplicitConv<F32, SplitPolicy, Tile64x64>::candidate(),
      ImplicitConv<F32, SplitPolicy, Tile32x64>::candidate(),
      ImplicitConv<F32, SplitPolicy, FloatTile128x64>::splitting_k(),
  };
}

}  // namespace cmpshim
