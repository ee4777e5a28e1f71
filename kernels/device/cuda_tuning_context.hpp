#pragma once

#include <atomic>
#include <memory>

#include "kernels/device/scratch_pool.hpp"
#include "shim/hardware/device.hpp"

namespace cmpshim {

/// Holds the device's `busy` flag until it is destroyed. Null if another thread holds it: nobody waits for a tuning.
std::unique_ptr<TuningContext> open_cuda_tuning_context(const Call& call, ScratchPool& pool, std::atomic_flag& busy);

}  // namespace cmpshim
