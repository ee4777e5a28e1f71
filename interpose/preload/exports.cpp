// The exported symbols.
//
// Each has one hidden version for each major of its library. A hidden version satisfies the references of programs
// that link the library, but dlsym does not see it, so nobody takes us for a library that is not there.
#include "interpose/preload/preload.hpp"

namespace cmpshim::preload {
namespace {

/// Set while this thread is inside an intercepted call: cuBLAS itself calls cublasLtMatmul.
[[gnu::tls_model("initial-exec")]] thread_local bool inside = false;

int enter(Copy named, Symbol symbol, const void* caller, const Argument* arguments) {
  const auto [copy, elsewhere] = route(named, symbol, caller);
  if (copy == Copy::count) return call_with(elsewhere, symbol, arguments);
  void* library = inside ? nullptr : loaded_library(copy);
  const CoreEntries* entries = library == nullptr ? nullptr : core();
  if (entries == nullptr) return forward(copy, symbol, arguments);

  inside = true;
  const int status =
      entries->entry[static_cast<std::size_t>(symbol)]({symbol, copy, library, caller, arguments, forward});
  inside = false;
  return status;
}

}  // namespace

// clang-format off
#define EXPORT(copy, version, name, arity)                                                   \
  extern "C" [[gnu::visibility("default")]] int shim_##name##_##copy(CMPSHIM_WORDS_##arity(Argument)) { \
    const Argument arguments[] = {CMPSHIM_WORDS_##arity()};                                          \
    return enter(Copy::copy, Symbol::name, __builtin_return_address(0), arguments);          \
  }                                                                                          \
  __asm__(".symver shim_" #name "_" #copy ", " #name "@" version);

#define EXPORT_ALL_VERSIONS(library, name, arity, ...) \
  EXPORT(count, "CMPSHIM_UNVERSIONED", name, arity)    \
  CMPSHIM_COPIES_##library(EXPORT, name, arity)
// clang-format on

CMPSHIM_SYMBOLS(EXPORT_ALL_VERSIONS)

}  // namespace cmpshim::preload
