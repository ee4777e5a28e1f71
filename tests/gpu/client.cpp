#include "tests/gpu/client.hpp"

#include <atomic>

#include "shim/dispatch/candidate.hpp"
#include "shim/dispatch/verify.hpp"

namespace cmpshim::test {
namespace {

constexpr std::size_t kWorkspaceBytes = std::size_t{4} << 20;
std::atomic<int> calls = 0;

struct CallCount : testing::Environment {
  void TearDown() override { std::printf("calls made: %d\n", calls.load()); }
};

const auto* const kCallCount = testing::AddGlobalTestEnvironment(new CallCount);

bool along_k(const Strides& s, std::int64_t k) { return s.col == 1 && s.row >= k; }

}  // namespace

Blas::Blas(const GemmCall& gemm)
    : call(gemm),
      op_a(along_k(gemm.problem.b, gemm.problem.k) ? CUBLAS_OP_T : CUBLAS_OP_N),
      op_b(along_k(gemm.problem.a, gemm.problem.k) ? CUBLAS_OP_N : CUBLAS_OP_T),
      m(static_cast<int>(gemm.problem.n)),
      n(static_cast<int>(gemm.problem.m)),
      k(static_cast<int>(gemm.problem.k)),
      batch(static_cast<int>(gemm.problem.batch)),
      lda(static_cast<int>(std::max(gemm.problem.b.row, gemm.problem.b.col))),
      ldb(static_cast<int>(std::max(gemm.problem.a.row, gemm.problem.a.col))),
      ldc(static_cast<int>(gemm.problem.d.row)),
      stride_a(gemm.problem.b.batch),
      stride_b(gemm.problem.a.batch),
      stride_c(gemm.problem.d.batch),
      a(gemm.b),
      b(gemm.a),
      c(gemm.d),
      input(cuda_type(gemm.problem.input)),
      output(cuda_type(gemm.problem.output)),
      compute(compute_type(gemm.problem.math)),
      half_alpha(gemm.alpha.value),
      half_beta(gemm.beta.value) {}

const void* Blas::scalar(const Scalar& value, const __half& half) const {
  if (value.device != nullptr) return value.device;
  return accumulates_in_f16(call.problem.math) ? static_cast<const void*>(&half) : &value.value;
}

Connection::Connection() : workspace_(allocate(kWorkspaceBytes)) {
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  check(cudaMemset(workspace_.get(), 0xff, kWorkspaceBytes));
  EXPECT_EQ(cublasCreate(&handle_), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(cublasLtCreate(&lt_), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(cublasSetStream(handle_, stream_), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(cublasSetWorkspace(handle_, workspace_.get(), kWorkspaceBytes), CUBLAS_STATUS_SUCCESS);
}

Connection::~Connection() {
  cublasLtDestroy(lt_);
  cublasDestroy(handle_);
  cudaStreamDestroy(stream_);
}

cublasHandle_t Connection::handle_for(const GemmCall& call) const {
  ++calls;
  cublasSetPointerMode(handle_, call.alpha.device != nullptr ? CUBLAS_POINTER_MODE_DEVICE : CUBLAS_POINTER_MODE_HOST);
  return handle_;
}

cublasStatus_t Connection::gemm_ex(const GemmCall& call) const {
  const Blas x(call);
  if (call.problem.pointer_arrays) {
    return cublasGemmBatchedEx(
        handle_for(call), x.op_a, x.op_b, x.m, x.n, x.k, x.alpha(), static_cast<const void* const*>(x.a), x.input,
        x.lda, static_cast<const void* const*>(x.b), x.input, x.ldb, x.beta(), static_cast<void* const*>(x.c), x.output,
        x.ldc, x.batch, x.compute, CUBLAS_GEMM_DEFAULT);
  }
  return cublasGemmStridedBatchedEx(handle_for(call), x.op_a, x.op_b, x.m, x.n, x.k, x.alpha(), x.a, x.input, x.lda,
                                    x.stride_a, x.b, x.input, x.ldb, x.stride_b, x.beta(), x.c, x.output, x.ldc,
                                    x.stride_c, x.batch, x.compute, CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t Connection::lt_matmul(const GemmCall& call) const {
  ++calls;
  const Blas x(call);
  LtMatmul lt(call);
  return cublasLtMatmul(lt_, &lt.description, x.alpha(), call.b, &lt.a, call.a, &lt.b, x.beta(), call.c, &lt.c, call.d,
                        &lt.d, nullptr, workspace_.get(), kWorkspaceBytes, stream_);
}

Bounds balanced_bounds(DType type) {
  return {typical_bound(Precision::balanced, type), type == DType::f32 ? 0x1p-8 : kBalancedErrorFactor};
}

}  // namespace cmpshim::test
