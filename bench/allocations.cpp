#include "bench/allocations.hpp"

namespace {

thread_local std::size_t count = 0;

}  // namespace

std::size_t cmpshim::bench::allocations() { return count; }

// NOLINTBEGIN(bugprone-reserved-identifier): glibc's own names
extern "C" {

void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);

void* malloc(std::size_t size) noexcept {
  ++count;
  return __libc_malloc(size);
}

void* calloc(std::size_t members, std::size_t size) noexcept {
  ++count;
  return __libc_calloc(members, size);
}

void* realloc(void* old, std::size_t size) noexcept {
  ++count;
  return __libc_realloc(old, size);
}
}
// NOLINTEND(bugprone-reserved-identifier)
