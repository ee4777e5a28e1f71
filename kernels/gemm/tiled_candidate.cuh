// The host side of a tiled GEMM kernel.
#pragma once

#include "kernels/core/accounting.cuh"
#include "kernels/gemm/tiled.cuh"

namespace cmpshim {

template <class T, class Policy, class Tile, int RunStages = 1>
struct TiledGemm {
  using Facts = TiledFacts<T, Policy, Tile, RunStages>;

  static Candidate candidate() {
    Candidate c = describe_candidate<T, Policy>(Op::gemm, Facts::name(), Facts::kPrecision);
    c.supports = [](const Call& call) { return supports(std::get<GemmCall>(call).problem); };
    c.error_factor = [](const Call& call) { return Facts::error_factor(std::get<GemmCall>(call).problem.k); };
    c.work = [](const Call& call, int sms) {
      const GemmProblem& p = std::get<GemmCall>(call).problem;
      Work work = Facts::work(p.batch * tile_rows(p) * tile_cols(p), p.k, sms);
      work.bytes = least_bytes(p);
      return work;
    };
    c.launch = [](const Call& call, Scratch) { return queue(std::get<GemmCall>(call)); };
    return c;
  }

 private:
  static std::int64_t tile_rows(const GemmProblem& p) { return ceil_div<std::int64_t>(p.m, Tile::kRows); }
  static std::int64_t tile_cols(const GemmProblem& p) { return ceil_div<std::int64_t>(p.n, Tile::kCols); }
  static TiledOperand operand(const Strides& s) {
    return s.col == 1 ? TiledOperand{s.row, true} : TiledOperand{s.col, false};
  }

  /// A loader's offsets within one stage are 32-bit.
  static bool can_load(const Strides& s, std::int64_t rows, int tile_rows) {
    const std::int64_t lines = s.col == 1 ? std::min<std::int64_t>(rows, tile_rows) : Facts::kDepth;
    return (s.col == 1 || s.row == 1) && rows <= kLargestExtent &&
           std::abs(operand(s).stride) <= kLargestExtent / lines;
  }

  static bool supports(const GemmProblem& p) {
    return p.k <= Facts::kLongestSum && can_load(p.a, p.m, Tile::kRows) && can_load(p.b, p.n, Tile::kCols) &&
           p.batch <= kLargestGrid / (tile_rows(p) * tile_cols(p));
  }

  static int queue(const GemmCall& call) {
    const GemmProblem& p = call.problem;
    const TiledParams params{
        call,     operand(p.a), operand(p.b), static_cast<unsigned>(tile_rows(p)), static_cast<unsigned>(tile_cols(p)),
        RunStages};
    return launch(gemm_tiled<T, Policy, Tile>, p.batch * tile_rows(p) * tile_cols(p), Tile::kThreads, call.stream,
                  params);
  }
};

}  // namespace cmpshim
