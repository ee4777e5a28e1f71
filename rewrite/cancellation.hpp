// Which FFMAs can bear a second rounding.
#pragma once

#include "rewrite/splits.hpp"
#include "rewrite/values.hpp"

namespace cmpshim::rewrite {

/// Code that is never reached keeps its FFMAs.
Splits find_splits(const Kernel& kernel, const std::vector<Value>& values);

}  // namespace cmpshim::rewrite
