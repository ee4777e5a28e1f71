// The driver's functions that load code. Each takes the image, or its file's name, as its second argument.
#pragma once

#include <algorithm>
#include <span>

#include "interpose/core_abi.hpp"
#include "interpose/driver/api.hpp"

namespace cmpshim::driver {

struct Load {
  const void* image = nullptr;
  const char* file = nullptr;
  Symbol from_memory{};  ///< the function that takes an image, with the same other arguments
  std::span<const CUjit_option> compiler_options{};
  bool is_for_all_cards = false;  ///< else for that of the current context
  bool must_last = false;         ///< the driver may read the image after the call
};

inline Load module_from_file(CUmodule* /*module*/, const char* file) {
  return {.file = file, .from_memory = Symbol::cuModuleLoadData};
}

inline Load module_from_memory(CUmodule* /*module*/, const void* image) {
  return {.image = image, .from_memory = Symbol::cuModuleLoadData};
}

inline Load module_from_fat_binary(CUmodule* /*module*/, const void* image) {
  return {.image = image, .from_memory = Symbol::cuModuleLoadFatBinary};
}

inline Load module_with_options(CUmodule* /*module*/, const void* image, unsigned count, CUjit_option* options,
                                void** /*values*/) {
  return {image, nullptr, Symbol::cuModuleLoadDataEx, {options, options == nullptr ? 0 : count}};
}

inline Load library_from_memory(CUlibrary* /*library*/, const void* image, CUjit_option* options, void** /*values*/,
                                unsigned count, CUlibraryOption* own_options, void** /*own_values*/,
                                unsigned own_count) {
  const bool must_last =
      own_options != nullptr && std::count(own_options, own_options + own_count, CU_LIBRARY_BINARY_IS_PRESERVED) > 0;
  return {image, nullptr, Symbol::cuLibraryLoadData, {options, options == nullptr ? 0 : count}, true, must_last};
}

inline Load library_from_file(CUlibrary* library, const char* file, CUjit_option* options, void** values,
                              unsigned count, CUlibraryOption* own_options, void** own_values, unsigned own_count) {
  Load load = library_from_memory(library, nullptr, options, values, count, own_options, own_values, own_count);
  if (!load.must_last) load.file = file;  // else the driver will refuse the call
  return load;
}

int intercept(const InterceptedCall& intercepted, const Load& load);

/// For `CoreEntries::rewrites`.
bool rewrites(void* driver);

}  // namespace cmpshim::driver
