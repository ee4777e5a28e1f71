// A loaded program or library, and the addresses that the loader has given it. It needs only libc.
#pragma once

#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <span>
#include <utility>

namespace cmpshim {

struct LoadedObject {
  Elf64_Addr base = 0;
  const Elf64_Dyn* dynamic = nullptr;
  Elf64_Addr read_only_from = 0, read_only_to = 0;  ///< once it is relocated

  /// A word that holds a symbol's address.
  struct Reference {
    const char* name;
    bool is_import;  ///< else the object defines the symbol itself
    Elf64_Addr offset;
  };

  /// The loader has added the base to most offsets of the dynamic section.
  template <class T>
  [[nodiscard]] T* at(Elf64_Addr place) const {
    return reinterpret_cast<T*>(place < base ? base + place : place);  // NOLINT(performance-no-int-to-ptr)
  }

  [[nodiscard]] bool needs_driver() const {
    for (const Elf64_Dyn* entry = dynamic; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_NEEDED && std::strncmp(string(entry->d_un.d_val), "libcuda.so", 10) == 0) return true;
    }
    return false;
  }

  template <class Use>
  void for_each_reference(Use use) const {
    const auto* symbols = at<const Elf64_Sym>(value_of(DT_SYMTAB));
    const char* names = string(0);
    for (const auto& [table, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
      for (const Elf64_Rela& entry :
           std::span(at<const Elf64_Rela>(value_of(table)), value_of(size) / sizeof(Elf64_Rela))) {
        const auto type = ELF64_R_TYPE(entry.r_info);
        const Elf64_Sym& symbol = symbols[ELF64_R_SYM(entry.r_info)];
        const bool is_import = symbol.st_shndx == SHN_UNDEF;
        // The program may have changed a pointer among its data. Those to its own functions include its vtables.
        if (type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || (type == R_X86_64_64 && !is_import))
          use(Reference{names + symbol.st_name, is_import, entry.r_offset});
      }
    }
  }

  void redirect(const Reference& reference, void* to) const {
    const Elf64_Addr size = getauxval(AT_PAGESZ), page = (base + reference.offset) & -size;
    const bool is_read_only = page >= (read_only_from & -size) && page < (read_only_to & -size);
    if (is_read_only && mprotect(at<void>(page), size, PROT_READ | PROT_WRITE) != 0) return;
    at<std::atomic<void*>>(base + reference.offset)->store(to);
    if (is_read_only) mprotect(at<void>(page), size, PROT_READ);
  }

 private:
  /// Of an entry in the dynamic section, or 0.
  [[nodiscard]] Elf64_Xword value_of(Elf64_Sxword tag) const {
    const Elf64_Dyn* entry = dynamic;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
  }

  [[nodiscard]] const char* string(Elf64_Xword offset) const { return at<const char>(value_of(DT_STRTAB)) + offset; }
};

}  // namespace cmpshim
