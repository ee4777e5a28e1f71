// One decoder for each cuDNN prototype. Each has the vendor's parameter list, and only gathers the arguments.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interpose/cudnn/terms.hpp"

namespace cmpshim::cudnn {

using Descriptor = cudnnBackendDescriptor_t;

struct Create {
  cudnnBackendDescriptorType_t type;
  Descriptor* made;
};

struct Destroy {
  Descriptor descriptor;
};

struct Finalize {
  Descriptor descriptor;
};

struct SetAttribute {
  Descriptor descriptor;
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  std::int64_t count;
  const void* values;
};

struct GetAttribute {
  Descriptor descriptor;
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  std::int64_t room;
  const std::int64_t* count;
  const void* values;
};

struct Execute {
  cudnnHandle_t handle;
  Descriptor plan;
  Descriptor pack;
};

inline Create create(cudnnBackendDescriptorType_t type, Descriptor* made) { return {type, made}; }
inline Destroy destroy(Descriptor descriptor) { return {descriptor}; }
inline Finalize finalize(Descriptor descriptor) { return {descriptor}; }
inline Execute execute(cudnnHandle_t handle, Descriptor plan, Descriptor pack) { return {handle, plan, pack}; }

inline SetAttribute set_attribute(Descriptor descriptor, cudnnBackendAttributeName_t name,
                                  cudnnBackendAttributeType_t type, std::int64_t count, const void* values) {
  return {descriptor, name, type, count, values};
}

inline GetAttribute get_attribute(Descriptor descriptor, cudnnBackendAttributeName_t name,
                                  cudnnBackendAttributeType_t type, std::int64_t room, std::int64_t* count,
                                  void* values) {
  return {descriptor, name, type, room, count, values};
}

/// A call of the older interface. Its result is always its last argument. For a filter's gradient that is `w`, and
/// `output` is the gradient that it reads.
struct Legacy {
  struct Operand {
    cudnnTensorDescriptor_t descriptor = nullptr;
    const void* data = nullptr;
  };

  struct Workspace {
    void* data;
    std::size_t bytes;
  };

  cudnnHandle_t handle;
  const void* alpha;
  Operand input;
  cudnnFilterDescriptor_t filter;
  const void* w;
  cudnnConvolutionDescriptor_t convolution;
  int algorithm;
  Workspace workspace;
  const void* beta;
  Operand z;
  Operand output;
  std::size_t arguments;
  Pass pass = Pass::forward;
  bool fused = false;
  Operand bias{};
  cudnnActivationDescriptor_t activation = nullptr;
};

inline Legacy forward(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x_descriptor, const void* x,
                      cudnnFilterDescriptor_t filter, const void* w, cudnnConvolutionDescriptor_t convolution,
                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace, std::size_t workspace_bytes,
                      const void* beta, cudnnTensorDescriptor_t y_descriptor, void* y) {
  return {handle,
          alpha,
          {x_descriptor, x},
          filter,
          w,
          convolution,
          static_cast<int>(algorithm),
          {workspace, workspace_bytes},
          beta,
          {y_descriptor, y},
          {y_descriptor, y},
          13};
}

inline Legacy backward_data(cudnnHandle_t handle, const void* alpha, cudnnFilterDescriptor_t filter, const void* w,
                            cudnnTensorDescriptor_t dy_descriptor, const void* dy,
                            cudnnConvolutionDescriptor_t convolution, cudnnConvolutionBwdDataAlgo_t algorithm,
                            void* workspace, std::size_t workspace_bytes, const void* beta,
                            cudnnTensorDescriptor_t dx_descriptor, void* dx) {
  return {handle,
          alpha,
          {dy_descriptor, dy},
          filter,
          w,
          convolution,
          static_cast<int>(algorithm),
          {workspace, workspace_bytes},
          beta,
          {dx_descriptor, dx},
          {dx_descriptor, dx},
          13,
          Pass::backward_data};
}

inline Legacy backward_filter(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x_descriptor,
                              const void* x, cudnnTensorDescriptor_t dy_descriptor, const void* dy,
                              cudnnConvolutionDescriptor_t convolution, cudnnConvolutionBwdFilterAlgo_t algorithm,
                              void* workspace, std::size_t workspace_bytes, const void* beta,
                              cudnnFilterDescriptor_t filter, void* dw) {
  return {handle,
          alpha,
          {x_descriptor, x},
          filter,
          dw,
          convolution,
          static_cast<int>(algorithm),
          {workspace, workspace_bytes},
          beta,
          {dy_descriptor, dy},
          {dy_descriptor, dy},
          13,
          Pass::backward_filter};
}

inline Legacy bias_activation(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x_descriptor,
                              const void* x, cudnnFilterDescriptor_t filter, const void* w,
                              cudnnConvolutionDescriptor_t convolution, cudnnConvolutionFwdAlgo_t algorithm,
                              void* workspace, std::size_t workspace_bytes, const void* beta,
                              cudnnTensorDescriptor_t z_descriptor, const void* z,
                              cudnnTensorDescriptor_t bias_descriptor, const void* bias,
                              cudnnActivationDescriptor_t activation, cudnnTensorDescriptor_t y_descriptor, void* y) {
  return {handle,
          alpha,
          {x_descriptor, x},
          filter,
          w,
          convolution,
          static_cast<int>(algorithm),
          {workspace, workspace_bytes},
          beta,
          {z_descriptor, z},
          {y_descriptor, y},
          18,
          Pass::forward,
          true,
          {bias_descriptor, bias},
          activation};
}

}  // namespace cmpshim::cudnn
