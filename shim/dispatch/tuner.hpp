// Measures the contenders on a call's own data.
#pragma once

#include <optional>

#include "shim/dispatch/trial_plan.hpp"
#include "shim/util/shutdown.hpp"

namespace cmpshim {

/// From a vendor's trial: the call is valid, but its routine found no memory.
inline constexpr int kVendorOutOfMemory = -1;

struct TuningAttempt {
  std::optional<TuningResult> result;
  std::string_view obstacle;  ///< why there is no tuning result, or why it must not last
  Ranking wrong;              ///< those that gave a wrong result
  double seconds = 0;         ///< without the wait for the application's earlier work
  bool vendor_refused = false;
  std::map<std::string, int> runs{};  ///< by candidate

  [[nodiscard]] bool is_lasting() const { return result && obstacle.empty(); }
};

/// From the caller if it has an allocator, since a framework's cache may hold all free memory; else from the device.
inline std::shared_ptr<void> take_scratch(Device& device, Vendor vendor, std::size_t bytes, Stream stream) {
  return vendor.has_allocator() ? std::shared_ptr<void>(std::shared_ptr<void>(), vendor.allocate(bytes))
                                : device.take_scratch(bytes, stream);
}

/// Leaves the call's inputs as they were, and its output still to be computed. It gives up when `shutdown` closes.
/// Throws DeviceError. `is_retry` says that an earlier result has not lasted.
TuningAttempt tune(Device& device, TuningContext& context, const SelectionContext& selection, const Request& request,
                   Calibration calibration, bool is_retry, Vendor vendor, const ShutdownBarrier& shutdown);

}  // namespace cmpshim
