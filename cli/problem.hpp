#pragma once

#include "shim/ops/call.hpp"

namespace cmpshim::cli {

/// From the text that `describe` gives, or `key_text`, to a call on packed tensors that have no memory. Throws
/// BadValue.
Call parse_problem(std::string_view text);

}  // namespace cmpshim::cli
