// libcmpshim.so enters every child process, shells included. So it needs libc alone, and does nothing until it is
// called.
#pragma once

#include "interpose/core_abi.hpp"

namespace cmpshim::preload {

/// The handle of a copy that the application has loaded, or null. It never loads one.
void* loaded_library(Copy copy);

int forward(Copy copy, Symbol symbol, const Argument* arguments);

/// For a caller that named no version: the copy that it would have bound to. If that is none that we know, the result
/// is Copy::count, and `elsewhere` is the function, or null.
Copy copy_for_unversioned(Symbol symbol, const void* caller, void*& elsewhere);

/// Calls `function` with as many words as `symbol` takes. Without a function it warns, and returns an error status.
int call_with(void* function, Symbol symbol, const Argument* arguments);

/// Loads the core library on first use. Null, after one warning, if that fails.
const CoreEntries* core();

void warn(const char* what, const char* detail);

}  // namespace cmpshim::preload
