// The one parser of problems, such as "gemm f16 m=512 n=512 k=512". Python calls it through the core.
#pragma once

#include "shim/call/call.hpp"

namespace cmpshim {

struct ParsedProblem {
  Call call;                                  ///< on packed tensors that have no memory
  std::map<std::string, std::string> fields;  ///< with the defaults, each as JSON
};

/// Reads what `describe` gives, or `key_text`, or the second followed by the first's fields. Throws BadValue.
ParsedProblem parse_problem(std::string_view text);

}  // namespace cmpshim
