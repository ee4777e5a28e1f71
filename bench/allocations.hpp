#pragma once

#include <cstddef>

namespace cmpshim::bench {

/// How often this thread has called malloc, calloc or realloc, from any library.
std::size_t allocations();

}  // namespace cmpshim::bench
