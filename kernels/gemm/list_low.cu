// Low tiles with split-K, for products of a few dozen rows, as in batched decoding. They are bound by reading B.
#include "kernels/core/tiles.cuh"
#include "kernels/gemm/candidates.hpp"
#include "kernels/gemm/tiled_candidate.cuh"

namespace cmpshim {
namespace {

template <class T, class Policy, class Tile>
struct LowGemm : TiledGemm<T, Policy, Tile, 1> {
  using Base = TiledGemm<T, Policy, Tile, 1>;
  static constexpr int kMostRows = 96;

  static Candidate candidate() {
    Candidate c = Base::splitting_k();
    c.supports = [](const Call& call) {
      const GemmProblem p = upright(call).problem;
      return p.m <= kMostRows && Base::supports(p);
    };
    c.work = [](const Call& call, Sms sms) { return Base::work(upright(call).problem, sms, SIZE_MAX); };
    c.scratch = [](const Call& call, std::size_t limit) {
      const GemmProblem p = upright(call).problem;
      return Base::Traits::scratch(Base::tiles(p), p.k, limit);
    };
    c.launch = [](const Call& call, Scratch scratch) { return Base::queue(upright(call), scratch); };
    return c;
  }
};

}  // namespace

std::vector<Candidate> low_gemm_candidates() {
  const std::vector list{
      LowGemm<F16, Half2Policy, Tile16x64>::candidate(),  LowGemm<F16, Half2Policy, Tile32x64>::candidate(),
      LowGemm<BF16, Half2Policy, Tile32x64>::candidate(), LowGemm<F32, SplitPolicy, Tile16x64>::candidate(),
      LowGemm<F32, SplitPolicy, Tile32x64>::candidate(),
  };
  return of_generation(1, list);
}

}  // namespace cmpshim
