// The GEMM kernels. Each list is a file of its own, so that they compile side by side.
#pragma once

#include <vector>

#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

std::vector<Candidate> half2_f16_gemm_candidates();
std::vector<Candidate> half2_scaled_gemm_candidates();
std::vector<Candidate> packed_gemm_candidates();
std::vector<Candidate> float_gemm_candidates();
std::vector<Candidate> skinny_gemm_candidates();
std::vector<Candidate> low_gemm_candidates();
std::vector<Candidate> sliced_gemm_candidates();

/// For a product inside another operation: of the named kernels, which need no scratch, the one for its type that
/// wastes least on it. It supports the product if any of them does.
const Candidate& inner_gemm(const GemmCall& product, Sms sms, std::initializer_list<std::string_view> names);

}  // namespace cmpshim
