// Loads the core library from beside this one.
#include <dlfcn.h>
#include <link.h>
#include <strings.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "interpose/preload/preload.hpp"
#include "shim/util/held_signals.hpp"

namespace cmpshim::preload {
namespace {

std::atomic<const CoreEntries*> loaded;
std::atomic<bool> failed;

/// Returns null after setting `cause`.
[[gnu::cold, gnu::noinline]] const CoreEntries* load(const char*& cause) {
  char folder[PATH_MAX];
  cause = "libcmpshim.so is no longer where it was loaded from";
  if (!find_own_folder(folder)) return nullptr;
  char path[2 * PATH_MAX];
  std::snprintf(path, sizeof path, "%s/%s", folder, kCoreFile);
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  const auto* entries = static_cast<const CoreEntries*>(library == nullptr ? nullptr : look_up(library, kCoreSymbol));
  cause = entries == nullptr ? dlerror() : "libcmpshim_core.so is from another build";
  return entries != nullptr && entries->abi == kCoreAbi ? entries : nullptr;
}

}  // namespace

// LD_PRELOAD may hold a relative path, and the application may have changed its folder since. The loader's record of
// our origin is from the time of loading.
bool find_own_folder(char (&folder)[PATH_MAX]) {
  Dl_info info{};
  void* map = nullptr;
  if (dladdr1(&loaded, &info, &map, RTLD_DL_LINKMAP) == 0 || dlinfo(map, RTLD_DI_ORIGIN, folder) != 0) return false;
  const char* slash = std::strrchr(info.dli_fname, '/');
  char path[2 * PATH_MAX];
  std::snprintf(path, sizeof path, "%s/%s", folder, slash == nullptr ? info.dli_fname : slash + 1);
  if (realpath(path, folder) == nullptr) return false;
  *std::strrchr(folder, '/') = '\0';
  return true;
}

[[gnu::cold, gnu::noinline]] void warn(const char* what, const char* detail) {
  const HeldSignals held;
  const char* level = secure_getenv("CMPSHIM_LOG");
  if (level == nullptr || strncasecmp(level + std::strspn(level, " \t\"'"), "off", 3) != 0)
    dprintf(STDERR_FILENO, "cmpshim: warning: %s %s\n", what, detail);
}

// Threads that arrive together each call dlopen, which gives all of them the same library. A lock of our own around it
// could deadlock with a library that calls cuBLAS from its constructor.
const CoreEntries* core() {
  const CoreEntries* entries = loaded.load(std::memory_order_acquire);
  if (entries != nullptr || failed.load(std::memory_order_relaxed) || is_privileged()) return entries;
  const char* cause = nullptr;
  entries = load(cause);
  if (entries != nullptr) {
    loaded.store(entries, std::memory_order_release);
  } else if (!failed.exchange(true)) {
    warn("the vendor takes every call:", cause);
  }
  return entries;
}

}  // namespace cmpshim::preload
