#include "shim/ops/call_info.hpp"

#include <bit>

namespace cmpshim {

std::uint8_t bucket_of(std::int64_t size) {
  if (size <= 2) return static_cast<std::uint8_t>(size);
  const auto below = static_cast<std::uint64_t>(size - 1);
  const auto width = static_cast<int>(std::bit_width(below));
  return static_cast<std::uint8_t>(2 * width - 1 + ((below >> (width - 2)) & 1));
}

std::uint64_t bucket_size(std::uint8_t bucket) {
  if (bucket <= 2) return bucket;
  return std::uint64_t{bucket % 2 == 1 ? 3U : 4U} << ((bucket - 3) / 2);
}

Span span_of(const void* base, DType type, std::initializer_list<std::int64_t> reaches) {
  const auto address = reinterpret_cast<std::uintptr_t>(base);
  Span span{address, address + size_of(type)};
  for (const std::int64_t reach : reaches)
    (reach < 0 ? span.begin : span.end) += static_cast<std::uintptr_t>(reach * size_of(type));
  return span;
}

}  // namespace cmpshim
