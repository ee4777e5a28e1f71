// An ordinary cuDNN program's way to an fp32 2d convolution, channels first, through either interface.
#pragma once

#include <cudnn.h>

#include <stdexcept>
#include <vector>

#include "shim/ops/conv.hpp"

namespace cmpshim::bench {

inline void must(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}

/// Its descriptors last as long as the program.
class CudnnClient {
 public:
  using Descriptor = cudnnBackendDescriptor_t;

  explicit CudnnClient(cudaStream_t stream) {
    must(cudnnCreate(&handle_));
    must(cudnnSetStream(handle_, stream));
  }

  /// A function that makes the call.
  [[nodiscard]] auto legacy(const ConvCall& call) const {
    const ConvProblem& p = call.problem;
    const auto [unused, h, w] = p.axis;
    const auto tensor = [&](int channels, int height, int width) {
      cudnnTensorDescriptor_t t = nullptr;
      must(cudnnCreateTensorDescriptor(&t));
      must(cudnnSetTensor4dDescriptor(t, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, channels, height, width));
      return t;
    };
    cudnnFilterDescriptor_t filter = nullptr;
    cudnnConvolutionDescriptor_t convolution = nullptr;
    must(cudnnCreateFilterDescriptor(&filter));
    must(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, p.out_channels, p.in_channels,
                                    h.filter, w.filter));
    must(cudnnCreateConvolutionDescriptor(&convolution));
    must(cudnnSetConvolution2dDescriptor(convolution, h.pad, w.pad, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                         CUDNN_DATA_FLOAT));
    return [=, this, x = tensor(p.in_channels, h.in, w.in), y = tensor(p.out_channels, h.out, w.out)] {
      must(cudnnConvolutionForward(handle_, &call.alpha, x, call.x, filter, call.w, convolution,
                                   CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, nullptr, 0, &call.beta, y, call.y));
    };
  }

  [[nodiscard]] Descriptor plan(const ConvCall& call) const { return plan_for(operation_for(call)); }

  /// Fills a variant pack with the call's buffers.
  static Descriptor bind(Descriptor pack, const ConvCall& call, void* workspace) {
    const std::array<std::int64_t, 3> ids{1, 2, 3};
    const std::array<const void*, 3> buffers{call.x, call.w, call.y};
    set(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids);
    set(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, buffers);
    set(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, std::array{workspace});
    must(cudnnBackendFinalize(pack));
    return pack;
  }

  void execute(Descriptor plan, Descriptor pack) const { must(cudnnBackendExecute(handle_, plan, pack)); }

  static Descriptor make(cudnnBackendDescriptorType_t type) {
    Descriptor made = nullptr;
    must(cudnnBackendCreateDescriptor(type, &made));
    return made;
  }

 private:
  using Numbers = std::vector<std::int64_t>;

  template <class Values>
  static void set(Descriptor on, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const Values& values) {
    must(cudnnBackendSetAttribute(on, name, type, std::ssize(values), static_cast<const void*>(values.data())));
  }

  static void link(Descriptor on, cudnnBackendAttributeName_t name, Descriptor child) {
    must(cudnnBackendFinalize(child));
    set(on, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::vector{child});
  }

  static Descriptor tensor(int id, const Numbers& n) {
    Descriptor t = make(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(t, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{CUDNN_DATA_FLOAT});
    set(t, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, n);
    set(t, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, Numbers{n[1] * n[2] * n[3], n[2] * n[3], n[3], 1});
    set(t, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, Numbers{id});
    set(t, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, Numbers{16});
    return t;
  }

  static Descriptor operation_for(const ConvCall& call) {
    const ConvProblem& p = call.problem;
    const auto [unused, h, w] = p.axis;
    Descriptor c = make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(c, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{CUDNN_DATA_FLOAT});
    set(c, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, std::vector{CUDNN_CROSS_CORRELATION});
    set(c, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, Numbers{2});
    for (const auto name : {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS}) {
      set(c, name, CUDNN_TYPE_INT64, Numbers{h.pad, w.pad});
    }
    for (const auto name : {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_ATTR_CONVOLUTION_DILATIONS})
      set(c, name, CUDNN_TYPE_INT64, Numbers{1, 1});
    Descriptor op = make(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    set(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, std::vector{call.alpha});
    set(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, std::vector{call.beta});
    link(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, c);
    link(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensor(1, {1, p.in_channels, h.in, w.in}));
    link(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
         tensor(2, {p.out_channels, p.in_channels, h.filter, w.filter}));
    link(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, tensor(3, {1, p.out_channels, h.out, w.out}));
    return op;
  }

  /// From an engine that is named by its number, where PyTorch would ask a heuristic.
  [[nodiscard]] Descriptor plan_for(Descriptor operation) const {
    Descriptor graph = make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    link(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    set(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle_});
    must(cudnnBackendFinalize(graph));
    for (int number = 0;; ++number) {
      try {
        Descriptor engine = make(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
        set(engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::vector{graph});
        set(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, Numbers{number});
        Descriptor config = make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
        link(config, CUDNN_ATTR_ENGINECFG_ENGINE, engine);
        Descriptor plan = make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        set(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle_});
        link(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
        must(cudnnBackendFinalize(plan));
        return plan;
      } catch (const std::runtime_error&) {
        if (number > 64) throw;
      }
    }
  }

  cudnnHandle_t handle_ = nullptr;
};

}  // namespace cmpshim::bench
