// An ordinary cuBLAS program's view of a GemmCall. The tests in this folder know nothing of the shim: test_gpu_calls.py
// runs them under the preload, and reads from the report who took each call.
#pragma once

#include <cublas_v2.h>

#include "kernels/device/runtime.hpp"
#include "tests/support/gemm_fixture.hpp"
#include "tests/support/kernel_test.hpp"
#include "tests/support/lt_matmul.hpp"

namespace cmpshim::test {

/// The arguments of a column-major call.
struct Blas {
  explicit Blas(const GemmCall& gemm);

  [[nodiscard]] const void* alpha() const { return scalar(call.alpha, half_alpha); }
  [[nodiscard]] const void* beta() const { return scalar(call.beta, half_beta); }

  GemmCall call;
  cublasOperation_t op_a, op_b;
  int m, n, k, batch, lda, ldb, ldc;
  long long stride_a, stride_b, stride_c;
  const void* a;
  const void* b;
  void* c;
  cudaDataType input, output;
  cublasComputeType_t compute;

 private:
  [[nodiscard]] const void* scalar(const Scalar& value, const __half& half) const;
  __half half_alpha, half_beta;
};

/// A handle on a stream of its own, which does not wait for the default stream.
class Connection {
 public:
  Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// Sets the pointer mode for `call`, and counts it.
  [[nodiscard]] cublasHandle_t handle_for(const GemmCall& call) const;

  [[nodiscard]] cublasStatus_t gemm_ex(const GemmCall& call) const;
  [[nodiscard]] cublasStatus_t lt_matmul(const GemmCall& call) const;
  [[nodiscard]] cudaStream_t stream() const { return stream_; }

 private:
  cublasHandle_t handle_ = nullptr;
  cublasLtHandle_t lt_ = nullptr;
  cudaStream_t stream_ = nullptr;
  std::shared_ptr<void> workspace_;
};

/// The graph of what `queue` puts on `stream`, captured in the mode that any other thread can break.
template <class F>
cudaGraphExec_t capture(cudaStream_t stream, F queue) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  queue();
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  return executable;
}

/// The promises of `balanced`.
Bounds balanced_bounds(DType type);

}  // namespace cmpshim::test
