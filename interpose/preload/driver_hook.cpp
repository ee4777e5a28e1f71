// Calls to the CUDA driver. Unlike the others, they also count inside an intercepted call, since that is when cuBLAS
// loads its kernels.
#include <atomic>

#include "interpose/preload/preload.hpp"

namespace cmpshim::preload {
namespace {

/// Set while this thread is in the core for the driver's sake.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool inside_driver = false;

std::atomic<bool> is_off;

/// cuGetProcAddress(name, &function, release, ...) gives the version of a function that a release of CUDA had. The CUDA
/// runtime finds every function that way.
void put_entry_in_answer(const Argument* arguments) {
  constexpr int kFirstWithSecondVersion = 12000, kFirstUnknown = 14000;
  const auto* name = reinterpret_cast<const char*>(arguments[0]);  // NOLINT(performance-no-int-to-ptr)
  auto* answer = reinterpret_cast<void**>(arguments[1]);           // NOLINT(performance-no-int-to-ptr)
  const auto release = static_cast<int>(arguments[2]);
  if (name == nullptr || answer == nullptr || *answer == nullptr || release >= kFirstUnknown) return;
  Symbol symbol = symbol_named(name);
  if (symbol == Symbol::cuGetProcAddress && release >= kFirstWithSecondVersion) symbol = Symbol::cuGetProcAddress_v2;
  void* entry = entry_address(LoadedLibrary::driver, symbol);
  if (entry != nullptr && prepare_to_load(symbol)) *answer = entry;
}

}  // namespace

bool prepare_to_load(Symbol symbol) {
  void* driver = inside_driver || is_off ? nullptr : loaded_library(LoadedLibrary::driver);
  if (driver == nullptr) return false;
  inside_driver = true;
  is_off = core() == nullptr || !core()->rewrites(driver);
  const bool is_ready = !is_off && direct_target(LoadedLibrary::driver, symbol) != nullptr;
  inside_driver = false;
  return is_ready;
}

bool leads_to_driver(void* handle) {
  return !is_off && quietly(look_up(handle, "cuModuleLoadData")) != nullptr &&
         prepare_to_load(Symbol::cuModuleLoadData);
}

void* entry_for_import(const char* name) {
  const Symbol symbol = symbol_named(name);
  void* entry = entry_address(LoadedLibrary::driver, symbol);
  if (entry == nullptr || !prepare_to_load(symbol)) return nullptr;
  void* global = look_up(RTLD_DEFAULT, name);
  return global == nullptr || global == direct_target(LoadedLibrary::driver, symbol) ? entry : nullptr;
}

int enter_driver(const InterceptedCall& intercepted) {
  if (intercepted.symbol == Symbol::cuGetProcAddress || intercepted.symbol == Symbol::cuGetProcAddress_v2) {
    const int status = intercepted.pass_on();
    if (status == 0) put_entry_in_answer(intercepted.arguments);
    return status;
  }
  if (inside_driver || core() == nullptr) return intercepted.pass_on();
  inside_driver = true;
  const int status = core()->entry[static_cast<std::size_t>(intercepted.symbol)](intercepted);
  inside_driver = false;
  return status;
}

}  // namespace cmpshim::preload
