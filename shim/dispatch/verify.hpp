// Whether a candidate's sampled outputs are right.
#pragma once

#include <span>

#include "shim/hardware/device.hpp"

namespace cmpshim {

/// The promised ||out - ref|| / ||ref|| on independent random inputs.
double typical_bound(Precision precision, DType type);

/// The spacing of `type` at `value`.
double ulp(DType type, double value);

/// False if an output is beyond what `output` can hold, so that right and wrong cannot be told apart.
bool can_verify(std::span<const Expected> expected, DType output);

/// Each output must keep the worst-case bound, if it is finite. That is too wide to catch every fault in a long sum, so
/// together they must also stay near the typical bound, with room for data that is not random. A sample whose spread is
/// not finite says nothing.
bool is_right(std::span<const Expected> expected, std::span<const float> observed, DType output, double error_factor,
              double typical);

}  // namespace cmpshim
