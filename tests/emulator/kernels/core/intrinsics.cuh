// The host twin of kernels/core/intrinsics.cuh, which it hides by coming first on the include path.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "shim/hardware/rates.hpp"
#include "tests/emulator/block.hpp"

#ifdef __F16C__
#include <immintrin.h>
#else
#include <cuda_fp16.h>
#endif

#define CMPSHIM_DEVICE inline
#define CMPSHIM_KERNEL(threads, blocks_per_sm)

// Stacks have no red zones, so checking the sums of a main loop would find nothing, and take most of the time.
#define CMPSHIM_IN_REGISTERS __attribute__((no_sanitize("address", "alignment"), optimize("O3")))
// Only so does a function inline into both kinds of code.
#define CMPSHIM_INLINE __attribute__((always_inline))

namespace cmpshim {

inline constexpr bool kForTuring = false;

using Word = std::uint32_t;

struct alignas(16) Chunk {
  Word word[4];
};

CMPSHIM_INLINE inline float as_float(Word bits) { return __builtin_bit_cast(float, bits); }
inline Word as_word(float value) { return std::bit_cast<Word>(value); }

inline int thread_index() { return emulator::thread(); }
inline unsigned block_index() { return emulator::block(); }
inline void barrier() { emulator::meet_block(0); }
inline bool barrier_any(bool vote) { return std::ranges::max(emulator::meet_block(vote ? 1 : 0)) != 0; }
inline void warp_barrier() { emulator::meet_warp(0); }
inline Word warp_read(Word value, int lane) { return emulator::meet_warp(value)[lane]; }
inline float warp_exchange(float value, int lane_xor) {
  return as_float(warp_read(as_word(value), thread_index() % 32 ^ lane_xor));
}

inline Word warp_ballot(bool vote) {
  Word votes = 0;
  for (const Word bit : emulator::meet_warp(vote ? 1U << thread_index() % 32 : 0)) votes |= bit;
  return votes;
}

template <class Storage>
Storage& shared_memory() {
  return *static_cast<Storage*>(emulator::shared_bytes(sizeof(Storage)));
}

template <class T>
T load_readonly(const T* from) {
  emulator::note_load(from, sizeof(T));
  return *from;
}

inline Chunk load_streaming(const Chunk* from) { return load_readonly(from); }
inline void atomic_or(Word* target, Word bits) { *target |= bits; }
inline void atomic_add(Word* target, Word amount) { *target += amount; }

template <class T>
T* stepped(T* from, int count, int bytes) {
  return from + std::int64_t{count} * bytes / static_cast<int>(sizeof(T));
}

template <class T>
T opaque(T value) {
  return value;
}

inline int pinned(int value) { return value; }
inline int lowest_bit(std::uint64_t bits) { return bits == 0 ? -1 : std::countr_zero(bits); }
inline int count_bits(std::uint64_t bits) { return std::popcount(bits); }
inline Word bytes_of(Word first, Word second, Word selector) {
  const std::uint64_t bytes = std::uint64_t{second} << 32 | first;
  Word chosen = 0;
  for (int i = 0; i < 4; ++i) chosen |= static_cast<Word>(bytes >> 8 * (selector >> 4 * i & 7) & 0xffU) << 8 * i;
  return chosen;
}
CMPSHIM_INLINE inline Word low_halves(Word first, Word second) { return (first & 0xffffU) | second << 16; }
CMPSHIM_INLINE inline Word high_halves(Word first, Word second) { return first >> 16 | (second & 0xffff0000U); }
inline Word low_and_high(Word first, Word second) { return low_halves(first, second >> 16); }
inline Word high_and_low(Word first, Word second) { return low_halves(first >> 16, second); }

CMPSHIM_INLINE inline float mul(float a, float b) { return a * b; }
CMPSHIM_INLINE inline float add(float a, float b) { return a + b; }
CMPSHIM_INLINE inline double mul(double a, double b) { return a * b; }
CMPSHIM_INLINE inline double add(double a, double b) { return a + b; }
CMPSHIM_INLINE inline float fused_mul_add(float a, float b, float c) { return static_cast<float>(double{a} * b + c); }
inline float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }
inline float approx_exp2(float x) { return flushed(std::exp2(x)); }
inline float approx_log2(float x) { return std::log2(flushed(x)); }
inline float approx_reciprocal(float x) { return flushed(1 / flushed(x)); }
inline float approx_inverse_root(float x) { return 1 / std::sqrt(x); }
inline float gradual_exp2(float x) { return std::exp2(x); }
inline float gradual_reciprocal(float x) { return 1 / x; }

// A product of two halves is exact in a float. Rounding the sum twice differs from HFMA2 only in rare ties.
using Lanes = float __attribute__((vector_size(16)));

#ifdef __F16C__
CMPSHIM_INLINE inline Lanes widened(Word pair) { return _mm_cvtph_ps(_mm_cvtsi32_si128(static_cast<int>(pair))); }
CMPSHIM_INLINE inline Word rounded(Lanes lanes) {
  return _mm_cvtsi128_si32(_mm_cvtps_ph(lanes, _MM_FROUND_TO_NEAREST_INT));
}
#else
CMPSHIM_INLINE inline Lanes widened(Word pair) {
  const auto one = [](Word bits) { return __half2float(__half_raw{static_cast<std::uint16_t>(bits)}); };
  return Lanes{one(pair), one(pair >> 16)};
}

CMPSHIM_INLINE inline Word rounded(Lanes lanes) {
  const auto one = [](float value) { return __half_raw(__float2half_rn(value)).x; };
  return low_halves(one(lanes[0]), one(lanes[1]));
}
#endif

CMPSHIM_INLINE inline Word half2_mul_add(Word a, Word b, Word c) {
  return rounded(widened(a) * widened(b) + widened(c));
}
CMPSHIM_INLINE inline Word half2_mul(Word a, Word b) { return rounded(widened(a) * widened(b)); }
CMPSHIM_INLINE inline Word half2_add(Word a, Word b) { return rounded(widened(a) + widened(b)); }
CMPSHIM_INLINE inline Word half2_abs(Word a) { return a & 0x7fff7fffU; }
CMPSHIM_INLINE inline Word half2_both_low(Word a) { return low_halves(a, a); }
CMPSHIM_INLINE inline Word half2_both_high(Word a) { return high_halves(a, a); }
CMPSHIM_INLINE inline float half2_low(Word a) { return widened(a)[0]; }
CMPSHIM_INLINE inline float half2_high(Word a) { return widened(a)[1]; }
CMPSHIM_INLINE inline Word half2_from(float low, float high) { return rounded(Lanes{low, high}); }
inline Word half2_exp2(Word a) { return half2_from(std::exp2(half2_low(a)), std::exp2(half2_high(a))); }

/// As on Turing, where a NaN in `b` stays.
inline Word half2_max(Word a, Word b) {
  return low_halves(half2_low(a) > half2_low(b) ? a : b, (half2_high(a) > half2_high(b) ? a : b) >> 16);
}

inline Word bf16_pair_from(float low, float high) {
  const auto one = [](float x) {
    return std::isnan(x) ? 0x7fffU : (as_word(x) + 0x7fffU + (as_word(x) >> 16) % 2) >> 16;
  };
  return low_halves(one(low), one(high));
}

/// So few that small problems have both full waves of blocks and a last one.
inline Sms multiprocessors() { return {2, emulator::kSharedLimit}; }

template <class Params>
int launch(void (*kernel)(Params), std::int64_t blocks, int threads, void* stream, Params params) {
  if (stream == nullptr) ++emulator::launches_without_a_stream;
  if (blocks < 1 || threads > 1024) return 1;
  if (emulator::refuses && emulator::refuses(reinterpret_cast<const void*>(kernel))) return 2;
  emulator::run_grid(blocks, threads, [&] { kernel(params); });
  return 0;
}

}  // namespace cmpshim
