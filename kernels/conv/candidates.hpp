// The convolution kernels. Each list is a file of its own, so that they compile side by side.
#pragma once

#include <vector>

#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

std::vector<Candidate> half2_conv_candidates();
std::vector<Candidate> packed_conv_candidates();
std::vector<Candidate> float_conv_candidates();
std::vector<Candidate> direct_conv_candidates();
std::vector<Candidate> winograd_conv_candidates();
std::vector<Candidate> fft_conv_candidates();
std::vector<Candidate> folded_conv_candidates();
std::vector<Candidate> patch_conv_candidates();
std::vector<Candidate> depthwise_conv_candidates();

}  // namespace cmpshim
