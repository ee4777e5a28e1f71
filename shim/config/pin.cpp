#include "shim/config/pin.hpp"

#include "shim/util/text.hpp"

namespace cmpshim {

bool matches(const Pin& pin, const DeviceInfo& device) {
  // No machine has a hundred GPUs, and "3070" is part of a name.
  if (!pin.device.empty() && pin.device.size() <= 2 &&
      pin.device.find_first_not_of("0123456789") == std::string::npos) {
    return std::stoi(pin.device) == device.ordinal;
  }
  return pin.device == "sm_" + std::to_string(device.compute_capability) ||
         folded(device.name).find(pin.device) != std::string::npos;
}

bool matches(const Pin& pin, const CallInfo& info) {
  if (pin.op.value_or(info.op) != info.op || pin.dtype.value_or(info.input) != info.input) return false;
  for (std::size_t dim = 0; dim < kCount<Dim>; ++dim) {
    if (info.sizes[dim] < pin.sizes[dim].min || info.sizes[dim] > pin.sizes[dim].max) return false;
  }
  return true;
}

}  // namespace cmpshim
