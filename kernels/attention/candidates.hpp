#pragma once

#include <vector>

#include "shim/candidate.hpp"

namespace cmpshim {

std::vector<Candidate> tiled_attention_candidates();
std::vector<Candidate> few_query_attention_candidates();

}  // namespace cmpshim
