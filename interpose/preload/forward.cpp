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
[[gnu::hot]] int call_arity(void* function, const Argument* arguments) {
  return call_words(function, arguments, std::make_index_sequence<Arity>());
}

struct SymbolInfo {
  const char* library;
  const char* name;
  int (*call)(void* function, const Argument* arguments);
};

#define SYMBOL_INFO(library, name, arity, ...) {#library, #name, call_arity<arity>},
constexpr SymbolInfo kSymbols[] = {CMPSHIM_SYMBOLS(SYMBOL_INFO)};

struct LibraryInfo {
  const char* library;
  const char* soname;
};

#define LIBRARY_INFO(copy, soname, library) {#library, soname},
constexpr LibraryInfo kCopies[] = {CMPSHIM_COPIES(LIBRARY_INFO)};

std::atomic<void*> libraries[kCopyCount];
std::atomic<void*> targets[kCopyCount][kSymbolCount];
std::atomic<void*> direct_targets[kCopyCount][kSymbolCount];

const char* name_of(Symbol symbol) { return kSymbols[static_cast<std::size_t>(symbol)].name; }

/// Whether `function` belongs to some version of the vendor's library or its Lt half, and not to another preload.
bool is_vendors(void* function, const char* soname) {
  Dl_info info{};
  if (dladdr(function, &info) == 0 || info.dli_fname == nullptr) return false;
  const char* slash = std::strrchr(info.dli_fname, '/');
  return std::strncmp(slash == nullptr ? info.dli_fname : slash + 1, soname, std::strcspn(soname, "L.")) == 0;
}

[[gnu::cold, gnu::noinline]] void* resolve(LoadedLibrary copy, Symbol symbol) {
  const char* soname = kCopies[static_cast<std::size_t>(copy)].soname;
  const char* name = name_of(symbol);
  void* next = quietly(look_up(RTLD_NEXT, name));
  if (next != nullptr && !is_vendors(next, soname)) return next;
  next = quietly(dlvsym(RTLD_NEXT, name, soname));
  if (next != nullptr) return next;
  // Python and most other hosts load the library with RTLD_LOCAL, where RTLD_NEXT does not look.
  void* library = loaded_library(copy);
  return library == nullptr ? nullptr : quietly(look_up(library, name));
}

void* find_in(void* scope, const char* name, const char* version) {
  return quietly(version == nullptr ? look_up(scope, name) : dlvsym(scope, name, version));
}

/// What the loader would have bound a reference to without us: the global scope first, then the caller's own.
void* bound_without_us(const void* caller, const char* name, const char* version) {
  if (void* found = find_in(RTLD_NEXT, name, version)) return found;
  Dl_info info{};
  void* object = dladdr(caller, &info) == 0 ? nullptr : quietly(dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD));
  if (object == nullptr) return nullptr;
  void* found = find_in(object, name, version);
  dlclose(object);
  Dl_info own{};
  const bool is_ours = dladdr(found, &info) != 0 && dladdr(&libraries, &own) != 0 && info.dli_fbase == own.dli_fbase;
  return is_ours ? nullptr : found;
}

[[gnu::cold, gnu::noinline]] Route find_route(LoadedLibrary named, Symbol symbol, const void* caller) {
  const SymbolInfo& info = kSymbols[static_cast<std::size_t>(symbol)];
  const bool versioned = named != LoadedLibrary::count;
  void* bound =
      bound_without_us(caller, info.name, versioned ? kCopies[static_cast<std::size_t>(named)].soname : nullptr);
  for (std::size_t index = 0; index < kCopyCount; ++index) {
    const auto copy = static_cast<LoadedLibrary>(index);
    if (versioned ? copy != named : std::strcmp(kCopies[index].library, info.library) != 0) continue;
    void* library = loaded_library(copy);
    if (library == nullptr) continue;
    const bool is_known = bound == nullptr || bound == quietly(look_up(library, info.name));
    if (is_known || !is_vendors(bound, kCopies[index].soname)) return {copy, nullptr};
  }
  return {LoadedLibrary::count, bound};
}

}  // namespace

void* loaded_library(LoadedLibrary copy) {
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

[[gnu::hot, gnu::flatten]] int forward(LoadedLibrary copy, Symbol symbol, const Argument* arguments) {
  std::atomic<void*>& slot = targets[static_cast<std::size_t>(copy)][static_cast<std::size_t>(symbol)];
  void* target = slot.load(std::memory_order_acquire);
  if (target == nullptr) {
    target = resolve(copy, symbol);
    slot.store(target, std::memory_order_release);
  }
  return call_with(target, symbol, arguments);
}

void* direct_target(LoadedLibrary copy, Symbol symbol) {
  std::atomic<void*>& slot = direct_targets[static_cast<std::size_t>(copy)][static_cast<std::size_t>(symbol)];
  if (slot.load(std::memory_order_acquire) == nullptr) slot = quietly(look_up(loaded_library(copy), name_of(symbol)));
  return slot;
}

int forward_directly(LoadedLibrary copy, Symbol symbol, const Argument* arguments) {
  return call_with(direct_target(copy, symbol), symbol, arguments);
}

Symbol symbol_named(const char* name) {
  std::size_t symbol = std::strncmp(name, "cu", 2) == 0 ? 0 : kSymbolCount;
  while (symbol < kSymbolCount && std::strcmp(name, kSymbols[symbol].name) != 0) ++symbol;
  return static_cast<Symbol>(symbol);
}

void* entry_for_look_up(void* handle, const char* name, const void* caller) {
  // RTLD_NEXT means something else to each caller.
  const Symbol symbol = handle == RTLD_NEXT || name == nullptr ? Symbol::count : symbol_named(name);
  if (symbol == Symbol::count || is_privileged()) return nullptr;

  // Our own look-ups want the vendor's functions, and libcudnn finds its own in its sub-libraries this way. But
  // whoever asks for the driver's loads kernels with them.
  void* const from = const_cast<void*>(caller);
  const bool is_drivers = entry_address(LoadedLibrary::driver, symbol) != nullptr;
  if (!is_drivers && (handle == RTLD_DEFAULT || inside || is_vendors(from, "libcublas.") ||
                      is_vendors(from, "libcudnn.") || is_vendors(from, "libcusolver.")))
    return nullptr;
  void* const found = quietly(look_up(handle, name));
  for (std::size_t index = 0; found != nullptr && index < kCopyCount; ++index) {
    void* entry = entry_address(static_cast<LoadedLibrary>(index), symbol);
    void* library = entry == nullptr ? nullptr : loaded_library(static_cast<LoadedLibrary>(index));
    if (library != nullptr && quietly(look_up(library, name)) == found)
      return !is_drivers || prepare_to_load(symbol) ? entry : nullptr;
  }
  return nullptr;
}

Route route(LoadedLibrary named, Symbol symbol, const void* caller) {
  struct Known {
    std::atomic<std::uint64_t> key;
    std::atomic<bool> ready;
    Route route{};
  };
  constexpr int kIndexBits = 10;
  constexpr std::size_t kProbes = 16;
  static constinit Known known[(1U << kIndexBits) + kProbes]{};

  const std::uint64_t key = reinterpret_cast<std::uintptr_t>(caller) << 12 | static_cast<std::uint64_t>(symbol) << 4 |
                            static_cast<std::uint64_t>(named);
  Known* slot = &known[key * 0x9e3779b97f4a7c15U >> (64 - kIndexBits)];
  for (const Known* end = slot + kProbes; slot != end; ++slot) {
    std::uint64_t held = slot->key.load(std::memory_order_relaxed);
    if (held == key && slot->ready.load(std::memory_order_acquire)) return slot->route;
    if (held != 0 || !slot->key.compare_exchange_strong(held, key)) continue;
    slot->route = find_route(named, symbol, caller);
    slot->ready.store(true, std::memory_order_release);
    return slot->route;
  }
  return find_route(named, symbol, caller);
}

}  // namespace cmpshim::preload
