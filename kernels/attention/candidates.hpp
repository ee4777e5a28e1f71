#pragma once

#include <vector>

#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

std::vector<Candidate> half2_attention_candidates();
std::vector<Candidate> float_attention_candidates();
std::vector<Candidate> few_query_attention_candidates();

}  // namespace cmpshim
