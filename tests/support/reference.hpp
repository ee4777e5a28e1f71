// Outputs in fp64, and the checks of a kernel's against them.
#pragma once

#include <vector>

#include "shim/types.hpp"

namespace cmpshim::test {

/// Every check includes the worst-case bound where there is one, and the same non-finite outputs as the reference.
enum class Check : std::uint8_t {
  worst_case,
  typical,
  exact,        ///< the reference, correctly rounded
  stays_half2,  ///< typical; and a half2 kernel must not have fled to fp32, which would be right but slow
};

struct Bounds {
  double typical;
  double error_factor;  ///< infinite for a fast algorithm, which is held to `typical` whatever the check
  bool half2 = false;
};

struct Reference {
  std::vector<double> values;
  std::vector<double> magnitudes;  ///< the sum of each output's terms' magnitudes
  bool plain = true;               ///< nothing is added to the product, and no GELU follows

  void expect_matched_by(const std::vector<double>& out, DType type, Check check, const Bounds& bounds) const;
};

}  // namespace cmpshim::test
