// cuBLAS calls, once their decoder has gathered the arguments.
#pragma once

#include <optional>

#include "interpose/core_abi.hpp"
#include "interpose/cublas/decoders.hpp"
#include "shim/ops/gemm.hpp"

namespace cmpshim::cublas {

struct HandleState {
  cudaStream_t stream = nullptr;
  cublasPointerMode_t pointer_mode = CUBLAS_POINTER_MODE_HOST;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;

  /// half2 sums in fp16, which a caller may have forbidden.
  [[nodiscard]] Precision loosest() const {
    return (math & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) != 0 ? Precision::exact : Precision::fast;
  }
};

/// Nothing for a call that is invalid, empty, or of a kind that we do not handle.
std::optional<GemmCall> to_gemm(const Arguments& arguments, const HandleState& state);

/// A hash of what decides an ordinary call's table key. 0 if there is none.
std::uint64_t fast_hash(const Arguments& arguments, const HandleState& state);

/// Where a prototype has its output, among how many arguments.
struct Layout {
  std::size_t output;
  std::size_t count;
};

int intercept(const InterceptedCall& intercepted, const Arguments& arguments, Layout layout);

}  // namespace cmpshim::cublas
