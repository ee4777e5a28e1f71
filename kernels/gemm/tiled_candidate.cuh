// The host side of a tiled GEMM kernel.
#pragma once

#include "kernels/core/accounting.cuh"
#include "kernels/gemm/tiled.cuh"

namespace cmpshim {

template <class T, class Policy, class Tile, int RunStages = 1>
struct TiledGemm {
  using Traits = KernelTraits<T, Policy, Tile, RunStages>;

  static Candidate candidate() {
    Candidate c = describe(Traits::name());
    c.error_factor = [](const Call& call) { return Traits::error_factor(problem(call).k); };
    c.work = [](const Call& call, Sms sms) { return work(problem(call), sms, 0); };
    c.launch = [](const Call& call, Scratch) { return queue(std::get<GemmCall>(call), {}); };
    return c;
  }

  /// The same kernel, with scratch to split K.
  static Candidate splitting_k() {
    Candidate c = describe(Traits::name() + "_splitk");
    c.work = [](const Call& call, Sms sms) { return work(problem(call), sms, SIZE_MAX); };
    c.scratch = [](const Call& call, std::size_t limit) {
      return Traits::scratch(tiles(problem(call)), problem(call).k, limit);
    };
    c.launch = [](const Call& call, Scratch scratch) { return queue(std::get<GemmCall>(call), scratch); };
    return c;
  }

 protected:
  static Candidate describe(const std::string& name) {
    Candidate c = describe_candidate<T, Policy>(Op::gemm, name, Traits::kPrecision);
    c.supports = [](const Call& call) { return supports(problem(call)); };
    c.error_factor = [](const Call& call) { return Traits::split_error_factor(problem(call).k); };
    return c;
  }

  static const GemmProblem& problem(const Call& call) { return std::get<GemmCall>(call).problem; }
  static std::int64_t tiles(const GemmProblem& p) { return p.batch * tile_rows(p) * tile_cols(p); }
  static std::int64_t tile_rows(const GemmProblem& p) { return ceil_div<std::int64_t>(p.m, Tile::kRows); }
  static std::int64_t tile_cols(const GemmProblem& p) { return ceil_div<std::int64_t>(p.n, Tile::kCols); }
  static TiledOperand operand(const Strides& s) {
    return s.col == 1 ? TiledOperand{s.row, true} : TiledOperand{s.col, false};
  }

  /// A loader's offsets within one stage are 32-bit.
  static bool can_load(const Strides& s, std::int64_t rows, int tile_rows) {
    const std::int64_t lines = s.col == 1 ? std::min<std::int64_t>(rows, tile_rows) : Traits::kDepth;
    return (s.col == 1 || s.row == 1) && rows <= kLargestExtent &&
           std::abs(operand(s).stride) <= kLargestExtent / lines;
  }

  static bool supports(const GemmProblem& p) {
    return p.k <= Traits::kLongestSum && can_load(p.a, p.m, Tile::kRows) && can_load(p.b, p.n, Tile::kCols) &&
           p.batch <= kLargestGrid / (tile_rows(p) * tile_cols(p));
  }

  static TiledParams params_of(const GemmCall& call) {
    const GemmProblem& p = call.problem;
    return {call, operand(p.a), operand(p.b), TileOrder(tile_rows(p), tile_cols(p)), RunStages, {}, {}};
  }

  template <bool Packed>
  static int multiply(const TiledParams& params, Scratch scratch) {
    const GemmProblem& p = params.call.problem;
    const auto plan = Traits::Plan::for_this_device(tiles(p), p.k, scratch.bytes);
    return plan.queue(gemm_tiled<T, Policy, Tile, Packed>, params, scratch.data, params.call.stream);
  }

  static Work work(const GemmProblem& p, Sms sms, std::size_t scratch) {
    Work work = Traits::work(tiles(p), p.k, sms, scratch);
    work.bytes = least_bytes(p);
    // Rows that are not aligned are loaded an element at a time.
    if ((operand(p.a).stride | operand(p.b).stride) % kPerChunk<T> != 0)
      work.efficiency *= kIsHalf2<Policy> ? 0.5 : 0.9;
    return work;
  }

  static int queue(const GemmCall& call, Scratch scratch) { return multiply<false>(params_of(call), scratch); }
};

}  // namespace cmpshim
