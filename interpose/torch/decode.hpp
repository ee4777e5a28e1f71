#pragma once

#include <optional>

#include "interpose/torch/abi.hpp"
#include "shim/ops/call.hpp"

namespace cmpshim::torch {

Op op_of(const void* packed);

/// Nothing if a size is beyond what a Call can hold.
std::optional<Call> decode(const void* packed, Stream stream);

}  // namespace cmpshim::torch
