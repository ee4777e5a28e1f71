// The functions of the application's cuDNN that we call ourselves.
#pragma once

#include "interpose/cudnn/api.hpp"
#include "interpose/vendor_functions.hpp"

namespace cmpshim::cudnn {

// clang-format off
#define CMPSHIM_CUDNN_FUNCTIONS(X)                                                                                     \
  X(cudnnGetVersion) X(cudnnGetStream) X(cudnnGetTensorNdDescriptor) X(cudnnGetFilterNdDescriptor)                     \
  X(cudnnGetConvolutionNdDescriptor) X(cudnnGetConvolutionGroupCount) X(cudnnGetConvolutionMathType)                   \
  X(cudnnGetActivationDescriptor) X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor)                     \
  X(cudnnBackendSetAttribute) X(cudnnBackendGetAttribute) X(cudnnBackendFinalize)                                    \
  X(cudnnGetConvolutionForwardWorkspaceSize) X(cudnnGetConvolutionBackwardDataWorkspaceSize)                           \
  X(cudnnGetConvolutionBackwardFilterWorkspaceSize)
// clang-format on

struct Functions {
#define CMPSHIM_MEMBER(name) decltype(&::name) name;
  CMPSHIM_CUDNN_FUNCTIONS(CMPSHIM_MEMBER)
#undef CMPSHIM_MEMBER

  static Functions find(void* library) {
#define CMPSHIM_LOOK_UP(name) reinterpret_cast<decltype(&::name)>(dlsym(library, #name)),
    return {CMPSHIM_CUDNN_FUNCTIONS(CMPSHIM_LOOK_UP)};
#undef CMPSHIM_LOOK_UP
  }

  [[nodiscard]] bool is_complete() const {
#define CMPSHIM_IS_FOUND(name) name != nullptr&&
    return CMPSHIM_CUDNN_FUNCTIONS(CMPSHIM_IS_FOUND) true;
#undef CMPSHIM_IS_FOUND
  }
};

}  // namespace cmpshim::cudnn
