// Low tiles with split-K, for products of a few dozen rows, as in batched decoding and on the tokens of a prompt.
#include "kernels/core/tiles.cuh"
#include "kernels/gemm/candidates.hpp"
#include "kernels/gemm/tiled_candidate.cuh"

namespace cmpshim {
namespace {

template <class T, class Policy, class Tile, int RunStages = 1, int MostRows = 96>
struct LowGemm : TiledGemm<T, Policy, Tile, RunStages> {
  using Base = TiledGemm<T, Policy, Tile, RunStages>;

  static Candidate candidate(const char* variant = "") {
    Candidate c = Base::splitting_k();
    c.name += variant;
    c.supports = [](const Call& call) {
      const GemmProblem p = upright(call).problem;
      return p.m <= MostRows && Base::supports(p);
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
  const std::vector first{
      LowGemm<F16, Half2Policy, Tile16x64>::candidate(),  LowGemm<F16, Half2Policy, Tile32x64>::candidate(),
      LowGemm<BF16, Half2Policy, Tile32x64>::candidate(), LowGemm<F32, SplitPolicy, Tile16x64>::candidate(),
      LowGemm<F32, SplitPolicy, Tile32x64>::candidate(),
  };
  std::vector list = of_generation(1, first);
  // It has the inner loop of the 64x64 tile, and less padding on one or two prompts of 77 tokens.
  list.push_back(LowGemm<F16, Half2Policy, Tile<32, 64, 4, 8, 16, 6>, 3, 160>::candidate("_2warps"));
  list.back().generation = 3;
  return list;
}

}  // namespace cmpshim
