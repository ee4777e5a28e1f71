// Finds the function that the application would have reached without us.
#include <dlfcn.h>

#include <atomic>
#include <cstring>
#include <utility>

#include "interpose/preload/preload.hpp"

namespace cmpshim::preload {
namespace {

constexpr int kStatusNotInitialized = 1;

template <std::size_t... I>
int call_words(void* function, const Argument* arguments, std::index_sequence<I...> /*indices*/) {
  return reinterpret_cast<int (*)(decltype(Argument{I})...)>(function)(arguments[I]...);
}

template <std::size_t Arity>
int call_arity(void* function, const Argument* arguments) {
  return call_words(function, arguments, std::make_index_sequence<Arity>());
}

struct SymbolFacts {
  const char* library;
  const char* name;
  int (*call)(void* function, const Argument* arguments);
};

#define SYMBOL_FACTS(library, name, arity, ...) {#library, #name, call_arity<arity>},
constexpr SymbolFacts kSymbols[] = {CMPSHIM_SYMBOLS(SYMBOL_FACTS)};

struct CopyFacts {
  const char* library;
  const char* soname;
};

#define COPY_FACTS(copy, soname, library) {#library, soname},
constexpr CopyFacts kCopies[] = {CMPSHIM_COPIES(COPY_FACTS)};

std::atomic<void*> libraries[kCopyCount];
std::atomic<void*> targets[kCopyCount][kSymbolCount];

const char* name_of(Symbol symbol) { return kSymbols[static_cast<std::size_t>(symbol)].name; }

/// A look-up that may fail must not leave an error for the application's next dlerror.
void* quietly(void* found) {
  if (found == nullptr) dlerror();
  return found;
}

/// Whether `function` belongs to some version of the vendor's library, and not to another preload.
bool is_vendors(void* function, const char* soname) {
  Dl_info info{};
  if (dladdr(function, &info) == 0 || info.dli_fname == nullptr) return false;
  const char* slash = std::strrchr(info.dli_fname, '/');
  return std::strncmp(slash == nullptr ? info.dli_fname : slash + 1, soname, std::strcspn(soname, ".")) == 0;
}

void* resolve(Copy copy, Symbol symbol) {
  const char* soname = kCopies[static_cast<std::size_t>(copy)].soname;
  const char* name = name_of(symbol);
  void* next = quietly(dlsym(RTLD_NEXT, name));
  if (next != nullptr && !is_vendors(next, soname)) return next;
  next = quietly(dlvsym(RTLD_NEXT, name, soname));
  if (next != nullptr) return next;
  // Python and most other hosts load the library with RTLD_LOCAL, where RTLD_NEXT does not look.
  void* library = loaded_library(copy);
  return library == nullptr ? nullptr : quietly(dlsym(library, name));
}

void* find_from(const void* caller, const char* name) {
  Dl_info info{};
  void* object = dladdr(caller, &info) == 0 ? nullptr : quietly(dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD));
  if (object == nullptr) return nullptr;
  void* found = quietly(dlsym(object, name));
  dlclose(object);
  return found;
}

}  // namespace

void* loaded_library(Copy copy) {
  std::atomic<void*>& slot = libraries[static_cast<std::size_t>(copy)];
  void* library = slot.load(std::memory_order_acquire);
  if (library == nullptr) {
    // The handle is never closed, so the addresses that we keep stay valid.
    library = quietly(dlopen(kCopies[static_cast<std::size_t>(copy)].soname, RTLD_LAZY | RTLD_NOLOAD));
    slot.store(library, std::memory_order_release);
  }
  return library;
}

int call_with(void* function, Symbol symbol, const Argument* arguments) {
  if (function != nullptr) return kSymbols[static_cast<std::size_t>(symbol)].call(function, arguments);
  static std::atomic<bool> warned;
  if (!warned.exchange(true)) warn("no loaded library provides", name_of(symbol));
  return kStatusNotInitialized;
}

int forward(Copy copy, Symbol symbol, const Argument* arguments) {
  std::atomic<void*>& slot = targets[static_cast<std::size_t>(copy)][static_cast<std::size_t>(symbol)];
  void* target = slot.load(std::memory_order_acquire);
  if (target == nullptr) {
    target = resolve(copy, symbol);
    slot.store(target, std::memory_order_release);
  }
  return call_with(target, symbol, arguments);
}

Copy copy_for_unversioned(Symbol symbol, const void* caller, void*& elsewhere) {
  const char* name = name_of(symbol);
  elsewhere = quietly(dlsym(RTLD_NEXT, name));
  if (elsewhere == nullptr) elsewhere = find_from(caller, name);
  for (std::size_t index = 0; index < kCopyCount; ++index) {
    if (std::strcmp(kCopies[index].library, kSymbols[static_cast<std::size_t>(symbol)].library) != 0) continue;
    void* library = loaded_library(static_cast<Copy>(index));
    if (library == nullptr) continue;
    if (elsewhere == nullptr || elsewhere == quietly(dlsym(library, name))) return static_cast<Copy>(index);
  }
  return Copy::count;
}

}  // namespace cmpshim::preload
