#pragma once

#include <vector>

#include "shim/candidate.hpp"

namespace cmpshim {

/// Every kernel of this build, and the vendor's alternative modes. It makes no CUDA call.
std::vector<Candidate> all_candidates();

}  // namespace cmpshim
