// The rows of a shapes file, and their calls on random data.
#pragma once

#include <string>
#include <vector>

#include "bench/harness.hpp"

namespace cmpshim::bench {

/// One row of a shapes file, for one of its types.
struct Shape {
  std::string name;
  DType type;
  Call call;  ///< it has no buffers
};

std::vector<Shape> read_shapes(const std::string& path, Op op);

struct Problem {
  Call call;
  double flops;  ///< of the plain algorithm
  std::vector<Buffer> buffers;
};

/// A product's operands are contiguous along K, and attention's lie as in a model. A convolution's are channels first,
/// unless the row says `channels_last=1`.
Problem make_problem(const Shape& shape);

}  // namespace cmpshim::bench
