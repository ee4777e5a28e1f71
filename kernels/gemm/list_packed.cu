// The host side of the GEMM kernels that pack their operands first.
#include "kernels/core/packing.cuh"
#include "kernels/core/tiles.cuh"
#include "kernels/gemm/candidates.hpp"
#include "kernels/gemm/tiled_candidate.cuh"

namespace cmpshim {
namespace {

/// `count` of a call's rows, from `first` on.
GemmCall rows_of(GemmCall call, std::int64_t first, std::int64_t count) {
  const GemmProblem& p = call.problem;
  advance(call.a, first * p.a.row * size_of(p.input));
  advance(call.c, first * p.c.row * size_of(p.output));
  advance(call.d, first * p.d.row * size_of(p.output));
  advance(call.bias, first * p.bias.row * size_of(p.bias_type));
  call.problem.m = count;
  return call;
}

/// `count` of a call's matrices, from `first` on.
GemmCall matrices_of(GemmCall call, std::int64_t first, std::int64_t count) {
  const GemmProblem& p = call.problem;
  const auto step = [&](const Strides& strides, DType type) {
    return p.pointer_arrays ? std::int64_t{sizeof(void*)} : strides.batch * size_of(type);
  };
  advance(call.a, first * step(p.a, p.input));
  advance(call.b, first * step(p.b, p.input));
  advance(call.c, first * step(p.c, p.output));
  advance(call.d, first * step(p.d, p.output));
  advance(call.bias, first * p.bias.batch * size_of(p.bias_type));
  call.problem.batch = count;
  return call;
}

template <class T, class Tile>
struct PackedGemm : TiledGemm<T, Half2Policy, Tile, 3> {
  using Base = TiledGemm<T, Half2Policy, Tile, 3>;
  using Traits = typename Base::Traits;
  using Base::problem;

  static Candidate candidate() {
    Candidate c = Base::describe(Traits::name() + "_packed");
    c.work = [](const Call& call, Sms sms) { return work(problem(call), sms); };
    c.scratch = [](const Call& call, std::size_t limit) { return scratch(problem(call), limit); };
    c.launch = [](const Call& call, Scratch scratch) { return queue(std::get<GemmCall>(call), scratch); };
    return c;
  }

 private:
  /// A product that is too large for its scratch goes in pieces: fewer matrices, and then at least so many rows and
  /// columns.
  static constexpr std::int64_t kLeastPiece = 512;

  static PackingPlan<Tile> packing(const GemmProblem& p) {
    return {p.batch, Base::tile_rows(p), Base::tile_cols(p), p.k};
  }

  static Work work(const GemmProblem& p, Sms sms) {
    Work work = Traits::template work<F16>(Base::tiles(p), p.k, sms, SIZE_MAX);
    work.bytes = least_bytes(p);
    packing(p).add_to(work);
    return work;
  }

  static std::size_t scratch(GemmProblem p, std::size_t limit) {
    if (const std::size_t packed = packing(p).bytes(); packed <= limit)
      return packed + Traits::Plan::for_this_device(Base::tiles(p), p.k, limit - packed).bytes();
    p.batch = 1;
    if (!p.pointer_arrays) {
      p.m = std::min(p.m, 2 * kLeastPiece);
      p.n = std::min(p.n, 2 * kLeastPiece);
    }
    return packing(p).bytes() <= limit ? limit : 0;
  }

  static int queue(const GemmCall& call, Scratch scratch) {
    const PackingPlan<Tile> plan = packing(call.problem);
    if (plan.bytes() > scratch.bytes) return queue_halves(call, scratch);
    TiledParams params = Base::params_of(call);
    params.packing = plan.in(scratch);
    const int error = queue_packing<T>(params, plan);
    return error != 0 ? error : Base::template multiply<true>(params, plan.rest_of(scratch));
  }

  static int queue_halves(const GemmCall& call, Scratch scratch) {
    if (const std::int64_t batch = call.problem.batch; batch > 1) {
      const int error = queue(matrices_of(call, 0, batch / 2), scratch);
      return error != 0 ? error : queue(matrices_of(call, batch / 2, batch - batch / 2), scratch);
    }
    const bool by_rows = call.problem.m >= call.problem.n;
    const GemmCall turned = by_rows ? call : transposed(call);
    const auto queue_rows = [&](std::int64_t first, std::int64_t count) {
      const GemmCall piece = rows_of(turned, first, count);
      return queue(by_rows ? piece : transposed(piece), scratch);
    };
    const std::int64_t half = ceil_div<std::int64_t>(turned.problem.m, 256) * 128;
    const int error = queue_rows(0, half);
    return error != 0 ? error : queue_rows(half, turned.problem.m - half);
  }
};

}  // namespace

std::vector<Candidate> packed_gemm_candidates() {
  return {
      PackedGemm<F16, Half2Tile128x64>::candidate(),
      PackedGemm<F16, PackedTile64x64>::candidate(),
      PackedGemm<BF16, Half2Tile128x64>::candidate(),
      PackedGemm<BF16, PackedTile64x64>::candidate(),
  };
}

}  // namespace cmpshim
