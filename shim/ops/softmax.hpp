// Softmax along the middle axis of a packed tensor of outer x length x inner elements.
#pragma once

#include "shim/call/operation.hpp"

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

  CMPSHIM_PACKED(type, output, outer, length, inner, x, y)
  static constexpr OpTraits kTraits{};

  static SoftmaxCall parse(Fields& f, DType type) {
    return {type, f.choice("out", type), f.count("outer", 1), f.count("length"), f.count("inner", 1), f.address()};
  }

  [[nodiscard]] CallInfo info() const { return {type, output, {outer * inner, length, 1, 1}, stream, SIZE_MAX}; }

  void write_key(KeyWriter& key) const {
    key.size("outer", outer);
    key.size("length", length);
    key.size("inner", inner);
    key.choice("out", output);
    key.flag("aligned", has_whole_chunks());
  }

  [[nodiscard]] Work vendor_work(const Rates& /*rates*/) const {
    return work_on(Family::ffma, 11.0 * elements(), least_bytes());
  }

  [[nodiscard]] constexpr std::int64_t elements() const { return outer * length * inner; }
  [[nodiscard]] double least_bytes() const { return 1.0 * elements() * (size_of(type) + size_of(output)); }

  /// Whether every row is contiguous, and starts on 16 bytes.
  [[nodiscard]] bool has_whole_chunks() const { return inner == 1 && all_aligned(x, y, length * size_of(type)); }
};

}  // namespace cmpshim
