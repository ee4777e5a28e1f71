// Memory for one of ggml's calls, from ggml's own pool, and the stream that the call belongs on.
//
// That pool lasts as long as ggml's CUDA graphs do, and ggml's other operations use the same bytes in their turn. But
// it never shrinks, and ggml aborts if it cannot grow. So we let it grow only while plenty of memory stays free.
#pragma once

#include "interpose/ggml/api.hpp"

namespace cmpshim::ggml {

/// For what ggml allocates late: cuBLAS's state, graphs, and kernels that load at their first use.
inline constexpr std::size_t kBytesLeftFree = std::size_t{256} << 20;

class Workspace {
 public:
  /// The first element of `out`, an fp32 tensor that has yet to be written, may be overwritten.
  Workspace(const Api& api, Backend& backend, const Tensor& out);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  /// Nothing else may be asked if this is false.
  [[nodiscard]] bool is_usable() const { return pool_ != nullptr && pool_->methods == api_.pool_methods; }

  [[nodiscard]] Stream stream() const { return stream_; }

  /// How much of `wanted` can be had.
  [[nodiscard]] std::size_t room(std::size_t wanted) const;

  /// Once, and no more than there is room for.
  char* take(std::size_t bytes);

  /// For the hook on ggml's sum. False if the sum is a real one.
  static bool intercept_sum(Pool* pool, Stream stream) noexcept;

  /// Before a pool is deleted.
  static void forget(Pool* pool) noexcept;

 private:
  const Api& api_;
  Pool* pool_ = nullptr;
  Stream stream_ = nullptr;
  char* memory_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace cmpshim::ggml
