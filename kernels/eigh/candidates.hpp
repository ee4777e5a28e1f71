#pragma once

#include <vector>

#include "shim/candidate.hpp"

namespace cmpshim {

std::vector<Candidate> eigh_candidates();

}  // namespace cmpshim
