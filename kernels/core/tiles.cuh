// The tile shapes in use. Two blocks of each, or one of 256 threads, fit the 64 KiB of shared memory of sm_75.
#pragma once

#include "kernels/core/policies.cuh"
#include "kernels/core/tile.cuh"

namespace cmpshim {

using Half2Tile128x128 = Tile<128, 128, 8, 8, 16, 1>;
using Half2Tile128x64 = Tile<128, 64, 8, 8, 16, 2>;
using Half2Tile64x128 = Tile<64, 128, 8, 8, 16, 2>;
using FloatTile128x64 = Tile<128, 64, 8, 8, 16, 3, 8>;
using Tile64x64 = Tile<64, 64, 4, 8, 16, 3>;
using PackedTile64x64 = Tile<64, 64, 4, 8, 16, 4>;
using Tile32x64 = Tile<32, 64, 4, 4, 32, 4>;
using Tile16x64 = Tile<16, 64, 4, 4, 32, 6>;

using BroadcastPolicy = Half2BroadcastPolicy<1>;
using ThreeLevelPolicy = Half2BroadcastPolicy<16>;

}  // namespace cmpshim
