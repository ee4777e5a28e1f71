// What the struct of an operation's call must have, so that generic code can work with it:
//
//   static constexpr OpTraits kTraits         not for a PART
//   static OpCall parse(Fields&, DType)       from a problem's text, to a call on packed tensors that have no memory
//   CallInfo info() const
//   void write_key(KeyWriter&) const          the fields of its table key; `parse` reads the same names
//   Work vendor_work(const Rates&) const      the instructions and bytes that the vendor's kernel takes
//
// It may also have:
//
//   CMPSHIM_PACKED(members...)                what its Python planner packs, in order
//   bool fits() const                         false if products of its sizes are too large for the kernels
//   static bool claims(const Fields&)         for a PART: whether a problem's text is of this kind
//   void write_problem(KeyWriter&) const      its exact sizes, if those are not the key's fields
//   bool halve()                              cuts it to about half the work, in the same memory, for shorter trials
//   bool is_repeatable() const                false if a second run would change the result, as it does in place
//   double finish(double sum) const           what the host applies to the sum that its reference gives
//   double least_vendor_share() const         of `vendor_work`, if the vendor may have a cheaper algorithm
//   bool use_vendor_math(VendorMath)          switches to an fp16-accumulate mode, if the vendor allows that
#pragma once

#include <tuple>

#include "shim/call/fields.hpp"
#include "shim/call/key.hpp"
#include "shim/hardware/rates.hpp"

// The members may be numbers, enums, pointers, arrays, or structs that have this macro too.
#define CMPSHIM_PACKED(...)                            \
  static constexpr const char* kPacked = #__VA_ARGS__; \
  auto packed() { return std::tie(__VA_ARGS__); }

namespace cmpshim {

struct OpTraits {
  DType least_type = DType::f16;
  DType most_type = DType::f32;
  bool only_in_pytorch = true;  ///< only the adapter makes such calls
  /// The adapter tries our kernels if the card throttles one of these, or if there are none.
  FamilySet vendor_relies_on = families({Family::ffma});
  /// Its sizes multiply to its multiply-adds, and the vendor's fp16-accumulate modes are among its candidates.
  bool is_matrix_product = false;
  bool uses_scratch_setting = false;  ///< `scratch_mb` limits its scratch, and so is part of a table's name
  bool has_worst_case = false;        ///< `balanced` bounds the error for any input
  bool has_projection = true;         ///< a projected time is fit to show
  bool loads_a_library = false;       ///< some of its candidates call a library of NVIDIA's
  bool has_large_modules = false;     ///< the vendor's, which take as long to rewrite as thousands of short calls
  /// The numbers in its key that a neighbouring problem must share, and the flags that hardly change its time.
  std::array<std::string_view, 4> geometry{}, epilogue{};
};

/// The sizes that a pin can test.
enum class Dim : std::uint8_t { m, n, k, batch };

template <>
inline constexpr auto kNames<Dim> = names("m", "n", "k", "batch");

struct CallInfo {
  DType input = DType::f32;
  DType output = DType::f32;
  std::array<std::int64_t, kCount<Dim>> sizes{};
  Stream stream = nullptr;
  std::size_t scratch = 0;  ///< the most that it may use, if `scratch_mb` does not govern that
  std::uint32_t plan = 0;   ///< which of its algorithms the vendor was asked to use, where it has several
  VendorMath math = VendorMath::f32;
  Op op{};       ///< `info_of` sets it, and `part`
  int part = 0;  ///< which of the operation's rows in list.hpp
};

/// The addresses that a tensor covers.
struct Span {
  /// Given how many elements each of its axes reaches from `base`, forwards or backwards.
  Span(const void* base, DType type, std::initializer_list<std::int64_t> reaches)
      : begin(reinterpret_cast<std::uintptr_t>(base)), end(begin + size_of(type)) {
    for (const std::int64_t reach : reaches)
      (reach < 0 ? begin : end) += static_cast<std::uintptr_t>(reach * size_of(type));
  }

  [[nodiscard]] bool overlaps(const Span& other) const { return begin < other.end && other.begin < end; }

  std::uintptr_t begin, end;
};

/// Whether all of these addresses and byte counts are multiples of 16.
template <class... Values>
bool all_aligned(Values... values) {
  return ((std::uintptr_t)(values) | ...) % 16 == 0;
}

inline constexpr int kLargestTile = 256;

/// Halves a size of at least two granules, up to a whole granule.
template <class Int>
bool halve_size(Int& size, int granule = 1) {
  if (size < 2 * granule) return false;
  size = ceil_div<Int>(size, 2 * granule) * granule;
  return true;
}

/// In fp64.
double activated(Activation activation, double x);

}  // namespace cmpshim
