// The exported symbols.
//
// Each has one hidden version for each major of its library. A hidden version satisfies the references of programs
// that link the library, but dlsym does not see it, so nobody takes us for a library that is not there.
#include <utility>

#include "interpose/preload/preload.hpp"

namespace cmpshim::preload {
namespace {

int enter_core(const InterceptedCall& intercepted) {
  const CoreEntries* entries = intercepted.library == nullptr || inside ? nullptr : core();
  if (entries == nullptr) return intercepted.pass_on();
  inside = true;
  const int status = entries->entry[static_cast<std::size_t>(intercepted.symbol)](intercepted);
  inside = false;
  return status;
}

[[gnu::hot, gnu::flatten, gnu::noinline]] int enter(LoadedLibrary named, Symbol symbol, const void* caller,
                                                    const Argument* arguments) {
  const auto [copy, elsewhere] = route(named, symbol, caller);
  if (copy == LoadedLibrary::count) return call_with(elsewhere, symbol, arguments);
  return enter_core({symbol, copy, loaded_library(copy), caller, arguments, forward});
}

template <Symbol Name, LoadedLibrary Library, class... Words>
int enter_by_address(Words... words) {
  const Argument arguments[] = {words...};
  constexpr auto kEnter = Library == LoadedLibrary::driver ? enter_driver : enter_core;
  return kEnter({Name, Library, loaded_library(Library), __builtin_return_address(0), arguments, forward_directly});
}

template <Symbol Name, LoadedLibrary Library, std::size_t... I>
void* address_with(std::index_sequence<I...> /*indices*/) {
  return reinterpret_cast<void*>(&enter_by_address<Name, Library, decltype(Argument{I})...>);
}

}  // namespace

[[gnu::tls_model("initial-exec")]] constinit thread_local bool inside = false;

void* entry_address(LoadedLibrary copy, Symbol symbol) {
#define IF_COPY(library_copy, version, name, arity)                  \
  if (copy == LoadedLibrary::library_copy && symbol == Symbol::name) \
    return address_with<Symbol::name, LoadedLibrary::library_copy>(std::make_index_sequence<arity>());
#define IF_SYMBOL(library, name, arity, ...) CMPSHIM_COPIES_##library(IF_COPY, name, arity)
  CMPSHIM_SYMBOLS(IF_SYMBOL)
  return nullptr;
}

// clang-format off
#define EXPORT(copy, version, name, arity)                                                   \
  extern "C" [[gnu::visibility("default")]] int shim_##name##_##copy(CMPSHIM_WORDS_##arity(Argument)) { \
    const Argument arguments[] = {CMPSHIM_WORDS_##arity()};                                          \
    return enter(LoadedLibrary::copy, Symbol::name, __builtin_return_address(0), arguments);          \
  }                                                                                          \
  __asm__(".symver shim_" #name "_" #copy ", " #name "@" version);

#define EXPORT_ALL_VERSIONS(library, name, arity, ...) \
  EXPORT(count, "CMPSHIM_UNVERSIONED", name, arity)    \
  CMPSHIM_COPIES_##library(EXPORT, name, arity)
// clang-format on

CMPSHIM_LIBRARY_SYMBOLS(EXPORT_ALL_VERSIONS)

}  // namespace cmpshim::preload
