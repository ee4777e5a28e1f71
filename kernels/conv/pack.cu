// Packs the input's windows and the filter of a convolution.
#include "kernels/conv/implicit.cuh"
#include "kernels/core/packing.cuh"
#include "kernels/core/tiles.cuh"

namespace cmpshim {

template <class T, class Tile>
CMPSHIM_KERNEL(Tile::kThreads, 1)
void conv_pack(const ImplicitParams params) {
  struct Shared {
    PackingShared<Tile> packing;
    alignas(16) Tap taps[Tile::kWarps][32];
  };
  if (params.conv.call.alpha == 0) return;
  auto& shared = shared_memory<Shared>();
  Tap* taps = shared.taps[thread_index() / 32];
  const PackingJob job(params.packing);
  if (const int of_filter = job.line - params.tile_rows.value; of_filter < 0) {
    const auto input = params.input<T>(job.batch, params.first_pixel + job.line * Tile::kRows, taps);
    job.pack<Tile, Tile::kRows>(input, params.packing, shared.packing);
  } else {
    job.pack<Tile, Tile::kCols>(params.filter<T>(job.batch, of_filter * Tile::kCols, taps), params.packing,
                                shared.packing);
  }
}

template <class T, class Tile>
int queue_packing(const ImplicitParams& params, std::int64_t blocks) {
  return launch(conv_pack<T, Tile>, blocks, Tile::kThreads, params.conv.call.stream, params);
}

template int queue_packing<F16, PackedTile64x64>(const ImplicitParams&, std::int64_t);
template int queue_packing<BF16, PackedTile64x64>(const ImplicitParams&, std::int64_t);

}  // namespace cmpshim
