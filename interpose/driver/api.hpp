// The functions of the application's CUDA driver that rewriting and its self-test call.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <string>

#include "shim/hardware/device.hpp"

// The header gives this name to the function's second version, and we intercept both.
#undef cuGetProcAddress

namespace cmpshim::driver {

#define CMPSHIM_NAME_AFTER_MACROS(name) #name

/// A member that has a driver function's name and type. It needs a member `library` before it.
#define CMPSHIM_DRIVER_FUNCTION(name) \
  decltype(&::name) name = find<decltype(&::name)>(library, CMPSHIM_NAME_AFTER_MACROS(name))

template <class Function>
Function find(void* library, const char* name) {
  if (void* function = dlsym(library, name)) return reinterpret_cast<Function>(function);
  dlerror();
  throw DeviceError(std::string("the driver has no function ") + name);
}

/// For the command. In an application, the driver is that which it has loaded.
inline void* open_driver() {
  if (void* library = dlopen("libcuda.so.1", RTLD_LAZY)) return library;
  throw DeviceError("no NVIDIA driver is installed");
}

/// Making one throws DeviceError if a function is missing.
struct Api {
  void* library;
  CMPSHIM_DRIVER_FUNCTION(cuDriverGetVersion);
  CMPSHIM_DRIVER_FUNCTION(cuGetErrorString);
  CMPSHIM_DRIVER_FUNCTION(cuDeviceGetCount);
  CMPSHIM_DRIVER_FUNCTION(cuDeviceGetAttribute);
  CMPSHIM_DRIVER_FUNCTION(cuDeviceGetUuid);
  CMPSHIM_DRIVER_FUNCTION(cuCtxGetDevice);
  CMPSHIM_DRIVER_FUNCTION(cuLinkCreate);
  CMPSHIM_DRIVER_FUNCTION(cuLinkAddData);
  CMPSHIM_DRIVER_FUNCTION(cuLinkComplete);
  CMPSHIM_DRIVER_FUNCTION(cuLinkDestroy);

  [[nodiscard]] std::string describe(CUresult error) const {
    const char* text = nullptr;
    cuGetErrorString(error, &text);
    return text == nullptr ? "error " + std::to_string(error) : text;
  }

  void check(CUresult result) const {
    if (result != CUDA_SUCCESS) throw DeviceError(describe(result));
  }

  [[nodiscard]] int version() const {
    int release = 0;
    check(cuDriverGetVersion(&release));
    return release;
  }

  [[nodiscard]] int architecture(CUdevice device) const {
    int major = 0;
    int minor = 0;
    check(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    check(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
    return 10 * major + minor;
  }
};

}  // namespace cmpshim::driver
