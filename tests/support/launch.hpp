// Launches any candidate as the dispatcher would, but on scratch that is full of NaN and lies between canaries.
#pragma once

#include <set>

#include "shim/dispatch/candidate.hpp"

namespace cmpshim::test {

/// All the scratch that a kernel asks for, the least that it can do with, and on a GPU a size between. It is empty if
/// the default limit is too little.
std::set<std::size_t> scratch_sizes(const Candidate& kernel, const Call& call);

/// Returns the launch's result.
int launch_with_scratch(const Candidate& kernel, const Call& call, std::size_t bytes);

/// With all that it asks for.
int launch_with_scratch(const Candidate& kernel, const Call& call);

}  // namespace cmpshim::test
