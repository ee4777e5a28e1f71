// Normalisation of a packed tensor:
//
//   Y[e] = (X[e] - mean) / sqrt(variance + epsilon) * weight[c] + bias[c]        c = e / inner % channels
//
// The mean and the variance are those of the element's row, except that `rms` takes the mean as 0, and `batch` reads
// both at c.
#pragma once

#include <algorithm>

#include "shim/call/operation.hpp"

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

  CMPSHIM_PACKED(kind, type, affine_type, statistics_type, rows, length, channels, inner, epsilon, x, y, weight, bias,
                 mean, variance)
  static constexpr OpTraits kTraits{};

  static NormCall parse(Fields& f, DType type) {
    NormCall c{f.choice("kind", NormKind::layer), type, type, type, f.count("rows"), f.count("length")};
    c.inner = f.number("inner", 1);
    c.channels = std::max<std::int64_t>(c.length / c.inner, 1);
    c.x = f.address();
    return c;
  }

  [[nodiscard]] CallInfo info() const { return {type, type, {rows, length, 1, 1}, stream, SIZE_MAX}; }

  void write_key(KeyWriter& key) const {
    key.choice("kind", kind);
    key.size("rows", rows);
    key.size("length", length);
    key.size("inner", inner);
    key.flag("aligned", has_whole_chunks());
  }

  [[nodiscard]] Work vendor_work(const Rates& /*rates*/) const {
    constexpr std::array<double, kCount<NormKind>> kFfmaPerElement{9, 1, 7, 1};
    return work_on(Family::ffma, kFfmaPerElement[index_of(kind)] * rows * length,
                   least_bytes() * (kind == NormKind::group ? 1.5 : 1));
  }

  [[nodiscard]] double least_bytes() const { return 2.0 * rows * length * size_of(type); }

  /// Whether every 16 bytes of X and Y are aligned, and lie in one channel or in consecutive ones.
  [[nodiscard]] bool has_whole_chunks() const {
    return all_aligned(x, y) &&
           (inner == 1 ? all_aligned(weight, bias, length * size_of(type)) : all_aligned(inner * size_of(type)));
  }
};

}  // namespace cmpshim
