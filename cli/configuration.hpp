#pragma once

#include "shim/config/config.hpp"

namespace cmpshim::cli {

/// What the library would warn of, and variables whose names it does not know.
std::vector<std::string> all_problems_of(const Config& config);

}  // namespace cmpshim::cli
