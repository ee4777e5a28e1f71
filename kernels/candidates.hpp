#pragma once

#include <vector>

#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

/// Raise it when the kernels that only the PyTorch adapter reaches change enough to need measuring again.
inline constexpr int kAdapterKernelRevision = 3;

/// Every kernel of this build, and the vendor's alternative modes. It makes no CUDA call.
std::vector<Candidate> all_candidates();

}  // namespace cmpshim
