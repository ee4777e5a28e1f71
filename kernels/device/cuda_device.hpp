// The Device that is a real GPU.
#pragma once

#include <compare>
#include <memory>

#include "shim/hardware/device.hpp"

namespace cmpshim {

/// The calling thread's device, or a negative number if CUDA cannot be used.
int current_device();

/// How many devices this process can see. 0 if CUDA cannot be used.
int device_count();

/// The current device's free memory, or 0 if CUDA cannot be used. It may be asked during a capture.
std::size_t free_bytes();

struct Context {
  int device;
  std::uint64_t id;  ///< the driver's
  auto operator<=>(const Context&) const = default;
};

/// The key for whatever must not outlive the current context. cudaDeviceReset ends that, and the next has another.
Context current_context();

/// Throws DeviceError.
DeviceInfo current_device_info();

/// kernels/device/loading.hpp says why an application's process needs all kernels at once.
enum class Loading : std::uint8_t { at_once, on_first_use };

/// Opens the calling thread's device, which must be current again whenever the result is used. Throws DeviceError if
/// there is none, the driver is too old, or this build has no kernels for it.
std::unique_ptr<Device> open_current_device(Loading loading = Loading::at_once);

}  // namespace cmpshim
