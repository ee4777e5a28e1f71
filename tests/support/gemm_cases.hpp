// The one list of GEMM cases. It runs on the emulator, on the GPU, and through the preload.
#pragma once

#include "tests/support/gemm_fixture.hpp"

namespace cmpshim::test {

struct TypedCase {
  GemmCase spec;
  DType type;
};

/// Each case once for each of its types.
std::vector<TypedCase> gemm_cases();

/// Names a parameterised test.
std::ostream& operator<<(std::ostream& out, const TypedCase& typed);

}  // namespace cmpshim::test
