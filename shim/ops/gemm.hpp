// GEMM as the dispatcher sees it.
#pragma once

#include <string>

#include "shim/hardware/rates.hpp"
#include "shim/ops/call_info.hpp"
#include "shim/ops/gemm_call.hpp"

namespace cmpshim {

/// A call on packed matrices, as a Linear layer makes it: A and B contiguous along k. It has no buffers yet.
GemmCall packed_gemm(DType type, std::int64_t m, std::int64_t n, std::int64_t k, std::int64_t batch = 1);

/// Clears the strides that no element uses, so that they cannot spoil the alignment or split a table key.
void drop_unused_strides(GemmProblem& problem);

CallInfo info_of(const GemmCall& call);
ProblemKey key_of(const GemmCall& call);
std::string key_text(const GemmCall& call);

/// The exact sizes, in the form "gemm f16 m=1 n=2 k=3 batch=1".
std::string describe(const GemmCall& call);

/// The addresses that one of the call's matrices covers, over `batch` of them.
Span span_of(const void* base, const Strides& strides, DType type, std::int64_t rows, std::int64_t cols,
             std::int64_t batch);

/// Whether running the call many times leaves the same result as running it once.
bool is_repeatable(const GemmCall& call);

double least_bytes(const GemmProblem& problem);

/// A model of the vendor's kernel: the one family of instructions that it leans on, and how many.
Work vendor_work(const GemmCall& call, const Rates& rates);

/// Whether the vendor can take this call with fp16 accumulation in place of the arithmetic that it asks for.
bool allows_vendor_math(const GemmCall& call, VendorMath math);
GemmCall with_vendor_math(GemmCall call, VendorMath math);

}  // namespace cmpshim
