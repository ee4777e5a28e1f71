// The host time and the allocations that the shim adds to a call that its table sends to the vendor. bench/run preloads
// libcmpshim.so and libidle_vendor.so.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "bench/allocations.hpp"
#include "bench/cudnn_client.hpp"

namespace {

constexpr int kSize = 2048;

void require(bool ok, const char* what) {
  if (!ok) throw std::runtime_error(what);
}

/// The first call is tuned against a vendor that takes no time, and so the vendor wins on any card.
template <class F>
void measure(const char* name, F call) {
  constexpr int kCalls = 50'000;
  call();
  require(cudaDeviceSynchronize() == cudaSuccess, "the call that tunes failed");
  std::array<double, 9> microseconds{};
  const std::size_t before = cmpshim::bench::allocations();
  for (double& round : microseconds) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) call();
    round = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / kCalls;
  }
  const std::size_t allocations =
      cmpshim::ceil_div(cmpshim::bench::allocations() - before, microseconds.size() * kCalls);
  std::ranges::sort(microseconds);
  std::printf("| %s | %.3f | %zu |\n", name, microseconds[microseconds.size() / 2], allocations);
}

}  // namespace

int main() try {
  auto* swallow = static_cast<bool*>(dlsym(RTLD_DEFAULT, "idle_vendor_swallows"));
  require(swallow != nullptr, "libidle_vendor.so is not preloaded");
  require(std::getenv("CMPSHIM_CACHE_DIR") != nullptr,
          "its tuning results are false: set CMPSHIM_CACHE_DIR to a spare folder");
  const std::vector<__half> values(std::size_t{kSize} * kSize, __half(0.125F));
  std::array<void*, 2> buffers{};
  for (void*& buffer : buffers) {
    require(cudaMalloc(&buffer, values.size() * 2) == cudaSuccess, "no GPU, or no memory on it");
    cudaMemcpy(buffer, values.data(), values.size() * 2, cudaMemcpyDefault);
  }
  void* const in = buffers[0];
  void* const out = buffers[1];
  const float one = 1;
  const float zero = 0;

  using cmpshim::bench::CudnnClient;
  const CudnnClient cudnn(nullptr);
  constexpr cmpshim::ConvAxis kAxis{.in = 128, .out = 128, .filter = 3, .pad = 1};
  const cmpshim::ConvCall conv{{.in_channels = 64, .out_channels = 64, .axis = {{}, kAxis, kAxis}}, in, in, out};
  auto* const plan = cudnn.plan(conv);
  auto* pack = CudnnClient::bind(CudnnClient::make(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR), conv, in);

  cublasHandle_t handle = nullptr;
  require(cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS, "cublasCreate failed");
  *swallow = true;
  std::printf("\n| call that the table sends to the vendor | added microseconds | allocations |\n|---|---|---|\n");
  measure("cublasGemmEx", [&] {
    return cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, kSize, kSize, kSize, &one, in, CUDA_R_16F, kSize, in,
                        CUDA_R_16F, kSize, &zero, out, CUDA_R_16F, kSize, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  });

  // As PyTorch makes it for a Linear layer: a bias, and one layout for both C and D.
  cublasLtMatmulDesc_t description = nullptr;
  std::array<cublasLtMatrixLayout_t, 3> layouts{};
  const cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
  cublasLtMatmulDescCreate(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  cublasLtMatmulDescSetAttribute(description, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
  cublasLtMatmulDescSetAttribute(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, static_cast<const void*>(&in),
                                 sizeof in);
  for (auto& layout : layouts) cublasLtMatrixLayoutCreate(&layout, CUDA_R_16F, kSize, kSize, kSize);
  measure("cublasLtMatmul", [&] {
    return cublasLtMatmul(reinterpret_cast<cublasLtHandle_t>(handle), description, &one, in, layouts[0], in, layouts[1],
                          &zero, out, layouts[2], out, layouts[2], nullptr, nullptr, 0, nullptr);
  });

  measure("cudnnBackendExecute", [&] { cudnn.execute(plan, pack); });
  measure("the same with a new variant pack, as PyTorch calls it", [&] {
    cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack);
    cudnn.execute(plan, CudnnClient::bind(pack, conv, in));
    cudnnBackendDestroyDescriptor(pack);
  });
  measure("cudnnConvolutionForward", cudnn.legacy(conv));
} catch (const std::exception& error) {
  std::fprintf(stderr, "overhead: %s\n", error.what());
  return 1;
}
