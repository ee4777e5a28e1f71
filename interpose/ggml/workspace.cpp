#include "interpose/ggml/workspace.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "interpose/process.hpp"
#include "kernels/device/cuda_device.hpp"

namespace cmpshim::ggml {
namespace {

constinit thread_local Workspace* asking = nullptr;

/// The most that we have taken from each pool, and so the least that it holds. Never destroyed.
struct PoolSizes {
  std::mutex mutex;
  std::map<const Pool*, std::size_t> of;
};

PoolSizes& pool_sizes() {
  static auto& sizes = *new PoolSizes;
  return sizes;
}

}  // namespace

// Where the back end keeps its pools and streams differs between versions. But its sum of a tensor hands both to a
// function that we hook, and does nothing else.
Workspace::Workspace(const Api& api, Backend& backend, const Tensor& out) : api_(api) {
  const Tensor term{.data = out.data};
  Tensor total{.inputs = {&term}, .data = out.data};
  asking = this;
  api.sum(&backend, &total);
  asking = nullptr;
}

bool Workspace::intercept_sum(Pool* pool, Stream stream) noexcept {
  if (asking == nullptr) return false;
  asking->pool_ = pool;
  asking->stream_ = stream;
  return true;
}

Workspace::~Workspace() {
  if (memory_ != nullptr) api_.release(pool_, memory_, bytes_);
}

std::size_t Workspace::room(std::size_t wanted) const {
  // The pool grows by whole pages.
  constexpr std::size_t kKeptFree = kBytesLeftFree + (std::size_t{2} << 20);
  std::unique_lock lock(pool_sizes().mutex);
  const std::size_t held = pool_sizes().of[pool_];
  lock.unlock();
  return held >= wanted ? wanted : std::min(wanted, held + std::max(free_bytes(), kKeptFree) - kKeptFree);
}

char* Workspace::take(std::size_t bytes) {
  memory_ = api_.allocate(pool_, bytes, &bytes_);
  const std::lock_guard lock(pool_sizes().mutex);
  std::size_t& held = pool_sizes().of[pool_];
  held = std::max(held, bytes);
  return memory_;
}

// In the child of a fork, a thread that is gone may hold the lock.
void Workspace::forget(Pool* pool) noexcept {
  if (!Process::has_had_a_call() || Process::get() == nullptr) return;
  const std::lock_guard lock(pool_sizes().mutex);
  pool_sizes().of.erase(pool);
}

}  // namespace cmpshim::ggml
