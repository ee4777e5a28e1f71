#pragma once

#include <cstring>
#include <type_traits>

#include "shim/ops/call_info.hpp"

namespace cmpshim {

/// From an operation's own struct of bytes.
template <class OpKey>
ProblemKey as_problem_key(const OpKey& key) {
  static_assert(sizeof key <= sizeof(ProblemKey) && std::has_unique_object_representations_v<OpKey>);
  ProblemKey packed;
  std::memcpy(packed.bytes.data(), &key, sizeof key);
  return packed;
}

}  // namespace cmpshim
