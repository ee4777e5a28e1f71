// What the dispatcher and the tuner need of a GPU. Tests supply a fake one.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "shim/call/call.hpp"

namespace cmpshim {

/// A failure of the GPU or its driver.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct DeviceInfo {
  std::string name;
  int ordinal = 0;
  int compute_capability = 0;
  int sms = 0;
};

/// One sampled output, computed in fp64.
struct Expected {
  double value = 0;
  double magnitude = 0;  ///< the sum of its terms' magnitudes
  double spread = 0;     ///< the root of the sum of their squares
};

/// One tuning's use of the GPU. All of it is ordered on the call's stream, and none of it waits for another stream.
class TuningContext {
 public:
  virtual ~TuningContext() = default;

  /// Whether the stream has done all that was queued before this was first asked. It never waits; the others do.
  virtual bool has_caught_up() = 0;

  /// False if an input holds Inf or NaN, or nothing but zeros.
  virtual bool has_ordinary_data() = 0;

  /// From here on, works on `part`, which is the call or a slice of it. Returns what to run trials with: `part` itself
  /// if that is harmless, else a copy that writes to scratch memory. Nothing if there is no memory for that.
  virtual std::optional<Call> prepare_trial(const Call& part) = 0;

  virtual std::vector<Expected> expected() = 0;

  /// Resets the sampled outputs, calls `run` once, and returns what it left there. Nothing if `run` returns false.
  virtual std::optional<std::vector<float>> observe(const std::function<bool()>& run) = 0;

  /// The GPU's seconds for what `run` queues.
  virtual double time(const std::function<void()>& run) = 0;

  /// Keeps the stream busy for so long, so that what is queued meanwhile runs without gaps.
  virtual void hold(double seconds) = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;

  /// Probes the card on the first call. Not thread-safe.
  virtual Rates measured_rates() = 0;

  /// Null while the call's stream is being captured, or another thread is tuning on this device.
  virtual std::unique_ptr<TuningContext> open_tuning_context(const Call& call) = 0;

  /// Memory for kernels that are queued on `stream` while the result is held. Null if there is none to be had.
  virtual std::shared_ptr<void> take_scratch(std::size_t bytes, Stream stream) = 0;

  [[nodiscard]] virtual std::string describe_error(int launch_result) const = 0;

  /// Tell a profiler what this thread is doing. They nest.
  virtual void begin_range(const char* /*name*/) {}
  virtual void end_range() {}
};

class ProfilerRange {
 public:
  ProfilerRange(Device& device, const char* name) : device_(device) { device.begin_range(name); }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() { device_.end_range(); }

 private:
  Device& device_;
};

}  // namespace cmpshim
