#include <cstdlib>
#include <cstring>

#include "tests/support/memory.hpp"

namespace cmpshim::test {

const bool kOnGpu = false;

bool can_run_kernels() { return true; }

std::shared_ptr<void> allocate(std::size_t bytes) { return {std::malloc(bytes), std::free}; }

void copy(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }

}  // namespace cmpshim::test
