// Puts other instructions in the place of FFMA and DP4A.
#pragma once

#include "rewrite/layout.hpp"
#include "rewrite/registers.hpp"
#include "rewrite/splits.hpp"
#include "shim/hardware/replacements.hpp"

namespace cmpshim::rewrite {

struct Replaced {
  Layout layout;  ///< yet to be linked
  int registers = 0;
  RewriteCounts counts;  ///< of instructions
};

Replaced replace(const Kernel& kernel, const Flow& flow, const RegisterUse& registers, const Splits& splits,
                 Replacements::Dp4a dp4a);

}  // namespace cmpshim::rewrite
