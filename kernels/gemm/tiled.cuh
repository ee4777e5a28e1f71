// The compute-bound GEMM: one block for each tile of each output matrix.
#pragma once

#include "kernels/core/matrix_source.cuh"
#include "kernels/core/tile_product.cuh"
#include "kernels/gemm/operands.cuh"

namespace cmpshim {

/// An operand of a tiled kernel. One of its two axes must be contiguous.
struct TiledOperand {
  std::int64_t stride;
  bool k_major;
};

struct TiledParams {
  GemmCall call;
  TiledOperand a, b;
  unsigned tile_rows, tile_cols;
  int run_stages;
};

template <class T>
CMPSHIM_DEVICE MatrixSource<T> source_of(const typename T::Bits* matrix, TiledOperand operand, int first_row,
                                         std::int64_t rows, std::int64_t depth) {
  return {matrix + first_row * (operand.k_major ? operand.stride : 1), operand.stride,
          static_cast<int>(rows) - first_row, static_cast<int>(depth), operand.k_major};
}

template <class T, class Policy, class Tile>
CMPSHIM_KERNEL(Tile::kThreads, Tile::kBlocksPerSm)
void gemm_tiled(const TiledParams params) {
  using Product = TileProduct<Policy, Tile, MatrixSource<T>, MatrixSource<T>>;
  auto& shared = shared_memory<typename Product::Shared>();
  const GemmCall& call = params.call;
  const GemmProblem& p = call.problem;

  // Blocks sweep a band of tile rows column by column, so that those running together share their operands in L2.
  constexpr unsigned kBand = 8;
  const unsigned tiles = params.tile_rows * params.tile_cols;
  const unsigned batch = block_index() / tiles;
  const unsigned tile = block_index() % tiles;
  const unsigned band_start = tile / params.tile_cols / kBand * kBand;
  const unsigned band_rows = smaller(params.tile_rows - band_start, kBand);
  const unsigned in_band = tile - band_start * params.tile_cols;
  const auto row0 = static_cast<int>((band_start + in_band % band_rows) * Tile::kRows);
  const auto col0 = static_cast<int>(in_band / band_rows * Tile::kCols);

  typename Product::Totals total = {};
  const float alpha = value_of(call, call.alpha);
  if (alpha != 0) {
    const auto a = source_of<T>(input_of<T>(call, call.a, p.a, batch), params.a, row0, p.m, p.k);
    const auto b = source_of<T>(input_of<T>(call, call.b, p.b, batch), params.b, col0, p.n, p.k);
    Product::compute(a, b, shared, params.run_stages, trusted_limit(p.output, alpha), total);
  }
  epilogue_of(call, batch).template store_tile<T, Policy, Tile>(row0, col0, total, shared.stages);
}

}  // namespace cmpshim
