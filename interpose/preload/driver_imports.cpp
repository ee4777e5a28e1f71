// Reaches the programs and libraries that link to the driver, by changing the addresses that the loader gave them.
//
// The preload must not export the driver's names. Many libraries keep a pointer to each function in a variable of the
// same name, and would then write that pointer over our code.
#include <dlfcn.h>

#include "interpose/loaded_object.hpp"
#include "interpose/preload/preload.hpp"

namespace cmpshim::preload {
namespace {

/// Of the objects that need the driver, the one that lies next in memory.
struct Search {
  const Elf64_Dyn* after = nullptr;
  LoadedObject found{};
  char name[PATH_MAX]{};

  static int look_at(dl_phdr_info* info, std::size_t /*size*/, void* data) {
    Search& search = *static_cast<Search*>(data);
    LoadedObject object{info->dlpi_addr};
    for (const Elf64_Phdr& segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
      const Elf64_Addr start = object.base + segment.p_vaddr;
      if (segment.p_type == PT_DYNAMIC) object.dynamic = object.at<const Elf64_Dyn>(start);
      if (segment.p_type == PT_GNU_RELRO) object.read_only_from = start, object.read_only_to = start + segment.p_memsz;
    }
    const bool is_nearer = search.found.dynamic == nullptr || object.dynamic < search.found.dynamic;
    if (object.dynamic <= search.after || !is_nearer || !object.needs_driver()) return 0;
    search.found = object;
    std::strncpy(search.name, info->dlpi_name, sizeof search.name - 1);
    return 0;
  }

  bool next() {
    after = std::exchange(found, {}).dynamic;
    dl_iterate_phdr(look_at, this);
    return found.dynamic != nullptr;
  }
};

[[gnu::constructor]] void redirect_the_programs_own() { redirect_imports(RTLD_DEFAULT); }

}  // namespace

void redirect_imports(void* handle) {
  static std::atomic<void*> last_handle;
  static std::atomic<bool> is_busy;
  if (handle != RTLD_DEFAULT && last_handle.exchange(handle) == handle) return;
  if (is_privileged() || !leads_to_driver(handle) || is_busy.exchange(true)) return;
  for (Search search; search.next();) {
    // This waits for a thread that is still relocating it, and keeps it loaded.
    void* held = dlopen(search.name[0] == '\0' ? nullptr : search.name, RTLD_LAZY | RTLD_NOLOAD);
    link_map* map = nullptr;
    if (held != nullptr && dlinfo(held, RTLD_DI_LINKMAP, &map) == 0 && map->l_ld == search.found.dynamic) {
      search.found.for_each_reference([&](const LoadedObject::Reference& reference) {
        if (void* entry = reference.is_import ? entry_for_import(reference.name) : nullptr)
          search.found.redirect(reference, entry);
      });
      core()->hook_ggml(search.found, held);
    }
    if (held != nullptr) dlclose(held);
  }
  dlerror();
  is_busy = false;
}

}  // namespace cmpshim::preload
