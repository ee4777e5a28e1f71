// Packs both operands of a matrix product.
#include "kernels/core/packing.cuh"
#include "kernels/core/tiles.cuh"
#include "kernels/gemm/tiled.cuh"
#include "kernels/gemm/unaligned_source.cuh"

namespace cmpshim {

template <class T, class Tile>
CMPSHIM_KERNEL(Tile::kThreads, 1)
void gemm_pack(const TiledParams params) {
  const GemmCall& call = params.call;
  const GemmProblem& p = call.problem;
  if (value_of(call, call.alpha) == 0) return;
  auto& shared = shared_memory<PackingShared<Tile>>();
  const PackingJob job(params.packing);
  if (const int of_b = job.line - static_cast<int>(params.packing.tile_rows); of_b < 0) {
    const auto a = source_of<T>(input_of<T>(call, call.a, p.a, job.batch), params.a, job.line * Tile::kRows, p.m, p.k);
    job.pack<Tile, Tile::kRows>(unaligned(a, job.line * Tile::kRows), params.packing, shared);
  } else {
    const auto b = source_of<T>(input_of<T>(call, call.b, p.b, job.batch), params.b, of_b * Tile::kCols, p.n, p.k);
    job.pack<Tile, Tile::kCols>(unaligned(b, of_b * Tile::kCols), params.packing, shared);
  }
}

template <class T, class Tile>
int queue_packing(const TiledParams& params, std::int64_t blocks) {
  return launch(gemm_pack<T, Tile>, blocks, Tile::kThreads, params.call.stream, params);
}

template int queue_packing<F16, Half2Tile128x64>(const TiledParams&, std::int64_t);
template int queue_packing<F16, PackedTile64x64>(const TiledParams&, std::int64_t);
template int queue_packing<BF16, Half2Tile128x64>(const TiledParams&, std::int64_t);
template int queue_packing<BF16, PackedTile64x64>(const TiledParams&, std::int64_t);

}  // namespace cmpshim
