#pragma once

#include <vector>

#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

std::vector<Candidate> activation_candidates();
std::vector<Candidate> resample_candidates();

}  // namespace cmpshim
