// From the terms that cuDNN's two interfaces share to a ConvProblem. Whatever is invalid or unknown gives nothing.
#pragma once

#include <optional>
#include <vector>

#include "interpose/cudnn/api.hpp"
#include "shim/call/call.hpp"

namespace cmpshim::cudnn {

using Numbers = std::vector<std::int64_t>;

struct Tensor {
  std::int64_t type = CUDNN_DATA_FLOAT;
  Numbers sizes;
  Numbers strides;
};

struct Convolution {
  std::int64_t compute = CUDNN_DATA_FLOAT;
  std::int64_t mode = CUDNN_CROSS_CORRELATION;
  Numbers pad_before, pad_after, strides, dilations;
};

/// Which tensor is computed from the other two: y, x or w.
enum class Pass : std::uint8_t { forward, backward_data, backward_filter };

/// x, w and y are named as in the forward pass.
std::optional<ConvProblem> to_problem(const Tensor& x, const Tensor& w, const Tensor& y, const Convolution& convolution,
                                      Pass pass);

/// Each gives the problem a term to add, and returns false if the tensor cannot be that. Z may be broadcast.
bool set_z(ConvProblem& problem, const Tensor& z, const Tensor& y);
bool set_bias(ConvProblem& problem, const Tensor& bias, const Tensor& y);

/// Whether every buffer that the call uses is there, and aligned for its type.
bool has_buffers(const ConvCall& call, bool needs_bias);

/// A filter's gradient is decoded as the forward call on the same tensors, and only then becomes a kind of its own.
inline Call to_call(const ConvCall& call, Pass pass) {
  return pass == Pass::backward_filter ? Call(WgradCall{call}) : Call(call);
}

}  // namespace cmpshim::cudnn
