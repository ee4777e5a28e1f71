#include "kernels/gemm/candidates.hpp"

#include "kernels/candidates.hpp"

namespace cmpshim {

std::vector<Candidate> gemm_candidates() {
  std::vector<Candidate> all = joined({half2_f16_gemm_candidates, half2_scaled_gemm_candidates, packed_gemm_candidates,
                                       float_gemm_candidates, skinny_gemm_candidates});
  add_vendor_modes(all, Op::gemm);
  return all;
}

}  // namespace cmpshim
