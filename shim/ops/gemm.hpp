// A matrix product, in the row-major terms that frameworks use:
//
//   D[i,j] = activation(alpha * sum_k A[i,k] * B[j,k] + beta * C[i,j] + bias[i,j])      i < m, j < n
//
// cuBLAS is column-major, so its m is our n and its A is our B. A language model that decodes one token has m = 1.
#pragma once

#include "shim/call/operation.hpp"

namespace cmpshim {

/// Steps in elements. For A and B, `col` runs along k.
struct Strides {
  std::int64_t row = 0;
  std::int64_t col = 0;
  std::int64_t batch = 0;
  bool operator==(const Strides&) const = default;
};

struct GemmProblem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  Strides a, b, c, d, bias;
  DType input = DType::f32;   ///< of A and B
  DType output = DType::f32;  ///< of C and D: the input's type, or f32
  DType bias_type = DType::f32;
  Activation activation = Activation::none;
  VendorMath math = VendorMath::f32;
  bool pointer_arrays = false;  ///< a, b, c and d each point to a device array of `batch` pointers
};

/// alpha or beta. It is `*device` where that is set, of the type that the call's VendorMath accumulates in.
struct Scalar {
  float value = 0;
  const void* device = nullptr;
};

/// As in BLAS, C is not read when beta is 0, nor A and B when alpha is 0. C may be D.
struct GemmCall {
  GemmProblem problem;
  const void* a = nullptr;
  const void* b = nullptr;
  const void* c = nullptr;
  void* d = nullptr;
  const void* bias = nullptr;  ///< optional
  Scalar alpha{1, nullptr};
  Scalar beta;
  Stream stream = nullptr;

  static constexpr OpTraits kTraits{.only_in_pytorch = false,
                                    .is_matrix_product = true,
                                    .uses_scratch_setting = true,
                                    .has_worst_case = true,
                                    .epilogue = {"bias", "beta"}};

  static GemmCall parse(Fields& f, DType type);
  [[nodiscard]] CallInfo info() const;
  void write_key(KeyWriter& key) const;
  void write_problem(KeyWriter& key) const;
  [[nodiscard]] Work vendor_work(const Rates& rates) const;
  bool halve();
  [[nodiscard]] bool is_repeatable() const;
  [[nodiscard]] double finish(double sum) const { return activated(problem.activation, sum); }
  bool use_vendor_math(VendorMath math);
};

/// A call on packed matrices, as a Linear layer makes it: A and B contiguous along k. It has no buffers yet.
GemmCall packed_gemm(DType type, std::int64_t m, std::int64_t n, std::int64_t k, std::int64_t batch = 1);

/// Clears the strides that no element uses, so that they cannot spoil the alignment or split a table key.
void drop_unused_strides(GemmProblem& problem);

/// The addresses that one of the call's matrices covers, over `batch` of them.
Span span_of(const void* base, const Strides& strides, DType type, std::int64_t rows, std::int64_t cols,
             std::int64_t batch);

double least_bytes(const GemmProblem& problem);

constexpr bool accumulates_in_f16(VendorMath math) {
  return math == VendorMath::f16 || math == VendorMath::f16_pedantic;
}

constexpr Strides transposed(const Strides& s) { return {s.col, s.row, s.batch}; }

/// The same product with the roles of A and B exchanged. It writes the same memory.
constexpr GemmCall transposed(const GemmCall& call) {
  GemmCall t = call;
  t.a = call.b;
  t.b = call.a;
  t.problem.m = call.problem.n;
  t.problem.n = call.problem.m;
  t.problem.a = call.problem.b;
  t.problem.b = call.problem.a;
  t.problem.c = transposed(call.problem.c);
  t.problem.d = transposed(call.problem.d);
  t.problem.bias = transposed(call.problem.bias);
  return t;
}

}  // namespace cmpshim
