#include "shim/dispatch/candidate.hpp"

#include <algorithm>

namespace cmpshim {

const Candidate* find_candidate(std::span<const Candidate> candidates, std::string_view name) {
  const auto found = std::ranges::find(candidates, name, &Candidate::name);
  return found == candidates.end() ? nullptr : &*found;
}

void add_vendor_modes(std::vector<Candidate>& candidates, Op op) {
  for (const VendorMath math : {VendorMath::f16, VendorMath::f16_pedantic}) {
    Candidate& mode = candidates.emplace_back();
    mode.name = "vendor_" + std::string(name_of(math));
    mode.op = op;
    mode.dtype = DType::f16;
    mode.precision = Precision::balanced;
    mode.vendor_math = math;
  }
}

}  // namespace cmpshim
