// The memory that kernels under test work on: the GPU's, or the emulator's. A test program links one of the two.
#pragma once

#include <cstddef>
#include <memory>

namespace cmpshim::test {

extern const bool kOnGpu;

/// False only where a GPU is needed and there is none.
bool can_run_kernels();

/// Null if there is not enough.
std::shared_ptr<void> allocate(std::size_t bytes);

/// Either way, after all queued work.
void copy(void* to, const void* from, std::size_t bytes);

}  // namespace cmpshim::test
