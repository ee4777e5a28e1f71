// Reaches the programs and libraries that link to the driver, by changing the addresses that the loader gave them.
//
// The preload must not export the driver's names. Many libraries keep a pointer to each function in a variable of the
// same name, and would then write that pointer over our code.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <span>
#include <utility>

#include "interpose/preload/preload.hpp"

namespace cmpshim::preload {
namespace {

/// Of an entry in the dynamic section, or 0.
Elf64_Xword value_of(const Elf64_Dyn* entry, Elf64_Sxword tag) {
  while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
  return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

/// A loaded program or library.
struct LoadedObject {
  Elf64_Addr base = 0;
  const Elf64_Dyn* dynamic = nullptr;
  Elf64_Addr read_only_from = 0, read_only_to = 0;  ///< once it is relocated

  /// The loader has added the base to most offsets of the dynamic section.
  template <class T>
  [[nodiscard]] T* at(Elf64_Addr place) const {
    return reinterpret_cast<T*>(place < base ? base + place : place);  // NOLINT(performance-no-int-to-ptr)
  }

  [[nodiscard]] const char* string(Elf64_Xword offset) const {
    return at<const char>(value_of(dynamic, DT_STRTAB)) + offset;
  }

  [[nodiscard]] bool needs_driver() const {
    for (const Elf64_Dyn* entry = dynamic; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_NEEDED && std::strncmp(string(entry->d_un.d_val), "libcuda.so", 10) == 0) return true;
    }
    return false;
  }

  void write(Elf64_Addr offset, void* value) const {
    const Elf64_Addr size = getauxval(AT_PAGESZ), page = (base + offset) & -size;
    const bool is_read_only = page >= (read_only_from & -size) && page < (read_only_to & -size);
    if (is_read_only && mprotect(at<void>(page), size, PROT_READ | PROT_WRITE) != 0) return;
    at<std::atomic<void*>>(base + offset)->store(value);
    if (is_read_only) mprotect(at<void>(page), size, PROT_READ);
  }

  void redirect(Elf64_Sxword table, Elf64_Sxword size) const {
    const auto* symbols = at<const Elf64_Sym>(value_of(dynamic, DT_SYMTAB));
    for (const Elf64_Rela& relocation :
         std::span(at<const Elf64_Rela>(value_of(dynamic, table)), value_of(dynamic, size) / sizeof(Elf64_Rela))) {
      const auto type = ELF64_R_TYPE(relocation.r_info);
      const Elf64_Sym& import = symbols[ELF64_R_SYM(relocation.r_info)];
      if ((type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) || import.st_shndx != SHN_UNDEF) continue;
      if (void* entry = entry_for_import(string(import.st_name))) write(relocation.r_offset, entry);
    }
  }
};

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
      search.found.redirect(DT_JMPREL, DT_PLTRELSZ);
      search.found.redirect(DT_RELA, DT_RELASZ);
    }
    if (held != nullptr) dlclose(held);
  }
  dlerror();
  is_busy = false;
}

}  // namespace cmpshim::preload
