#include "shim/ops/gemm.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "shim/ops/packed_key.hpp"

namespace cmpshim {
namespace {

struct GemmKey {
  Op op;
  DType input, output;
  VendorMath math;
  Activation activation;
  std::uint8_t m, n, k, batch;
  bool a_along_k, b_along_k, d_along_n, aligned, reads_c, has_bias, pointer_arrays;
};

bool may_read_c(const GemmCall& call) { return call.beta.device != nullptr || call.beta.value != 0; }

/// Whether every line of a matrix starts on 16 bytes. The pointers inside a device array are out of sight.
bool is_aligned(const GemmProblem& p, const void* base, const Strides& s, DType type) {
  const std::uintptr_t address = p.pointer_arrays ? 0 : reinterpret_cast<std::uintptr_t>(base);
  const std::int64_t leading = s.col == 1 ? s.row : s.col;
  return (address | static_cast<std::uint64_t>(leading | s.batch) * size_of(type)) % 16 == 0;
}

GemmKey gemm_key(const GemmCall& call) {
  const GemmProblem& p = call.problem;
  return {Op::gemm,
          p.input,
          p.output,
          p.math,
          p.activation,
          bucket_of(p.m),
          bucket_of(p.n),
          bucket_of(p.k),
          bucket_of(p.batch),
          p.a.col == 1,
          p.b.col == 1,
          p.d.col == 1,
          is_aligned(p, call.a, p.a, p.input) && is_aligned(p, call.b, p.b, p.input) &&
              is_aligned(p, call.d, p.d, p.output),
          may_read_c(call),
          call.bias != nullptr,
          p.pointer_arrays};
}

bool is_exact_in_f16(const Scalar& scalar) {
  int exponent = 0;
  const float steps = std::ldexp(std::frexp(scalar.value, &exponent), 11);
  return scalar.device == nullptr && steps == std::trunc(steps) && exponent >= -13 && exponent <= 16 &&
         std::isfinite(scalar.value);
}

}  // namespace

GemmCall packed_gemm(DType type, std::int64_t m, std::int64_t n, std::int64_t k, std::int64_t batch) {
  GemmCall call;
  GemmProblem& p = call.problem;
  p = {m, n, k, batch, {k, 1, m * k}, {k, 1, n * k}, {n, 1, m * n}, {n, 1, m * n}, {0, 1, 0}, type, type, type};
  drop_unused_strides(p);
  return call;
}

void drop_unused_strides(GemmProblem& p) {
  const auto drop = [&](Strides& s, std::int64_t rows) {
    if (p.batch == 1) s.batch = 0;
    if (rows == 1) s.row = s.col == 1 ? 0 : 1;
  };
  drop(p.a, p.m);
  drop(p.b, p.n);
  drop(p.c, p.m);
  drop(p.d, p.m);
}

CallInfo info_of(const GemmCall& call) {
  const GemmProblem& p = call.problem;
  return {Op::gemm, p.input, p.output, p.math, {p.m, p.n, p.k, p.batch}, call.stream};
}

ProblemKey key_of(const GemmCall& call) { return as_problem_key(gemm_key(call)); }

std::string key_text(const GemmCall& call) {
  const GemmKey k = gemm_key(call);
  return fmt::format(
      "gemm {} m={} n={} k={} batch={} out={} layout={}{}{} aligned={:d} arrays={:d} beta={:d} bias={:d} activation={} "
      "math={}",
      name_of(k.input), bucket_size(k.m), bucket_size(k.n), bucket_size(k.k), bucket_size(k.batch), name_of(k.output),
      k.a_along_k ? 'k' : 'm', k.b_along_k ? 'k' : 'n', k.d_along_n ? 'n' : 'm', k.aligned, k.pointer_arrays, k.reads_c,
      k.has_bias, name_of(k.activation), name_of(k.math));
}

std::string describe(const GemmCall& call) {
  const GemmProblem& p = call.problem;
  return fmt::format("gemm {} m={} n={} k={} batch={}", name_of(p.input), p.m, p.n, p.k, p.batch);
}

Span span_of(const void* base, const Strides& strides, DType type, std::int64_t rows, std::int64_t cols,
             std::int64_t batch) {
  return span_of(base, type, {strides.row * (rows - 1), strides.col * (cols - 1), strides.batch * (batch - 1)});
}

bool is_repeatable(const GemmCall& call) {
  const GemmProblem& p = call.problem;
  if (p.pointer_arrays) return false;
  const Span d = span_of(call.d, p.d, p.output, p.m, p.n, p.batch);
  const auto holds = [&](const Scalar& s) { return d.overlaps(span_of(s.device, DType::f32, {})); };
  return !d.overlaps(span_of(call.a, p.a, p.input, p.m, p.k, p.batch)) &&
         !d.overlaps(span_of(call.b, p.b, p.input, p.n, p.k, p.batch)) &&
         !(may_read_c(call) && d.overlaps(span_of(call.c, p.c, p.output, p.m, p.n, p.batch))) &&
         !(call.bias != nullptr && d.overlaps(span_of(call.bias, p.bias, p.bias_type, p.m, p.n, p.batch))) &&
         !holds(call.alpha) && !holds(call.beta);
}

double least_bytes(const GemmProblem& p) {
  const auto m = static_cast<double>(p.m);
  const auto n = static_cast<double>(p.n);
  return static_cast<double>(p.batch) *
         ((m + n) * static_cast<double>(p.k) * size_of(p.input) + m * n * size_of(p.output));
}

Work vendor_work(const GemmCall& call, const Rates& rates) {
  const GemmProblem& p = call.problem;
  const bool ampere = rates.compute_capability >= 80;
  const bool tensor = p.math != VendorMath::f32_pedantic &&
                      (p.input == DType::f16 || (ampere && (p.input == DType::bf16 || p.math == VendorMath::tf32)));
  // A tensor instruction is at least 8 rows wide, however few the problem has.
  const auto padded = [&](std::int64_t size) {
    return static_cast<double>(tensor ? std::max<std::int64_t>(size, 8) : size);
  };
  const double products = padded(p.m) * padded(p.n) * static_cast<double>(p.k) * static_cast<double>(p.batch);

  Work work{{}, least_bytes(p), 0.95};
  if (p.math == VendorMath::f16_pedantic) {
    work.operations[Family::hfma2] = products / 2;
  } else if (tensor) {
    work.operations[Family::tensor] = p.input == DType::f32 ? 2 * products : products;
  } else {
    work.operations[Family::ffma] = products;
  }
  return work;
}

bool allows_vendor_math(const GemmCall& call, VendorMath math) {
  const GemmProblem& p = call.problem;
  return p.math != math && p.input == DType::f16 && p.output == DType::f16 && is_exact_in_f16(call.alpha) &&
         is_exact_in_f16(call.beta);
}

GemmCall with_vendor_math(GemmCall call, VendorMath math) {
  call.problem.math = math;
  return call;
}

}  // namespace cmpshim
