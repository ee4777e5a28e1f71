// The compute-bound GEMM: one block for each tile of each output matrix.
#pragma once

#include <algorithm>

#include "kernels/core/matrix_source.cuh"
#include "kernels/core/split_k.cuh"
#include "kernels/core/tile_product.cuh"
#include "kernels/gemm/operands.cuh"

namespace cmpshim {

/// An operand of a tiled kernel. One of its two axes must be contiguous.
struct TiledOperand {
  std::int64_t stride;
  bool k_major;
};

/// Blocks sweep a band of tile rows column by column, so that those running together share their operands in L2.
class TileOrder {
 public:
  struct Place {
    int batch, row, col;
  };

  TileOrder(std::int64_t rows, std::int64_t cols)
      : of_matrix_(rows * cols),
        of_band_(std::min<std::int64_t>(rows, kBand) * cols),
        last_rows_(rows % kBand),
        full_bands_(static_cast<int>(rows / kBand)) {}

  CMPSHIM_DEVICE Place operator[](unsigned tile) const {
    auto batch = static_cast<int>(tile);
    int band = of_matrix_.take(batch);
    const int in_band = of_band_.take(band);
    const bool full = band < full_bands_;
    const int col = full ? in_band / kBand : last_rows_.quotient(in_band);
    return {batch, band * kBand + in_band - col * (full ? kBand : last_rows_.value), col};
  }

 private:
  static constexpr int kBand = 8;
  Divisor of_matrix_, of_band_, last_rows_;
  int full_bands_;
};

struct TiledParams {
  GemmCall call;
  TiledOperand a, b;
  TileOrder order;
  int run_stages;
  SplitK split;
  Packing packing;
};

/// Fills `params.packing`. It is in pack.cu, for the tiles that are listed there.
template <class T, class Tile>
int queue_packing(const TiledParams& params, const PackingPlan<Tile>& plan);

template <class T>
CMPSHIM_DEVICE MatrixSource<T> source_of(const typename T::Bits* matrix, TiledOperand operand, int first_row,
                                         std::int64_t rows, std::int64_t depth) {
  return {matrix + first_row * (operand.k_major ? operand.stride : 1), operand.stride,
          static_cast<int>(rows) - first_row, static_cast<int>(depth), operand.k_major};
}

template <class T, class Policy, class Tile, bool Packed>
CMPSHIM_KERNEL(Tile::kThreads, Tile::kBlocksPerSm)
void gemm_tiled(const TiledParams params) {
  using Source = PackedIf<Packed, MatrixSource<T>>;
  using Product = TileProduct<Policy, Tile, Source, Source>;
  auto& shared = shared_memory<typename Product::Shared>();
  const GemmCall& call = params.call;
  const GemmProblem& p = call.problem;

  const Share share = params.split.share(static_cast<int>(p.k));
  const auto [batch, tile_row, tile_col] = params.order[share.tile];
  const int row0 = tile_row * Tile::kRows;
  const int col0 = tile_col * Tile::kCols;

  typename Product::Totals total = {};
  const float alpha = value_of(call, call.alpha);
  const float limit = trusted_limit(p.output, alpha);
  if (alpha != 0 && !params.split.add_parts<Policy, Tile>(total, limit)) {
    const auto a =
        source_of<T>(input_of<T>(call, call.a, p.a, batch), params.a, row0, p.m, p.k).part(share.first_k, share.depth);
    const auto b =
        source_of<T>(input_of<T>(call, call.b, p.b, batch), params.b, col0, p.n, p.k).part(share.first_k, share.depth);
    if constexpr (Packed) {
      const Packing& packing = params.packing;
      Product::compute(packing.source<Tile, Tile::kRows>(a, batch, tile_row, share.first_k),
                       packing.source<Tile, Tile::kCols>(b, batch, packing.tile_rows + tile_col, share.first_k), shared,
                       params.run_stages, limit, total);
    } else {
      Product::compute(a, b, shared, params.run_stages, limit, total);
    }
  }
  if (params.split.computes_part()) return params.split.save<Tile>(total);
  epilogue_of(call, batch).template store_tile<T, Policy, Tile>(row0, col0, total, shared.stages);
}

}  // namespace cmpshim
