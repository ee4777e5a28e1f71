// Memory for a kernel under test, with canaries on both sides.
#pragma once

#include <vector>

#include "tests/support/memory.hpp"

namespace cmpshim::test {

using Bytes = std::vector<unsigned char>;

/// Repeated, it is a NaN of every type.
inline constexpr unsigned char kNanByte = 0xff;

/// It starts as NaN, and so do its margins, so a value from either shows in a result.
class Buffer {
 public:
  explicit Buffer(std::size_t bytes = 0);

  [[nodiscard]] unsigned char* data() const { return static_cast<unsigned char*>(memory_.get()) + margin_bytes(); }
  void write(const void* from) const { copy(data(), from, bytes_); }

  /// Both fail the test if a margin has changed.
  [[nodiscard]] Bytes read() const;
  void expect_margins_intact() const;

 private:
  std::size_t bytes_;
  std::shared_ptr<void> memory_;
};

}  // namespace cmpshim::test
