// A user's standing choice for the calls that match it.
#pragma once

#include <limits>
#include <optional>
#include <string>

#include "shim/hardware/device.hpp"

namespace cmpshim {

struct Range {
  std::int64_t min = 0;
  std::int64_t max = std::numeric_limits<std::int64_t>::max();
};

struct Pin {
  std::optional<Op> op;
  std::optional<DType> dtype;
  std::array<Range, kCount<Dim>> sizes{};
  std::string device;  ///< lower case: a device's number, "sm_75", or a part of its name; empty for any
  std::string use;     ///< "vendor", "custom" or a candidate's name
  std::string source;  ///< file and line
};

bool matches(const Pin& pin, const DeviceInfo& device);
bool matches(const Pin& pin, const CallInfo& info);

}  // namespace cmpshim
