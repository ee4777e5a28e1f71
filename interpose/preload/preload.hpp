// libcmpshim.so enters every child process, shells included. So it needs libc alone, and until it is called, only
// looks whether the process is Python, or links to the CUDA driver.
#pragma once

#include <dlfcn.h>
#include <sys/auxv.h>

#include <climits>

#include "interpose/core_abi.hpp"

namespace cmpshim::preload {

/// Setuid, setgid or with file capabilities. Then every call is only forwarded.
inline bool is_privileged() { return getauxval(AT_SECURE) != 0; }

/// A look-up that may fail must not leave an error for the application's next dlerror.
inline void* quietly(void* found) {
  if (found == nullptr) dlerror();
  return found;
}

/// The handle of a copy that the application has loaded, or null. It never loads one.
void* loaded_library(LoadedLibrary copy);

/// Set while this thread is inside an intercepted call: cuBLAS itself calls cublasLtMatmul.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local bool inside;

/// To the next preload that has the symbol, else to the vendor.
int forward(LoadedLibrary copy, Symbol symbol, const Argument* arguments);

/// To the vendor, for a caller that took the function's address from the vendor's own library.
int forward_directly(LoadedLibrary copy, Symbol symbol, const Argument* arguments);

/// The vendor's own function, or null.
void* direct_target(LoadedLibrary copy, Symbol symbol);

/// Symbol::count if it is none of ours.
Symbol symbol_named(const char* name);

int enter_driver(const InterceptedCall& intercepted);

/// Whether kernels are rewritten. If so, it does beforehand all that a call of `symbol` needs the loader's lock for:
/// the CUDA runtime loads a module under a lock of its own, which a library's constructor may be waiting for.
bool prepare_to_load(Symbol symbol);

/// Whether a look-up in `handle` finds the driver, and kernels are rewritten.
bool leads_to_driver(void* handle);

/// What to give an object that links to this function of the driver. Null if it is not ours, or another preload's.
void* entry_for_import(const char* name);

/// Gives those to all that is loaded, if `handle` leads to the driver. A look-up follows nearly every dlopen.
void redirect_imports(void* handle);

/// What to give a caller that takes the function's address. Null if the symbol is not that library's.
void* entry_address(LoadedLibrary copy, Symbol symbol);

/// The same for `dlsym(handle, name)`. Null unless that finds one of our symbols in a copy that we know.
void* entry_for_look_up(void* handle, const char* name, const void* caller);

/// dlsym, past our own hook.
void* look_up(void* handle, const char* name);

/// Where a call would have gone without us. If that is no copy that we know (another major version, or one that a
/// wheel has renamed), `copy` is LoadedLibrary::count, and `elsewhere` is the function, or null.
struct Route {
  LoadedLibrary copy;
  void* elsewhere;
};

/// `named` is the version in the caller's reference, or LoadedLibrary::count if it has none. Each call site is looked
/// up once.
Route route(LoadedLibrary named, Symbol symbol, const void* caller);

/// Calls `function` with as many words as `symbol` takes. Without a function it warns, and returns an error status.
int call_with(void* function, Symbol symbol, const Argument* arguments);

/// The folder that holds this library, with no symbolic link.
bool find_own_folder(char (&folder)[PATH_MAX]);

/// Loads the core library on first use. Null, after one warning, if that fails.
const CoreEntries* core();

void warn(const char* what, const char* detail);

}  // namespace cmpshim::preload
