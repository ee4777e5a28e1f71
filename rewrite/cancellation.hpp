// Which FFMAs can bear a second rounding.
#pragma once

#include "rewrite/values.hpp"

namespace cmpshim::rewrite {

/// True at the place of each such FFMA. Code that is never reached has none.
std::vector<bool> find_splittable(const Kernel& kernel, const std::vector<Value>& values);

}  // namespace cmpshim::rewrite
