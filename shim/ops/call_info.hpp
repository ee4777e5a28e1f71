// What the dispatcher needs to know of a call, whatever its operation.
#pragma once

#include <array>
#include <cstdint>

#include "shim/types.hpp"

namespace cmpshim {

/// The sizes that a pin can test.
enum class Dim : std::uint8_t { m, n, k, batch };

template <>
inline constexpr auto kNames<Dim> = names("m", "n", "k", "batch");

struct CallInfo {
  Op op = Op::gemm;
  DType input = DType::f32;
  DType output = DType::f32;
  VendorMath math = VendorMath::f32;
  std::array<std::int64_t, kCount<Dim>> sizes{};
  Stream stream = nullptr;
  std::uint32_t plan = 0;   ///< which of its ways the vendor was asked to use, where it has several
  std::size_t scratch = 0;  ///< the most that it may borrow, for an operation that `scratch_mb` does not govern
};

/// The class of problems that share a tuning result, packed by their operation. It lives in memory only: the table on
/// disk holds its text.
struct ProblemKey {
  std::array<std::uint8_t, 32> bytes{};
  bool operator==(const ProblemKey&) const = default;
};

/// Sizes round up to 1, 2, 3, 4, 6, 8, 12, 16, ..., so that a sequence that grows a token at a time stops being tuned.
std::uint8_t bucket_of(std::int64_t size);
std::uint64_t bucket_size(std::uint8_t bucket);

/// A range of device addresses.
struct Span {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  [[nodiscard]] bool overlaps(const Span& other) const { return begin < other.end && other.begin < end; }
};

/// What a tensor covers, given how many elements each of its axes reaches from `base`, forwards or backwards.
Span span_of(const void* base, DType type, std::initializer_list<std::int64_t> reaches);

}  // namespace cmpshim
