// A smaller call of the same kind, for trials that would otherwise take long.
#pragma once

#include <optional>

#include "shim/ops/call.hpp"

namespace cmpshim {

/// About half of the call's work. It touches only memory that the call does, and keeps its layouts and alignment.
/// Nothing if the call cannot be cut.
std::optional<Call> half_of(const Call& call);

}  // namespace cmpshim
