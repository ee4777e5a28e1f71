#include "kernels/candidates.hpp"

#include "kernels/attention/candidates.hpp"
#include "kernels/conv/candidates.hpp"
#include "kernels/gemm/candidates.hpp"
#include "kernels/linalg/candidates.hpp"
#include "kernels/norm/candidates.hpp"
#include "kernels/pointwise/candidates.hpp"

namespace cmpshim {

std::vector<Candidate> all_candidates() {
  std::vector<Candidate> all;
  for (const auto list :
       {half2_f16_gemm_candidates,  half2_scaled_gemm_candidates,   packed_gemm_candidates, float_gemm_candidates,
        skinny_gemm_candidates,     half2_conv_candidates,          packed_conv_candidates, float_conv_candidates,
        direct_conv_candidates,     winograd_conv_candidates,       fft_conv_candidates,    half2_attention_candidates,
        float_attention_candidates, few_query_attention_candidates, norm_candidates,        batch_norm_candidates,
        softmax_candidates,         activation_candidates,          resample_candidates,    eigh_candidates}) {
    for (Candidate& candidate : list()) all.push_back(std::move(candidate));
  }
  add_vendor_modes(all, Op::gemm);
  return all;
}

}  // namespace cmpshim
