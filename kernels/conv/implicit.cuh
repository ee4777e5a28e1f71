// Convolution as GEMM's main loop with other loaders. It needs no memory of its own, unless it splits K or packs.
#pragma once

#include "kernels/conv/gather_source.cuh"
#include "kernels/core/split_k.cuh"
#include "kernels/core/tile_product.cuh"

namespace cmpshim {

/// The axis along which four outputs can be stored at once.
enum class Quads : std::uint8_t { none, along_channels, along_pixels };

struct ImplicitParams {
  ConvParams conv;
  Gather gather;
  Divisor tile_cols, tile_rows;
  Quads quads;
  int run_stages;
  int first_pixel;  ///< of the first tile's rows
  SplitK split;
  Packing packing;

  template <class T>
  CMPSHIM_DEVICE GatherSource<T, true> input(int group, int row0, Tap* taps) const {
    const ConvProblem& p = conv.call.problem;
    return {conv,
            gather,
            conv.x<T>(group),
            taps,
            row0,
            static_cast<int>(p.pixels()) - row0,
            0,
            static_cast<int>(p.depth())};
  }

  template <class T>
  CMPSHIM_DEVICE GatherSource<T, false> filter(int group, int col0, Tap* taps) const {
    const ConvProblem& p = conv.call.problem;
    return {conv, gather, conv.w<T>(group), taps, col0, p.out_channels - col0, 0, static_cast<int>(p.depth())};
  }
};

/// Fills `params.packing`. It is in pack.cu, for the tiles that are listed there.
template <class T, class Tile>
int queue_packing(const ImplicitParams& params, const PackingPlan<Tile>& plan);

template <class T, class Policy, class Tile, bool Packed>
CMPSHIM_KERNEL(Tile::kThreads, Tile::kBlocksPerSm)
void conv_implicit(const ImplicitParams params) {
  using Input = PackedIf<Packed, GatherSource<T, true>>;
  using Filter = PackedIf<Packed, GatherSource<T, false>>;
  using Product = TileProduct<Policy, Tile, Input, Filter>;
  struct Shared {
    typename Product::Shared product;
    alignas(16) Tap taps[Tile::kWarps][32];
  };
  auto& shared = shared_memory<Shared>();
  const ConvParams& conv = params.conv;
  const ConvProblem& p = conv.call.problem;

  const Share share = params.split.share(static_cast<int>(p.depth()));
  auto group = static_cast<int>(share.tile);
  const int tile_col = params.tile_cols.take(group);
  const int tile_row = params.tile_rows.take(group);
  const int col0 = tile_col * Tile::kCols;
  const int row0 = (Packed ? params.first_pixel : 0) + tile_row * Tile::kRows;

  typename Product::Totals total = {};
  const float limit = trusted_limit(T::kType, conv.call.alpha);
  if (conv.call.alpha != 0 && share.depth > 0 && !params.split.add_parts<Policy, Tile>(total, limit)) {
    Tap* taps = shared.taps[thread_index() / 32];
    const auto a = params.input<T>(group, row0, taps).part(share.first_k, share.depth);
    const auto b = params.filter<T>(group, col0, taps).part(share.first_k, share.depth);
    if constexpr (Packed) {
      const Packing& packing = params.packing;
      Product::compute(packing.source<Tile, Tile::kRows>(a, group, tile_row, share.first_k),
                       packing.source<Tile, Tile::kCols>(b, group, packing.tile_rows + tile_col, share.first_k),
                       shared.product, params.run_stages, limit, total);
    } else {
      Product::compute(a, b, shared.product, params.run_stages, limit, total);
    }
  }
  if (params.split.computes_part()) return params.split.save<Tile>(total);
  const auto along_pixels = epilogue_of<true>(conv, group, params.quads == Quads::along_pixels);
  if (along_pixels.template takes_quads<T, Policy>(total)) {
    float turned[Tile::kThreadCols][Tile::kThreadRows];
    for_each_cell<Tile::kThreadRows, Tile::kThreadCols>([&](int i, int j) { turned[j][i] = total[i][j]; });
    along_pixels.template store_quads<T, Policy, TurnedTile<Tile>>(col0, row0, turned);
  } else {
    epilogue_of(conv, group, params.quads == Quads::along_channels)
        .template store_tile<T, Policy, Tile>(row0, col0, total, shared.product.stages);
  }
}

}  // namespace cmpshim
