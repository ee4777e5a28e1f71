// Softmax along the middle axis of a packed tensor of outer x length x inner elements.
#pragma once

#include "shim/hardware/rates.hpp"
#include "shim/ops/signature.hpp"

namespace cmpshim {

/// Y does not overlap X.
struct SoftmaxCall {
  DType type = DType::f32;
  DType output = DType::f32;  ///< the same, or f32
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
  const void* x = nullptr;
  void* y = nullptr;
  Stream stream = nullptr;

  [[nodiscard]] constexpr std::int64_t elements() const { return outer * length * inner; }
};

/// Whether every row is contiguous, and starts on 16 bytes.
bool has_whole_chunks(const SoftmaxCall& call);

// As for GEMM.
CallInfo info_of(const SoftmaxCall& call);
Signature signature_of(const SoftmaxCall& call);
Work vendor_work(const SoftmaxCall& call, const Rates& rates);
double least_bytes(const SoftmaxCall& call);

}  // namespace cmpshim
