// A vendor's library that our candidates call. We link to none.
#pragma once

#include <dlfcn.h>

namespace cmpshim {

struct LibraryNames {
  const char* with_cuda_13;
  const char* with_cuda_12;
  const char* pip_folder;  ///< of its package for CUDA 12
};

/// The copy that is loaded, else the one that is installed beside the application's CUDA runtime, else null. Any other
/// could clash with what the application loads later.
void* find_vendor_library(const LibraryNames& names);

}  // namespace cmpshim
