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

template <class Functions>
struct FoundFunctions {
  Functions functions;
  bool complete = functions.is_complete();
};

/// Threads that arrive together each look them up. A lock around dlsym could deadlock with a library that calls the
/// vendor from its constructor.
template <class Functions>
[[gnu::cold, gnu::noinline]] const FoundFunctions<Functions>* find_once(
    std::atomic<const FoundFunctions<Functions>*>& slot, void* library) {
  std::unique_ptr<const FoundFunctions<Functions>> found(new (std::nothrow)
                                                             FoundFunctions<Functions>{Functions::find(library)});
  if (found == nullptr) return nullptr;
  if (!found->complete) dlerror();
  const FoundFunctions<Functions>* known = nullptr;
  return slot.compare_exchange_strong(known, found.get()) ? found.release() : known;
}

/// `Functions::find(handle)` for the site's copy, remembered. Null if the library lacks one of them.
template <class Functions>
const Functions* functions_of(const InterceptedCall& intercepted) {
  static constinit std::array<std::atomic<const FoundFunctions<Functions>*>, kCopyCount> slots{};
  auto& slot = slots[static_cast<std::size_t>(intercepted.copy)];
  const FoundFunctions<Functions>* known = slot.load(std::memory_order_acquire);
  if (known == nullptr) known = find_once(slot, intercepted.library);
  return known != nullptr && known->complete ? &known->functions : nullptr;
}

}  // namespace cmpshim
