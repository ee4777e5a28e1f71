#include "kernels/device/scratch_pool.hpp"

#include "kernels/device/runtime.hpp"

namespace cmpshim {

cudaMemPool_t ScratchPool::current_pool() {
  const Context context = current_context();
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = pools_.try_emplace(context, nullptr);
  cudaMemPool_t& pool = entry->second;
  if (!is_new) return pool;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, ordinal_};
  // By default a pool may make one stream wait for another's memory, and that one may be waiting for a collective.
  int allowed = 0;
  if (cudaMemPoolCreate(&pool, &properties) != cudaSuccess ||
      cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &allowed) != cudaSuccess) {
    pool = nullptr;
  }
  return pool;
}

std::shared_ptr<void> ScratchPool::take(std::size_t bytes, cudaStream_t stream) {
  if (std::shared_ptr<void> own = take_from_pool(bytes, stream)) return own;
  const RelaxedCapture relaxed;
  const CachingAllocator* allocator = application_allocator;
  void* lent = allocator == nullptr ? nullptr : allocator->allocate(bytes, stream);
  return lent == nullptr ? nullptr : std::shared_ptr<void>(lent, allocator->release);
}

std::shared_ptr<void> ScratchPool::take_from_pool(std::size_t bytes, cudaStream_t stream) {
  const RelaxedCapture relaxed;
  cudaMemPool_t pool = current_pool();
  if (pool == nullptr) return nullptr;

  std::uint64_t reserved = 0;
  std::uint64_t used = 0;
  cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved);
  cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used);
  if (used + bytes > reserved) {
    constexpr std::size_t kGranule = std::size_t{32} << 20;  // by which a pool grows
    if (ceil_div(bytes, kGranule) * kGranule > free_bytes() / 2) return nullptr;
  }
  void* data = nullptr;
  if (cudaMallocFromPoolAsync(&data, bytes, pool, stream) != cudaSuccess) return nullptr;
  return {data, [stream](void* held) {
            const RelaxedCapture relaxed_again;
            cudaFreeAsync(held, stream);
          }};
}

}  // namespace cmpshim
