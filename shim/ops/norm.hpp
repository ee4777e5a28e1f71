// Normalisation of a packed tensor:
//
//   Y[e] = (X[e] - mean) / sqrt(variance + epsilon) * weight[c] + bias[c]        c = e / inner % channels
//
// The mean and the variance are those of the element's row, except that `rms` takes the mean as 0, and `batch` reads
// both at c.
#pragma once

#include "shim/hardware/rates.hpp"
#include "shim/ops/signature.hpp"

namespace cmpshim {

enum class NormKind : std::uint8_t { layer, rms, group, batch };

template <>
inline constexpr auto kNames<NormKind> = names("layer", "rms", "group", "batch");

/// A row holds whole channels, and `channels * inner` elements are whole rows. Y does not overlap X.
struct NormCall {
  NormKind kind = NormKind::layer;
  DType type = DType::f32;
  DType affine_type = DType::f32;  ///< of weight and bias; like the next, it differs from `type` only for `batch`
  DType statistics_type = DType::f32;
  std::int64_t rows = 1;
  std::int64_t length = 1;
  std::int64_t channels = 1;
  std::int64_t inner = 1;
  float epsilon = 0;
  const void* x = nullptr;
  void* y = nullptr;
  const void* weight = nullptr;  ///< optional, like the bias
  const void* bias = nullptr;
  const void* mean = nullptr;
  const void* variance = nullptr;
  Stream stream = nullptr;
};

/// Whether every 16 bytes of X and Y are aligned, and lie in one channel or in consecutive ones.
bool has_whole_chunks(const NormCall& call);

// As for GEMM.
CallInfo info_of(const NormCall& call);
Signature signature_of(const NormCall& call);
Work vendor_work(const NormCall& call, const Rates& rates);
double least_bytes(const NormCall& call);

}  // namespace cmpshim
