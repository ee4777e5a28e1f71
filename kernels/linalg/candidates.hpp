#pragma once

#include <vector>

#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

std::vector<Candidate> eigh_candidates();

}  // namespace cmpshim
