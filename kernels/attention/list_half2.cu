#include "kernels/attention/tiled_candidate.cuh"

namespace cmpshim {

std::vector<Candidate> half2_attention_candidates() {
  std::vector<Candidate> list;
  add_every_head_size<Half2Policy>(list);
  return list;
}

}  // namespace cmpshim
