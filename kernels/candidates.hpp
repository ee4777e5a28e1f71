#pragma once

#include <vector>

#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

// Raise a library's number when the kernels that take its calls change enough to need measuring again. PyTorch's calls
// reach the convolutions too.
inline constexpr int kCublasKernelRevision = 2;
inline constexpr int kCudnnKernelRevision = 1;
inline constexpr int kTorchKernelRevision = 3 << 16 | kCudnnKernelRevision;
inline constexpr int kGgmlKernelRevision = kTorchKernelRevision | kCublasKernelRevision << 8;

/// Every kernel of this build, and the vendor's alternative modes. It makes no CUDA call.
std::vector<Candidate> all_candidates();

/// Calls each list in turn. Tables' file names depend on the order.
std::vector<Candidate> joined(std::initializer_list<std::vector<Candidate> (*)()> lists);

}  // namespace cmpshim
