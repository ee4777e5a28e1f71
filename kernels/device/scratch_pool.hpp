#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "kernels/device/cuda_device.hpp"

namespace cmpshim {

/// The allocator of the application's framework, whose cache may hold all the memory that the driver calls used.
struct CachingAllocator {
  /// From the current device's cache, in the order of `stream`. Null if the cache is too small.
  void* (*allocate)(std::size_t bytes, Stream stream);
  void (*release)(void* memory);
};

/// Null while there is none. What it points to is never destroyed.
inline std::atomic<const CachingAllocator*> application_allocator = nullptr;

/// Memory of one device, in stream order. cudaFree would wait for the whole device, and the default pool belongs to the
/// application. Whatever is not in use goes back to the driver when the application next waits for the GPU.
class ScratchPool {
 public:
  explicit ScratchPool(int ordinal) : ordinal_(ordinal) {}

  /// For work that is queued on `stream` while the result is held. It comes from our pool, or else from the
  /// application's allocator. Null if neither has it.
  std::shared_ptr<void> take(std::size_t bytes, cudaStream_t stream);

 private:
  /// Null if it would take more than half of what is free: the rest is for the vendor and the application.
  std::shared_ptr<void> take_from_pool(std::size_t bytes, cudaStream_t stream);

  /// Null if it cannot be made.
  cudaMemPool_t current_pool();

  int ordinal_;
  std::mutex mutex_;
  std::map<Context, cudaMemPool_t> pools_;  ///< never destroyed: no CUDA call may be made at exit
};

}  // namespace cmpshim
