#include "kernels/candidates.hpp"

namespace cmpshim {

std::vector<Candidate> half2_attention_candidates();
std::vector<Candidate> float_attention_candidates();
std::vector<Candidate> few_query_attention_candidates();
std::vector<Candidate> short_attention_candidates();
std::vector<Candidate> cross_attention_candidates();

std::vector<Candidate> attention_candidates() {
  return joined({half2_attention_candidates, float_attention_candidates, few_query_attention_candidates,
                 short_attention_candidates, cross_attention_candidates});
}

}  // namespace cmpshim
