#include "kernels/attention/tiled_candidate.cuh"

namespace cmpshim {

template class AttentionPass<SplitPolicy, 8, 1>;
template class AttentionPass<SplitPolicy, 8, 2>;
template class AttentionPass<SplitPolicy, 8, 3>;
template class AttentionPass<SplitPolicy, 16, 4>;

std::vector<Candidate> float_attention_candidates() {
  std::vector<Candidate> list;
  add_every_head_size<SplitPolicy>(list);
  TiledAttention<FfmaPolicy, 8, 2, 0>::add_to(list);
  TiledAttention<FfmaPolicy, 16, 4, 128>::add_to(list);
  return list;
}

}  // namespace cmpshim
