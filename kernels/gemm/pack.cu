// Packs both operands of a matrix product.
#include "kernels/core/packing.cuh"
#include "kernels/core/tiles.cuh"
#include "kernels/gemm/tiled.cuh"
#include "kernels/gemm/unaligned_source.cuh"

namespace cmpshim {

/// f(the rows of a line, how many a tile has of them, the number of the first)
template <class T, class Tile, class F>
CMPSHIM_DEVICE void with_line(const TiledParams& params, int batch, int line, F f) {
  const GemmCall& call = params.call;
  const GemmProblem& p = call.problem;
  if (value_of(call, call.alpha) == 0) return;
  if (const int of_b = line - static_cast<int>(params.packing.tile_rows); of_b < 0) {
    f(source_of<T>(input_of<T>(call, call.a, p.a, batch), params.a, line * Tile::kRows, p.m, p.k),
      std::integral_constant<int, Tile::kRows>(), line * Tile::kRows);
  } else {
    f(source_of<T>(input_of<T>(call, call.b, p.b, batch), params.b, of_b * Tile::kCols, p.n, p.k),
      std::integral_constant<int, Tile::kCols>(), of_b * Tile::kCols);
  }
}

template <class T, class Tile>
CMPSHIM_KERNEL(Tile::kThreads, 1)
void gemm_pack(const TiledParams params) {
  const PackingJob job(params.packing);
  with_line<T, Tile>(params, job.batch, job.line, [&]<class Rows>(const MatrixSource<T>& source, Rows, int first) {
    job.pack<Tile, Rows::value>(unaligned(source, first), params.packing, shared_memory<PackingShared<Tile>>());
  });
}

template <class T, class Tile>
CMPSHIM_KERNEL(Tile::kThreads, 1)
void gemm_fit(const TiledParams params) {
  const FittingJob<Tile> job(params.packing);
  with_line<T, Tile>(params, job.batch, job.line, [&]<class Rows>(const MatrixSource<T>& source, Rows, int) {
    job.template fit<Rows::value>(source, params.packing, shared_memory<typename FittingJob<Tile>::Shared>());
  });
}

template <class T, class Tile>
int queue_packing(const TiledParams& params, const PackingPlan<Tile>& plan) {
  const int error = launch(gemm_pack<T, Tile>, plan.blocks(), Tile::kThreads, params.call.stream, params);
  return error != 0 ? error
                    : launch(gemm_fit<T, Tile>, plan.fitting_blocks(), Tile::kThreads, params.call.stream, params);
}

template int queue_packing<F16>(const TiledParams&, const PackingPlan<Half2Tile128x64>&);
template int queue_packing<F16>(const TiledParams&, const PackingPlan<PackedTile64x64>&);
template int queue_packing<BF16>(const TiledParams&, const PackingPlan<Half2Tile128x64>&);
template int queue_packing<BF16>(const TiledParams&, const PackingPlan<PackedTile64x64>&);

}  // namespace cmpshim
