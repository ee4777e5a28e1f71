// What the benchmarks share: the shapes, random data, timing, and the card's limits.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "shim/dispatcher.hpp"

namespace cmpshim::bench {

/// One row of shapes.csv, for one of its types.
struct Shape {
  std::string name;
  DType type;
  std::map<std::string, std::string> fields;

  [[nodiscard]] std::int64_t number(const std::string& key, std::int64_t otherwise = 1) const;
};

std::vector<Shape> read_shapes(const std::string& path, Op op);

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
};

Peaks measure_peaks(const DeviceInfo& device);

/// ||out - ref|| / ||ref|| against fp64, on the outputs that tuning samples.
double sampled_error(Device& device, const Call& call, const std::function<void()>& run);

/// Our kernels as a user's process would choose among them: `custom`, at `balanced`, assuming a 50HX, with no table.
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

/// Prints one figure beside its target.
void print_target(const std::string& what, double figure, double target);

}  // namespace cmpshim::bench
