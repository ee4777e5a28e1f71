// Instructions that only the probe may use.
#pragma once

#include "kernels/core/intrinsics.cuh"

namespace cmpshim::probe {

CMPSHIM_DEVICE Word cycles() {
  Word now;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(now)::"memory");
  return now;
}

/// Multiply-adds that one thread contributes to `tensor_mul_add`.
inline constexpr int kTensorOperations = 16 * 8 * 8 / 32;

CMPSHIM_DEVICE void tensor_mul_add(Word a, Word b, Word& c0, Word& c1) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %2}, {%3}, {%0, %1};"
               : "+r"(c0), "+r"(c1)
               : "r"(a), "r"(b));
}

/// The same for `integer_tensor_mul_add`.
inline constexpr int kIntegerTensorOperations = 8 * 8 * 16 / 32;

CMPSHIM_DEVICE void integer_tensor_mul_add(Word a, Word b, Word& c0, Word& c1) {
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(c0), "+r"(c1)
               : "r"(a), "r"(b));
}

}  // namespace cmpshim::probe
