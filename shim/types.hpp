// The vocabulary that every layer shares. Device code includes this, so it stays free of containers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace cmpshim {

/// Only the factorisations take the last three.
enum class DType : std::uint8_t { f16, bf16, f32, f64, c64, c128 };

/// shim/ops/list.hpp gives its enumerators.
enum class Op : std::uint8_t;

/// `relu` keeps a NaN, and `max0` makes it 0.
enum class Activation : std::uint8_t { none, relu, gelu, max0 };

/// Ordered: a level admits every candidate of the levels before it.
enum class Precision : std::uint8_t { exact, balanced, fast };

/// The arithmetic that the caller asked of the vendor. It decides which units the vendor's kernel runs on.
enum class VendorMath : std::uint8_t { f32, f32_pedantic, tf32, f16, f16_pedantic };

/// A cudaStream_t, for code that has no CUDA header.
using Stream = void*;

/// The spelling of each enumerator, in order, as config files, tables and reports have it.
template <class Enum>
inline constexpr auto kNames = nullptr;

template <class... Text>
constexpr auto names(Text... text) {
  return std::array<std::string_view, sizeof...(Text)>{text...};
}

template <>
inline constexpr auto kNames<DType> = names("f16", "bf16", "f32", "f64", "c64", "c128");
template <>
inline constexpr auto kNames<Activation> = names("none", "relu", "gelu", "max0");
template <>
inline constexpr auto kNames<Precision> = names("exact", "balanced", "fast");
template <>
inline constexpr auto kNames<VendorMath> = names("f32", "f32_pedantic", "tf32", "f16", "f16_pedantic");

template <class Enum>
inline constexpr std::size_t kCount = kNames<Enum>.size();

template <class Enum>
constexpr std::size_t index_of(Enum value) {
  return static_cast<std::size_t>(value);
}

template <class Enum>
constexpr std::string_view name_of(Enum value) {
  return kNames<Enum>[index_of(value)];
}

constexpr int size_of(DType type) {
  return type < DType::f32 ? 2 : type == DType::f32 ? 4 : type == DType::c128 ? 16 : 8;
}

/// Of a complex type's parts. A real type is its own.
constexpr DType real_of(DType type) {
  return type == DType::c64 ? DType::f32 : type == DType::c128 ? DType::f64 : type;
}

/// Moves a call's operand on, for a piece of that call. One that is absent stays so.
template <class Void>
void advance(Void*& operand, std::int64_t bytes) {
  if (operand != nullptr) operand = const_cast<char*>(static_cast<const char*>(operand)) + bytes;
}

/// One step of a hash for tables in memory. Its high bits are the best.
constexpr std::uint64_t mixed(std::uint64_t hash, std::uint64_t word) {
  return (hash ^ word ^ (hash >> 29)) * 0x9e3779b97f4a7c15U;
}

template <class Int>
constexpr Int ceil_div(Int a, Int b) {
  return (a + b - 1) / b;
}

}  // namespace cmpshim
