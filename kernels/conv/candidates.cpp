#include "kernels/conv/candidates.hpp"

#include "kernels/candidates.hpp"

namespace cmpshim {

std::vector<Candidate> conv_candidates() {
  return joined({half2_conv_candidates, packed_conv_candidates, float_conv_candidates, direct_conv_candidates,
                 winograd_conv_candidates, fft_conv_candidates, folded_conv_candidates, depthwise_conv_candidates,
                 patch_conv_candidates});
}

}  // namespace cmpshim
