// Everything that only a GPU can do. tests/emulator holds a host twin of this file, so that all other kernel source
// also runs on the CPU.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "shim/hardware/rates.hpp"

#define CMPSHIM_DEVICE __device__ __forceinline__
#define CMPSHIM_KERNEL(threads, blocks_per_sm) __global__ __launch_bounds__(threads, blocks_per_sm)

// Only the emulator heeds these. It runs a function that touches only registers unsanitized, with its helpers inlined.
#define CMPSHIM_IN_REGISTERS
#define CMPSHIM_INLINE

namespace cmpshim {

/// One register: a float, or two 16-bit values with the first in the low half.
using Word = std::uint32_t;

/// The 16 bytes that one instruction moves.
struct alignas(16) Chunk {
  Word word[4];
};

/// Turing's shared memory holds fewer blocks, which may then have more registers.
#if __CUDA_ARCH__ == 750
inline constexpr bool kForTuring = true;
#else
inline constexpr bool kForTuring = false;
#endif

// Threads

CMPSHIM_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
CMPSHIM_DEVICE unsigned block_index() { return blockIdx.x; }
CMPSHIM_DEVICE void barrier() { __syncthreads(); }
CMPSHIM_DEVICE bool barrier_any(bool vote) { return __syncthreads_or(vote) != 0; }
CMPSHIM_DEVICE void warp_barrier() { __syncwarp(); }
CMPSHIM_DEVICE Word warp_ballot(bool vote) { return __ballot_sync(~0U, vote); }
CMPSHIM_DEVICE Word warp_read(Word value, int lane) { return __shfl_sync(~0U, value, lane); }
CMPSHIM_DEVICE float warp_exchange(float value, int lane_xor) { return __shfl_xor_sync(~0U, value, lane_xor); }

// Memory

/// The block's shared memory, uninitialised. It is all static, so the machine-code audit sees its whole size.
template <class Storage>
CMPSHIM_DEVICE Storage& shared_memory() {
  __shared__ Storage storage;
  return storage;
}

/// Reads global memory that this kernel does not write.
template <class Bits>
CMPSHIM_DEVICE Bits load_readonly(const Bits* from) {
  return __ldg(from);
}

CMPSHIM_DEVICE Chunk load_readonly(const Chunk* from) {
  const uint4 v = __ldg(reinterpret_cast<const uint4*>(from));
  return {{v.x, v.y, v.z, v.w}};
}

/// As load_readonly, for data that is read once and should not displace the rest from L1.
CMPSHIM_DEVICE Chunk load_streaming(const Chunk* from) {
  Chunk c;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(c.word[0]), "=r"(c.word[1]), "=r"(c.word[2]), "=r"(c.word[3])
               : "l"(from));
  return c;
}

/// `from` moved by `count` steps of so many bytes. The compiler would take up to four instructions for it.
template <class T>
CMPSHIM_DEVICE T* stepped(T* from, int count, int bytes) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(from) : "r"(count), "r"(bytes));
  return from;
}

CMPSHIM_DEVICE void atomic_or(Word* target, Word bits) { atomicOr(target, bits); }
CMPSHIM_DEVICE void atomic_add(Word* target, Word amount) { atomicAdd(target, amount); }

// Bits

/// Keeps a value in its register. Without it the compiler computes addresses again in every pass of a hot loop.
CMPSHIM_DEVICE int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// The same against the assembler, which sees through `opaque` to the thread's index. All of a warp must call it.
CMPSHIM_DEVICE int pinned(int value) { return __shfl_xor_sync(~0U, value, 0); }

/// Stops the compiler from hoisting a cold path's addresses out of a loop, into registers that the hot path needs.
template <class T>
CMPSHIM_DEVICE T* opaque(T* pointer) {
  asm volatile("" : "+l"(pointer));
  return pointer;
}

CMPSHIM_DEVICE float as_float(Word bits) { return __uint_as_float(bits); }
CMPSHIM_DEVICE Word as_word(float value) { return __float_as_uint(value); }
CMPSHIM_DEVICE int lowest_bit(std::uint64_t bits) { return __ffsll(static_cast<long long>(bits)) - 1; }
CMPSHIM_DEVICE int count_bits(std::uint64_t bits) { return __popcll(bits); }
/// Each hexadecimal digit of `selector` names one of their eight bytes.
CMPSHIM_DEVICE Word bytes_of(Word first, Word second, Word selector) { return __byte_perm(first, second, selector); }
CMPSHIM_DEVICE Word low_halves(Word first, Word second) { return __byte_perm(first, second, 0x5410); }
CMPSHIM_DEVICE Word high_halves(Word first, Word second) { return __byte_perm(first, second, 0x7632); }
CMPSHIM_DEVICE Word low_and_high(Word first, Word second) { return __byte_perm(first, second, 0x7610); }
CMPSHIM_DEVICE Word high_and_low(Word first, Word second) { return __byte_perm(first, second, 0x5432); }

// fp32 and fp64. The explicit rounding mode also stops the driver from fusing these when it compiles our PTX.

CMPSHIM_DEVICE float mul(float a, float b) { return __fmul_rn(a, b); }
CMPSHIM_DEVICE float add(float a, float b) { return __fadd_rn(a, b); }
CMPSHIM_DEVICE double mul(double a, double b) { return __dmul_rn(a, b); }
CMPSHIM_DEVICE double add(double a, double b) { return __dadd_rn(a, b); }
CMPSHIM_DEVICE float fused_mul_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }

CMPSHIM_DEVICE float approx_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

CMPSHIM_DEVICE float approx_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

CMPSHIM_DEVICE float approx_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

CMPSHIM_DEVICE float approx_inverse_root(float x) {
  asm("rsqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

/// These two keep subnormal results, for a few more instructions.
CMPSHIM_DEVICE float gradual_exp2(float x) {
  asm("ex2.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

CMPSHIM_DEVICE float gradual_reciprocal(float x) {
  asm("rcp.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Pairs of fp16

CMPSHIM_DEVICE Word half2_mul_add(Word a, Word b, Word c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

CMPSHIM_DEVICE Word half2_mul(Word a, Word b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

CMPSHIM_DEVICE Word half2_add(Word a, Word b) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

CMPSHIM_DEVICE Word half2_abs(Word a) {
  asm("abs.f16x2 %0, %0;" : "+r"(a));
  return a;
}

/// It passes over a NaN in `a`. On Turing one in `b` stays.
CMPSHIM_DEVICE Word half2_max(Word a, Word b) {
#if __CUDA_ARCH__ >= 800
  asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
#else
  Word is_larger;
  asm("set.gt.u32.f16x2 %0, %1, %2;" : "=r"(is_larger) : "r"(a), "r"(b));
  return (a & is_larger) | (b & ~is_larger);
#endif
}

/// Within about one ulp, and it keeps subnormal results.
CMPSHIM_DEVICE Word half2_exp2(Word a) {
  asm("ex2.approx.f16x2 %0, %0;" : "+r"(a));
  return a;
}

/// One half in both places. This is a free operand selector of HFMA2, which HFMA2.MMA lacks.
CMPSHIM_DEVICE Word half2_both_low(Word a) {
  asm("{.reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {l, l};}" : "+r"(a));
  return a;
}

CMPSHIM_DEVICE Word half2_both_high(Word a) {
  asm("{.reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {h, h};}" : "+r"(a));
  return a;
}

CMPSHIM_DEVICE float half2_low(Word a) {
  float value;
  asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, l;}" : "=f"(value) : "r"(a));
  return value;
}

CMPSHIM_DEVICE float half2_high(Word a) {
  float value;
  asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h;}" : "=f"(value) : "r"(a));
  return value;
}

CMPSHIM_DEVICE Word half2_from(float low, float high) {
  Word pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
  // Halves that a `mov` joins are joined again for each use.
  Word upper;
  asm("cvt.rn.f16.f32 %0, %1;" : "=r"(pair) : "f"(low));
  asm("cvt.rn.f16.f32 %0, %1;" : "=r"(upper) : "f"(high));
  pair = low_halves(pair, upper);
#endif
  return pair;
}

/// Two floats as bf16, to nearest even. sm_75 has no instruction for it.
CMPSHIM_DEVICE Word bf16_pair_from(float low, float high) {
#if __CUDA_ARCH__ >= 800
  Word pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
#else
  const auto rounded = [](float x) { return x != x ? 0x7fff0000U : as_word(x) + 0x7fffU + ((as_word(x) >> 16) & 1U); };
  return high_halves(rounded(low), rounded(high));
#endif
}

// Host side

/// Of the current device, or 1 if there is none.
inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 1;
  if (cudaGetDevice(&device) == cudaSuccess) cudaDeviceGetAttribute(&value, attribute, device);
  return value;
}

inline Sms multiprocessors() {
  return {device_attribute(cudaDevAttrMultiProcessorCount),
          device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor)};
}

/// Queues a kernel and returns the launch's cudaError_t. After an error nothing has run.
template <class Params>
int launch(void (*kernel)(Params), std::int64_t blocks, int threads, void* stream, Params params) {
  void* arguments[] = {&params};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), dim3(static_cast<unsigned>(blocks)), dim3(threads),
                          arguments, 0, static_cast<cudaStream_t>(stream));
}

}  // namespace cmpshim
