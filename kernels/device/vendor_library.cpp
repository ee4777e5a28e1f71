#include "kernels/device/vendor_library.hpp"

#include <array>
#include <climits>
#include <filesystem>

namespace cmpshim {

void* find_vendor_library(const LibraryNames& names) {
  struct Release {
    const char* wanted;
    const char* cudart;
  };
  const std::array releases{Release{names.with_cuda_13, "libcudart.so.13"},
                            Release{names.with_cuda_12, "libcudart.so.12"}};
  for (const Release& release : releases) {
    if (void* library = dlopen(release.wanted, RTLD_LAZY | RTLD_NOLOAD)) return library;
  }
  for (const Release& release : releases) {
    void* cudart = dlopen(release.cudart, RTLD_LAZY | RTLD_NOLOAD);
    std::array<char, PATH_MAX> origin{};
    if (cudart == nullptr || dlinfo(cudart, RTLD_DI_ORIGIN, origin.data()) != 0) continue;
    const std::filesystem::path beside = origin.data();
    for (const auto& folder : {beside, beside / "../.." / names.pip_folder / "lib"}) {
      if (void* library = dlopen((folder / release.wanted).c_str(), RTLD_LAZY)) return library;
    }
  }
  return nullptr;
}

}  // namespace cmpshim
