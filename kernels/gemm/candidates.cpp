#include "kernels/gemm/candidates.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/candidates.hpp"

namespace cmpshim {

std::vector<Candidate> gemm_candidates() {
  std::vector<Candidate> all = joined({half2_f16_gemm_candidates, half2_scaled_gemm_candidates, packed_gemm_candidates,
                                       float_gemm_candidates, skinny_gemm_candidates, low_gemm_candidates});
  add_vendor_modes(all, Op::gemm);
  return all;
}

const Candidate& inner_gemm(const GemmCall& product, int sms, std::initializer_list<std::string_view> names) {
  static const auto& kernels = *new auto(gemm_candidates());  // never destroyed: calls can come during exit
  return *std::ranges::min_element(kernels, {}, [&](const Candidate& c) {
    if (c.dtype != product.problem.input || std::ranges::count(names, c.name) == 0) return double{INFINITY};
    const Work work = c.work(product, sms);
    return std::ranges::max(work.operations.values) / work.efficiency;
  });
}

}  // namespace cmpshim
