#include "kernels/gemm/candidates.hpp"
#include "kernels/gemm/skinny_candidate.cuh"

namespace cmpshim {

std::vector<Candidate> skinny_gemm_candidates() {
  return {
      SkinnyGemm<F16, Half2Policy, 1, 1, 1>::candidate(),   SkinnyGemm<F16, Half2Policy, 4, 2, 16>::candidate(),
      SkinnyGemm<F16, Half2Policy, 8, 5, 16>::candidate(),  SkinnyGemm<F16, SplitPolicy, 1, 1, 1>::candidate(),
      SkinnyGemm<F16, SplitPolicy, 4, 2, 16>::candidate(),  SkinnyGemm<F16, SplitPolicy, 8, 5, 16>::candidate(),
      SkinnyGemm<BF16, SplitPolicy, 1, 1, 1>::candidate(),  SkinnyGemm<BF16, SplitPolicy, 4, 2, 16>::candidate(),
      SkinnyGemm<BF16, SplitPolicy, 8, 5, 16>::candidate(), SkinnyGemm<F32, SplitPolicy, 1, 1, 1>::candidate(),
      SkinnyGemm<F32, SplitPolicy, 4, 2, 16>::candidate(),  SkinnyGemm<F32, SplitPolicy, 8, 5, 16>::candidate(),
      SkinnyGemm<F16, FfmaPolicy, 4, 2, 16>::candidate(),   SkinnyGemm<F16, FfmaPolicy, 8, 5, 16>::candidate(),
      SkinnyGemm<BF16, FfmaPolicy, 4, 2, 16>::candidate(),  SkinnyGemm<BF16, FfmaPolicy, 8, 5, 16>::candidate(),
  };
}

}  // namespace cmpshim
