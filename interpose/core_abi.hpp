// What libcmpshim.so and the core library know of each other. It is private: both come from one build.
//
// Every intercepted function takes only integers and pointers, and on 64-bit Linux each of those has a register or a
// stack slot of 8 bytes to itself. So the preload carries arguments as plain words and needs no vendor header; the core
// gives them their types.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interpose/symbols.hpp"

namespace cmpshim {

using Argument = std::uintptr_t;
static_assert(sizeof(Argument) == 8);

#define CMPSHIM_SYMBOL_ID(library, name, ...) name,
enum class Symbol : std::uint8_t { CMPSHIM_SYMBOLS(CMPSHIM_SYMBOL_ID) count };
#undef CMPSHIM_SYMBOL_ID

/// One major version of one vendor library. Several can share a process.
#define CMPSHIM_COPY_ID(copy, ...) copy,
enum class LoadedLibrary : std::uint8_t { CMPSHIM_COPIES(CMPSHIM_COPY_ID) count };
#undef CMPSHIM_COPY_ID

inline constexpr auto kSymbolCount = static_cast<std::size_t>(Symbol::count);
inline constexpr auto kCopyCount = static_cast<std::size_t>(LoadedLibrary::count);

/// One intercepted call.
struct InterceptedCall {
  Symbol symbol;
  LoadedLibrary copy;
  void* library;  ///< the dlopen handle of the application's own copy
  const void* caller;
  const Argument* arguments;
  /// Calls what the application would have reached without us, under this or another of that library's symbols.
  int (*forward)(LoadedLibrary copy, Symbol symbol, const Argument* arguments);

  [[nodiscard]] int pass_on() const { return forward(copy, symbol, arguments); }
};

/// Differs between builds whose lists differ, as after an upgrade under a running process.
inline constexpr std::uint32_t kCoreAbi = 2U << 16 | kSymbolCount << 8 | kCopyCount;

struct LoadedObject;

struct CoreEntries {
  std::uint32_t abi;
  int (*entry[kSymbolCount])(const InterceptedCall& intercepted);
  bool (*rewrites)(void* driver);  ///< whether it wants the driver's calls. It then gets ready for them
  /// Offers each object that links to the driver, with its handle, while kernels are rewritten.
  void (*hook_ggml)(const LoadedObject& object, void* handle);
};

inline constexpr const char* kCoreFile = "libcmpshim_core.so";
inline constexpr const char* kCoreSymbol = "cmpshim_core_entries";

}  // namespace cmpshim
