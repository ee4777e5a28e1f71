// The three element types: their conversions, and chunks of them.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/core/intrinsics.cuh"
#include "shim/types.hpp"

namespace cmpshim {

struct F16 {
  using Bits = std::uint16_t;
  static constexpr DType kType = DType::f16;
  static CMPSHIM_DEVICE float low(Word pair) { return half2_low(pair); }
  static CMPSHIM_DEVICE float high(Word pair) { return half2_high(pair); }
  static CMPSHIM_DEVICE Word pack(float low, float high) { return half2_from(low, high); }
};

struct BF16 {
  using Bits = std::uint16_t;
  static constexpr DType kType = DType::bf16;
  static CMPSHIM_DEVICE float low(Word pair) { return as_float(pair << 16); }
  static CMPSHIM_DEVICE float high(Word pair) { return as_float(pair & 0xffff0000U); }
  static CMPSHIM_DEVICE Word pack(float low, float high) { return bf16_pair_from(low, high); }
};

struct F32 {
  using Bits = Word;
  static constexpr DType kType = DType::f32;
};

template <class T>
inline constexpr bool kIsF16 = std::is_same_v<T, F16>;
template <class T>
inline constexpr bool kIsF32 = std::is_same_v<T, F32>;
template <class T>
inline constexpr int kPerChunk = sizeof(Chunk) / sizeof(typename T::Bits);

template <class T>
CMPSHIM_DEVICE float to_float(typename T::Bits bits) {
  if constexpr (kIsF32<T>) {
    return as_float(bits);
  } else {
    return T::low(bits);
  }
}

template <class T>
CMPSHIM_DEVICE typename T::Bits from_float(float value) {
  if constexpr (kIsF32<T>) {
    return as_word(value);
  } else {
    return static_cast<typename T::Bits>(T::pack(value, 0));
  }
}

/// Element `index` of a chunk. The index must be known at compile time, or the chunk leaves its registers.
template <class T>
CMPSHIM_DEVICE float element_of(const Chunk& chunk, int index) {
  if constexpr (kIsF32<T>) {
    return as_float(chunk.word[index]);
  } else {
    return index % 2 == 0 ? T::low(chunk.word[index / 2]) : T::high(chunk.word[index / 2]);
  }
}

CMPSHIM_DEVICE Chunk chunk_of(const float* four) {
  return {{as_word(four[0]), as_word(four[1]), as_word(four[2]), as_word(four[3])}};
}

/// Element `index` of each of two chunks or shorter vectors of a 16-bit type, side by side.
template <class Words>
CMPSHIM_DEVICE Word interleave(const Words& first, const Words& second, int index) {
  const Word a = first.word[index / 2];
  const Word b = second.word[index / 2];
  return index % 2 == 0 ? low_halves(a, b) : high_halves(a, b);
}

/// A chunk from any address: the first `count` elements, `stride` apart, then zeros. It reads nothing else.
template <class T>
CMPSHIM_DEVICE Chunk gather_chunk(const typename T::Bits* from, int count, std::int64_t stride = 1) {
  constexpr int kPerWord = kPerChunk<T> / 4;
  Chunk chunk{};
  from = opaque(from);
#pragma unroll
  for (int i = 0; i < kPerChunk<T>; ++i, from += stride) {
    const Word bits = i < count ? load_readonly(from) : 0;
    chunk.word[i / kPerWord] |= bits << (16 * (i % kPerWord));
  }
  return chunk;
}

/// Whether `base` and every multiple of `stride` elements from it lie on a boundary of `bytes`.
template <class Bits>
CMPSHIM_DEVICE bool is_aligned(const Bits* base, std::int64_t stride, unsigned bytes) {
  return ((reinterpret_cast<std::uintptr_t>(base) | static_cast<std::uint64_t>(stride) * sizeof(Bits)) % bytes) == 0;
}

// For types that are known only at run time, away from the hot loops.

/// Calls `f` with a value of F16, BF16 or F32.
template <class F>
CMPSHIM_DEVICE void with_type(DType type, F f) {
  if (type == DType::f16) {
    f(F16{});
  } else if (type == DType::bf16) {
    f(BF16{});
  } else {
    f(F32{});
  }
}

CMPSHIM_DEVICE float load_element(const void* base, DType type, std::int64_t index) {
  if (type == DType::f32) return static_cast<const float*>(base)[index];
  const std::uint16_t bits = static_cast<const std::uint16_t*>(base)[index];
  return type == DType::f16 ? to_float<F16>(bits) : to_float<BF16>(bits);
}

CMPSHIM_DEVICE void store_element(void* base, DType type, std::int64_t index, float value) {
  if (type == DType::f32) {
    static_cast<float*>(base)[index] = value;
  } else {
    static_cast<std::uint16_t*>(base)[index] = type == DType::f16 ? from_float<F16>(value) : from_float<BF16>(value);
  }
}

}  // namespace cmpshim
