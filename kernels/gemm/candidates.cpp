#include "kernels/gemm/candidates.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/candidates.hpp"

namespace cmpshim {

std::vector<Candidate> gemm_candidates() {
  std::vector<Candidate> all =
      joined({half2_f16_gemm_candidates, half2_scaled_gemm_candidates, packed_gemm_candidates, float_gemm_candidates,
              skinny_gemm_candidates, low_gemm_candidates, sliced_gemm_candidates});
  add_vendor_modes(all, Op::gemm);
  return all;
}

const Candidate& inner_gemm(const GemmCall& product, Sms sms, std::initializer_list<std::string_view> names) {
  static const auto& kernels = *new auto(gemm_candidates());  // never destroyed: calls can come during exit
  const Candidate* best = nullptr;
  double least = INFINITY;
  for (const std::string_view name : names) {
    const Candidate* kernel = find_candidate(kernels, name);
    if (kernel->dtype != product.problem.input) continue;
    const Work work = kernel->work(product, sms);
    const double cost =
        kernel->supports(product) ? std::ranges::max(work.operations.values) / work.efficiency : INFINITY;
    if (best != nullptr && !(cost < least)) continue;
    best = kernel;
    least = cost;
  }
  return *best;
}

}  // namespace cmpshim
