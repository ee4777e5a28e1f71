// cuDNN's older interface, whose descriptors can be read back.
#pragma once

#include <optional>

#include "interpose/cudnn/decoders.hpp"
#include "interpose/cudnn/functions.hpp"
#include "shim/ops/conv.hpp"

namespace cmpshim::cudnn {

/// Nothing for a call that is invalid, or of a kind that we do not handle. The stream is left for the caller to set.
std::optional<ConvCall> to_conv(const Functions& functions, const Legacy& legacy);

/// Whether the caller's algorithm suits the call and its work space.
bool vendor_accepts(const Functions& functions, const Legacy& legacy);

}  // namespace cmpshim::cudnn
