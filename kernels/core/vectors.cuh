// A few neighbouring elements as floats, for kernels that are bound by memory.
#pragma once

#include "kernels/core/math.cuh"

namespace cmpshim {

/// One element, or one aligned chunk of them, still in their own type. A thread should load all of its own before it
/// widens any, so that the loads are in flight together.
template <class T, int Count>
struct RawVector {
  std::conditional_t<Count == 1, typename T::Bits, Chunk> bits;

  CMPSHIM_DEVICE void load(const void* base, std::int64_t index) {
    bits = *reinterpret_cast<const decltype(bits)*>(static_cast<const typename T::Bits*>(base) + index);
  }

  CMPSHIM_DEVICE void widen(float* to) const {
    if constexpr (Count == 1) {
      *to = to_float<T>(bits);
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) to[i] = element_of<T>(bits, i);
    }
  }
};

/// `Count` is 1, or else they are aligned and fill whole chunks.
template <class T, int Count>
CMPSHIM_DEVICE void load_vector(const void* base, std::int64_t index, float (&to)[Count]) {
  constexpr int kAtOnce = Count == 1 ? 1 : kPerChunk<T>;
#pragma unroll
  for (int first = 0; first < Count; first += kAtOnce) {
    RawVector<T, kAtOnce> raw;
    raw.load(base, index + first);
    raw.widen(to + first);
  }
}

/// Likewise, or they fill a half or a quarter of a chunk.
template <class T, int Count>
CMPSHIM_DEVICE void store_vector(void* base, std::int64_t index, const float (&from)[Count]) {
  auto* to = static_cast<typename T::Bits*>(base) + index;
  if constexpr (Count == 1) {
    *to = from_float<T>(from[0]);
  } else {
    constexpr int kAtOnce = Count < kPerChunk<T> ? Count : kPerChunk<T>;
    constexpr int kWords = kAtOnce * sizeof(*to) / sizeof(Word);
    struct alignas(kWords * sizeof(Word)) Unit {
      Word word[kWords];
    };
#pragma unroll
    for (int first = 0; first < Count; first += kAtOnce) {
      Unit unit;
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        if constexpr (kIsF32<T>) {
          unit.word[w] = as_word(from[first + w]);
        } else {
          unit.word[w] = T::pack(from[first + 2 * w], from[first + 2 * w + 1]);
        }
      }
      *reinterpret_cast<Unit*>(to + first) = unit;
    }
  }
}

/// The first `count` values, to any address.
template <class T, int Count>
CMPSHIM_DEVICE void store_some(void* base, std::int64_t index, int count, const float (&from)[Count]) {
  auto* const to = static_cast<typename T::Bits*>(base) + index;
  if (count >= Count && is_aligned(to, 0, smaller(Count * sizeof(*to), sizeof(Chunk))))
    return store_vector<T>(to, 0, from);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if (i < count) to[i] = from_float<T>(from[i]);
  }
}

/// Eight elements of a row, from `first` on and still in their own type. Past the row's `length` they are zeros. If the
/// row is known to be `whole` aligned octets, loading takes far fewer instructions.
template <class T>
struct Octet {
  Chunk chunks[8 / kPerChunk<T>];

  template <bool Whole>
  CMPSHIM_DEVICE void load(std::bool_constant<Whole> /*whole*/, const void* base, std::int64_t start, int first,
                           int length, std::int64_t stride) {
    const auto* from = static_cast<const typename T::Bits*>(base) + (start + first * (Whole ? 1 : stride));
    const int count = length - first;
    const bool whole = Whole ? count > 0 : count >= 8 && stride == 1 && is_aligned(from, 0, sizeof(Chunk));
#pragma unroll
    for (int c = 0; c < 8 / kPerChunk<T>; ++c) {
      chunks[c] = whole   ? load_readonly(reinterpret_cast<const Chunk*>(from) + c)
                  : Whole ? Chunk{}
                          : gather_chunk<T>(from + c * kPerChunk<T> * stride, count - c * kPerChunk<T>, stride);
    }
  }

  /// Two aligned quads that are `gap` apart, of a row that has `length` more.
  CMPSHIM_DEVICE void load_quads(const typename T::Bits* from, int gap, int length) {
#pragma unroll
    for (int q = 0; q < 2; ++q, from += gap) {
      if constexpr (kIsF32<T>) {
        chunks[q] = q * gap < length ? load_readonly(reinterpret_cast<const Chunk*>(from)) : Chunk{};
      } else {
        const std::uint64_t quad = q * gap < length ? load_readonly(reinterpret_cast<const std::uint64_t*>(from)) : 0;
        chunks[0].word[2 * q] = static_cast<Word>(quad);
        chunks[0].word[2 * q + 1] = static_cast<Word>(quad >> 32);
      }
    }
  }

  CMPSHIM_DEVICE float operator[](int i) const { return element_of<T>(chunks[i / kPerChunk<T>], i % kPerChunk<T>); }
};

/// Gives `f` the flag as a type. One branch around several loads keeps the rare path's code from between them.
template <class F>
CMPSHIM_DEVICE void with_usual_flag(bool flag, F f) {
  if (flag) [[likely]] {
    f(std::true_type());
  } else {
    f(std::false_type());
  }
}

template <class T, int Count>
CMPSHIM_DEVICE void fill(T (&values)[Count], T value) {
#pragma unroll
  for (int i = 0; i < Count; ++i) values[i] = value;
}

}  // namespace cmpshim
