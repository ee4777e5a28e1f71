// Helpers over the CUDA runtime. It is our own static copy, so its last error is not the application's.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "shim/hardware/device.hpp"

namespace cmpshim {

inline std::string cuda_error_text(int error) { return cudaGetErrorString(static_cast<cudaError_t>(error)); }

inline void check(int error) {
  if (error != cudaSuccess) throw DeviceError(cuda_error_text(error));
}

/// Lets this thread wait and allocate while any other stream is being captured. By default that ends the capture.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace cmpshim
