#include "interpose/callers.hpp"

#include <link.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <span>

#include "shim/types.hpp"

namespace cmpshim {
namespace {

Caller look_up(const void* address) {
  std::string_view file = file_holding(address);
  file.remove_prefix(file.rfind('/') + 1);
  if (file.starts_with("libcublas.so") || file.starts_with("libcublasLt.so")) return Caller::cublas;
  return file.starts_with("libcusolver") ? Caller::cusolver : Caller::application;
}

}  // namespace

std::string_view file_holding(const void* address) {
  struct Search {
    std::uintptr_t address;
    const char* file;
  } search{reinterpret_cast<std::uintptr_t>(address), ""};
  // dladdr would also search the library's symbols, which takes milliseconds in PyTorch.
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* data) {
        auto& s = *static_cast<Search*>(data);
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          if (segment.p_type != PT_LOAD || s.address - (object->dlpi_addr + segment.p_vaddr) >= segment.p_memsz)
            continue;
          s.file = *object->dlpi_name == '\0' ? program_invocation_name : object->dlpi_name;
          return 1;
        }
        return 0;
      },
      &search);
  return search.file;
}

std::string_view own_file() { return file_holding(reinterpret_cast<const void*>(&look_up)); }

Caller classify_caller(const void* return_address) {
  constexpr int kIndexBits = 10;
  constexpr std::size_t kProbes = 8;
  static std::array<std::atomic<std::uint64_t>, (1U << kIndexBits) + kProbes> known;  // address * 4 + Caller

  const auto address = reinterpret_cast<std::uintptr_t>(return_address);
  for (auto& slot : std::span(known).subspan(mixed(0, address) >> (64 - kIndexBits), kProbes)) {
    const std::uint64_t entry = slot.load(std::memory_order_relaxed);
    if (entry / 4 == address) return static_cast<Caller>(entry % 4);
    if (entry != 0) continue;
    const Caller caller = look_up(return_address);
    slot.store(address * 4 + static_cast<std::uint64_t>(caller), std::memory_order_relaxed);
    return caller;
  }
  return look_up(return_address);
}

}  // namespace cmpshim
