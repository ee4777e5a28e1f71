// PyTorch gives a convolution in cuDNN's terms, so it is packed in those, and checked as cuDNN's calls are.
#pragma once

#include "interpose/cudnn/terms.hpp"
#include "interpose/torch/abi.hpp"

namespace cmpshim::torch {

/// It always has three spatial axes. Those that the call lacks come first, and have size 1.
struct PackedConv {
  struct Tensor {
    void* data;
    Number sizes[5], strides[5];
    CMPSHIM_PACKED(data, sizes, strides)
  };

  DType type;
  bool transposed;
  Number stride[3], padding[3], dilation[3];
  Tensor x, w, y;
  void* bias;
  Stream stream;
  CMPSHIM_PACKED(type, transposed, stride, padding, dilation, x, w, y, bias)

  [[nodiscard]] std::optional<Call> to_call() const {
    const auto numbers = [](const auto& array) { return cudnn::Numbers(std::begin(array), std::end(array)); };
    const auto tensor = [&](const Tensor& t) {
      return cudnn::Tensor{CUDNN_DATA_FLOAT, numbers(t.sizes), numbers(t.strides)};
    };
    const cudnn::Convolution convolution{CUDNN_DATA_FLOAT, CUDNN_CROSS_CORRELATION, numbers(padding),
                                         numbers(padding), numbers(stride),         numbers(dilation)};
    auto problem = cudnn::to_problem(tensor(transposed ? y : x), tensor(w), tensor(transposed ? x : y), convolution,
                                     transposed ? cudnn::Pass::backward_data : cudnn::Pass::forward);
    if (!problem) return std::nullopt;
    problem->type = problem->bias_type = type;
    return ConvCall{*problem, x.data, w.data, y.data, nullptr, bias, 1, 0, 0, stream};
  }
};

/// What the package packs for a call: as a rule, its own struct.
template <class OpCall>
using PackedAs = std::conditional_t<std::is_same_v<OpCall, ConvCall>, PackedConv, OpCall>;

}  // namespace cmpshim::torch
