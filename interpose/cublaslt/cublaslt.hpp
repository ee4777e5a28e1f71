// cublasLtMatmul.
#pragma once

#include <cublasLt.h>

#include <optional>

#include "interpose/core_abi.hpp"
#include "shim/ops/gemm.hpp"

namespace cmpshim::cublaslt {

struct Arguments {
  cublasLtHandle_t handle;
  cublasLtMatmulDesc_t description;
  const void* alpha;
  const void* a;
  cublasLtMatrixLayout_t a_layout;
  const void* b;
  cublasLtMatrixLayout_t b_layout;
  const void* beta;
  const void* c;
  cublasLtMatrixLayout_t c_layout;
  void* d;
  cublasLtMatrixLayout_t d_layout;
  const cublasLtMatmulAlgo_t* algo;
  void* workspace;
  std::size_t workspace_size;
  cudaStream_t stream;
};

inline Arguments matmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description, const void* alpha, const void* a,
                        cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                        const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                        cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo, void* workspace,
                        std::size_t workspace_size, cudaStream_t stream) {
  return {handle, description, alpha, a,        a_layout, b,         b_layout,       beta,
          c,      c_layout,    d,     d_layout, algo,     workspace, workspace_size, stream};
}

/// A search for an algorithm. Its preference is the only place where a caller can forbid sums in the output's type.
struct Search {
  cublasLtMatmulDesc_t description;
  cublasLtMatmulPreference_t preference;
};

inline Search search(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description, cublasLtMatrixLayout_t /*a*/,
                     cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                     cublasLtMatmulPreference_t preference, int /*wanted*/,
                     cublasLtMatmulHeuristicResult_t* /*results*/, int* /*found*/) {
  return {description, preference};
}

struct Functions {
  decltype(&cublasLtMatmulDescGetAttribute) get;
  decltype(&cublasLtMatrixLayoutGetAttribute) get_layout;
  decltype(&cublasLtMatmulDescSetAttribute) set;
  decltype(&cublasLtMatmulDescCreate) create;
  decltype(&cublasLtMatmulDescDestroy) destroy;
  decltype(&cublasLtGetProperty) get_property;
  decltype(&cublasLtMatmulAlgoCheck) check_algorithm;
  decltype(&cublasLtMatmulPreferenceGetAttribute) get_preference;

  static Functions find(void* library);
  [[nodiscard]] bool is_complete() const;
};

/// Nothing for a call that is invalid, empty, or of a kind that we do not handle. Descriptors are opaque and may live
/// on the caller's stack, so they are read through the vendor's getters.
std::optional<GemmCall> to_gemm(const Functions& functions, const Arguments& arguments);

/// Whether the work space is sound, and the caller's algorithm, if it names one, suits that and the call.
bool vendor_accepts(const Functions& functions, const Arguments& arguments);

/// A hash of what decides an ordinary call's table key, from a third of the getters that `to_gemm` needs. 0 if there
/// is none.
std::uint64_t fast_hash(const Functions& functions, const Arguments& arguments);

bool forbids_reduced_precision(const Functions& functions, const Search& search);

int intercept(const InterceptedCall& intercepted, const Arguments& arguments);
int intercept(const InterceptedCall& intercepted, const Search& search);

}  // namespace cmpshim::cublaslt
