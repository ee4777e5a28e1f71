// Functions of the application's own copy of a vendor library. We link to none.
#pragma once

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <memory>

#include "interpose/core_abi.hpp"

namespace cmpshim {

/// Looks a function up by its name in the vendor's header, which also gives its type.
#define CMPSHIM_FIND(library, function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))

/// `Functions::find(handle)` for the site's copy, remembered. Null if the library lacks one of them.
///
/// Threads that arrive together each look them up. A lock around dlsym could deadlock with a library that calls the
/// vendor from its constructor.
template <class Functions>
[[gnu::hot]] const Functions* functions_of(const Site& site) {
  static constinit std::array<std::atomic<const Functions*>, kCopyCount> slots{};
  std::atomic<const Functions*>& slot = slots[static_cast<std::size_t>(site.copy)];
  const Functions* known = slot.load(std::memory_order_acquire);
  if (known == nullptr) {
    std::unique_ptr<const Functions> found(new (std::nothrow) Functions(Functions::find(site.library)));
    if (found == nullptr) return nullptr;
    if (!found->is_complete()) dlerror();
    if (slot.compare_exchange_strong(known, found.get())) known = found.release();
  }
  return known->is_complete() ? known : nullptr;
}

}  // namespace cmpshim
