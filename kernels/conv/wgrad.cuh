// A filter's gradient as GEMM's main loop: the input's windows times the output's gradient, over all pixels.
//
// The gradient is operand B, which is the one that half2 scales upwards in fp16.
#pragma once

#include "kernels/conv/window_source.cuh"
#include "kernels/core/split_k.cuh"
#include "kernels/core/tile_product.cuh"
#include "shim/ops/wgrad.hpp"

namespace cmpshim {

struct WgradParams {
  explicit WgradParams(const WgradCall& given)
      : call(given),
        input(Windows::of_input(given)),
        gradient(Windows::of_gradient(given)),
        depth(static_cast<int>(padded_pixels(given.problem))) {}

  WgradCall call;
  Windows input, gradient;
  int depth;
  bool quads = false;  ///< whether four neighbouring windows can be stored at once
  Divisor tile_rows, tile_cols;
  int first_row = 0;  ///< of the first tile
  SplitK split{};
  Packing packing{};
};

/// Fills `params.packing`. It is in pack.cu, for the tiles that are listed there.
template <class T, class Tile>
int queue_packing(const WgradParams& params, const PackingPlan<Tile>& plan);

/// An Epilogue's layout: a row for each output channel, and a column for each window.
struct FilterLayout {
  static constexpr bool kBiasByRow = true;
  static constexpr bool kStrided = false;

  const WgradParams& params;
  int group;

  CMPSHIM_DEVICE std::int64_t d(int row, int col) const {
    const ConvProblem& p = params.call.problem;
    const std::int64_t start = p.w_origin + group * p.w_group + row * p.w.n;
    if (params.quads) return start + col;
    Pixel tap = params.input.tap_of(col);
    const std::int64_t channel = tap.image * p.w.c;
    tap.image = 0;
    return start + channel + tap.offset(p.w);
  }
  CMPSHIM_DEVICE std::int64_t c(int row, int col) const { return d(row, col); }
  static CMPSHIM_DEVICE std::int64_t bias(int /*row*/, int /*col*/) { return 0; }

  template <class Bits>
  CMPSHIM_DEVICE bool fits_quads(const Bits* /*d*/, const Bits* /*c*/) const {
    return params.quads;
  }
};

CMPSHIM_DEVICE Epilogue<FilterLayout> epilogue_of(const WgradParams& params, int group) {
  const WgradCall& call = params.call;
  const DType type = call.problem.type;
  return {call.result(), call.w, nullptr, {params, group}, params.gradient.rows, params.input.rows, call.alpha,
          call.beta,     type,   type,    Activation::none};
}

template <class T, class Policy, class Tile, int RunStages, bool Packed>
CMPSHIM_KERNEL(Tile::kThreads, Tile::kBlocksPerSm)
void conv_wgrad(const WgradParams params) {
  using Input = WindowSource<T, true>;
  using Gradient = WindowSource<T, false>;
  using Product = TileProduct<Policy, Tile, PackedIf<Packed, Input>, PackedIf<Packed, Gradient>>;
  auto& shared = shared_memory<typename Product::Shared>();

  const Share share = params.split.share(params.depth);
  auto group = static_cast<int>(share.tile);
  const int tile_col = params.tile_cols.take(group);
  const int tile_row = params.tile_rows.take(group);
  const int col0 = tile_col * Tile::kCols;
  const int row0 = params.first_row + tile_row * Tile::kRows;

  typename Product::Totals total = {};
  const float limit = trusted_limit(T::kType, params.call.alpha);
  if (params.call.alpha != 0 && !params.split.add_parts<Policy, Tile>(total, limit)) {
    const auto a = Input::of(params.input, group, row0, params.depth).part(share.first_k, share.depth);
    const auto b = Gradient::of(params.gradient, group, col0, params.depth).part(share.first_k, share.depth);
    if constexpr (Packed) {
      const Packing& packing = params.packing;
      Product::compute(packing.source<Tile, Tile::kRows>(a, group, tile_row, share.first_k),
                       packing.source<Tile, Tile::kCols>(b, group, packing.tile_rows + tile_col, share.first_k), shared,
                       RunStages, limit, total);
    } else {
      Product::compute(a, b, shared, RunStages, limit, total);
    }
  }
  if (params.split.computes_part()) return params.split.save<Tile>(total);
  float turned[Tile::kThreadCols][Tile::kThreadRows];
  for_each_cell<Tile::kThreadRows, Tile::kThreadCols>([&](int i, int j) { turned[j][i] = total[i][j]; });
  epilogue_of(params, group).template store_tile<T, Policy, TurnedTile<Tile>>(col0, row0, turned, shared.stages);
}

}  // namespace cmpshim
