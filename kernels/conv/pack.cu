// Packs the input's windows, and the filter of a convolution or the gradient of its output.
#include "kernels/conv/implicit.cuh"
#include "kernels/conv/wgrad.cuh"
#include "kernels/core/packing.cuh"
#include "kernels/core/tiles.cuh"

namespace cmpshim {

/// f(the rows of a line, how many a tile has of them)
template <class T, class Tile, class F>
CMPSHIM_DEVICE void with_line(const ImplicitParams& params, int group, int line, Tap* taps, F f) {
  if (params.conv.call.alpha == 0) return;
  if (const int of_filter = line - params.tile_rows.value; of_filter < 0) {
    f(params.input<T>(group, params.first_pixel + line * Tile::kRows, taps),
      std::integral_constant<int, Tile::kRows>());
  } else {
    f(params.filter<T>(group, of_filter * Tile::kCols, taps), std::integral_constant<int, Tile::kCols>());
  }
}

template <class T, class Tile, class F>
CMPSHIM_DEVICE void with_line(const WgradParams& params, int group, int line, Tap* /*taps*/, F f) {
  if (params.call.alpha == 0) return;
  if (const int of_gradient = line - params.tile_rows.value; of_gradient < 0) {
    f(WindowSource<T, true>::of(params.input, group, params.first_row + line * Tile::kRows, params.depth),
      std::integral_constant<int, Tile::kRows>());
  } else {
    f(WindowSource<T, false>::of(params.gradient, group, of_gradient * Tile::kCols, params.depth),
      std::integral_constant<int, Tile::kCols>());
  }
}

template <class T, class Tile, class Params>
CMPSHIM_KERNEL(Tile::kThreads, 1)
void conv_pack(const Params params) {
  struct Shared {
    PackingShared<Tile> packing;
    alignas(16) Tap taps[Tile::kWarps][32];
  };
  auto& shared = shared_memory<Shared>();
  const PackingJob job(params.packing);
  with_line<T, Tile>(params, job.batch, job.line, shared.taps[thread_index() / 32],
                     [&]<class Rows>(const auto& source, Rows) {
                       job.pack<Tile, Rows::value>(source, params.packing, shared.packing);
                     });
}

template <class T, class Tile, class Params>
CMPSHIM_KERNEL(Tile::kThreads, 1)
void conv_fit(const Params params) {
  const FittingJob<Tile> job(params.packing);
  with_line<T, Tile>(params, job.batch, job.line, nullptr, [&]<class Rows>(const auto& source, Rows) {
    job.template fit<Rows::value>(source, params.packing, shared_memory<typename FittingJob<Tile>::Shared>());
  });
}

template <class T, class Tile, class Params>
int pack_and_fit(const Params& params, const PackingPlan<Tile>& plan, Stream stream) {
  const int error = launch(conv_pack<T, Tile, Params>, plan.blocks(), Tile::kThreads, stream, params);
  return error != 0 ? error : launch(conv_fit<T, Tile, Params>, plan.fitting_blocks(), Tile::kThreads, stream, params);
}

template <class T, class Tile>
int queue_packing(const ImplicitParams& params, const PackingPlan<Tile>& plan) {
  return pack_and_fit<T>(params, plan, params.conv.call.stream);
}

template <class T, class Tile>
int queue_packing(const WgradParams& params, const PackingPlan<Tile>& plan) {
  return pack_and_fit<T>(params, plan, params.call.stream);
}

template int queue_packing<F16>(const ImplicitParams&, const PackingPlan<PackedTile64x64>&);
template int queue_packing<BF16>(const ImplicitParams&, const PackingPlan<PackedTile64x64>&);
template int queue_packing<F16>(const WgradParams&, const PackingPlan<PackedTile64x64>&);
template int queue_packing<BF16>(const WgradParams&, const PackingPlan<PackedTile64x64>&);

}  // namespace cmpshim
