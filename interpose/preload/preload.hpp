// libcmpshim.so enters every child process, shells included. So it needs libc alone, and until it is called, only
// looks whether the process is Python.
#pragma once

#include <climits>

#include "interpose/core_abi.hpp"

namespace cmpshim::preload {

/// The handle of a copy that the application has loaded, or null. It never loads one.
void* loaded_library(Copy copy);

int forward(Copy copy, Symbol symbol, const Argument* arguments);

/// Where a call would have gone without us. If that is no copy that we know (another major version, or one that a
/// wheel has renamed), `copy` is Copy::count, and `elsewhere` is the function, or null.
struct Route {
  Copy copy;
  void* elsewhere;
};

/// `named` is the version in the caller's reference, or Copy::count if it has none. Each call site is looked up once.
Route route(Copy named, Symbol symbol, const void* caller);

/// Calls `function` with as many words as `symbol` takes. Without a function it warns, and returns an error status.
int call_with(void* function, Symbol symbol, const Argument* arguments);

/// The folder that holds this library, with no symbolic link.
bool find_own_folder(char (&folder)[PATH_MAX]);

/// Loads the core library on first use. Null, after one warning, if that fails.
const CoreEntries* core();

void warn(const char* what, const char* detail);

}  // namespace cmpshim::preload
