#pragma once

#include <vector>

#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

std::vector<Candidate> norm_candidates();
std::vector<Candidate> batch_norm_candidates();
std::vector<Candidate> softmax_candidates();

}  // namespace cmpshim
