// The argument reductions of CUDA's math library, which cancel but need no FFMA.
#pragma once

#include "rewrite/splits.hpp"
#include "rewrite/values.hpp"

namespace cmpshim::rewrite {

/// The two parts of log2(e) in expf.
inline constexpr std::uint32_t kLog2EHigh = 0x3fb8aa3b, kLog2ELow = 0x32a57060;

void split_reductions(const Kernel& kernel, const std::vector<Value>& values, Splits& splits);

}  // namespace cmpshim::rewrite
