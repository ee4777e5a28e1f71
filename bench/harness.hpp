// What the benchmarks share: random data, timing, and the card's limits.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "shim/dispatch/dispatcher.hpp"

namespace cmpshim::bench {

using Buffer = std::shared_ptr<void>;
Buffer device_bytes(std::size_t bytes);

/// Normally distributed values on the GPU.
Buffer random_values(DType type, std::int64_t count, float deviation);

/// The median seconds of one run of each function, which take turns so that a drifting clock affects all alike.
std::vector<double> time_each(const std::vector<std::function<void()>>& functions);

struct Peaks {
  double hfma2;  ///< FLOP a second
  double split;
  double ffma;
  double copy;  ///< bytes read and written a second

  [[nodiscard]] double of(DType type) const { return type == DType::f32 ? split : hfma2; }
};

Peaks measure_peaks(const DeviceInfo& device);

/// ||out - ref|| / ||ref|| against fp64, on the outputs that tuning samples.
double sampled_error(Device& device, const Call& call, const std::function<void()>& run);

/// `custom`, at `balanced`, assuming a 50HX.
Config custom_on_50hx();

/// Our kernels as a user's process would choose among them under that config, with no table.
class OurKernels {
 public:
  explicit OurKernels(Op op, bool (*keep)(const Candidate&) = [](const Candidate&) { return true; });

  /// Tunes on the first call of each shape.
  void run(const Call& call);
  bool try_to_run(const Call& call);
  [[nodiscard]] std::string last_choice() const;
  [[nodiscard]] Device& device() const { return *device_; }

 private:
  std::unique_ptr<Device> device_;
  Session session_;
  Dispatcher dispatcher_;
};

}  // namespace cmpshim::bench
