// Functions of the application's own copy of a vendor library. We link to none.
#pragma once

#include <dlfcn.h>

#include <array>
#include <mutex>

#include "interpose/core_abi.hpp"

namespace cmpshim {

/// Looks a function up by its name in the vendor's header, which also gives its type.
#define CMPSHIM_FIND(library, function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))

/// `Functions::find(handle)` for the site's copy, looked up once. Null if the library lacks one of them.
template <class Functions>
const Functions* functions_of(const Site& site) {
  struct Slot {
    std::once_flag once;
    Functions functions;
    bool complete;
  };
  static std::array<Slot, kCopyCount> slots;
  Slot& slot = slots[static_cast<std::size_t>(site.copy)];
  std::call_once(slot.once, [&] {
    slot.functions = Functions::find(site.library);
    slot.complete = slot.functions.is_complete();
    if (!slot.complete) dlerror();
  });
  return slot.complete ? &slot.functions : nullptr;
}

}  // namespace cmpshim
