// An ordinary cuBLAS program, which knows nothing of cmpshim. For each "TYPE M N K" on its command line it multiplies
// random matrices as a Linear layer does, and prints the error against float64. It exits with 77 if there is no GPU.
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

void check(int status, const char* what) {
  if (status != 0) throw std::runtime_error(std::string(what) + " failed with status " + std::to_string(status));
}

template <class T>
std::shared_ptr<void> upload(const std::vector<T>& values) {
  void* data = nullptr;
  check(cudaMalloc(&data, values.size() * sizeof(T)), "cudaMalloc");
  check(cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyDefault), "cudaMemcpy");
  return {data, cudaFree};
}

template <class T>
double error_of_product(cublasHandle_t handle, cudaDataType type, std::size_t m, std::size_t n, std::size_t k) {
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<T> input(m * k);
  std::vector<T> weights(n * k);
  std::vector<T> output(m * n);
  for (T& value : input) value = T(uniform(random));
  for (T& value : weights) value = T(uniform(random));

  const auto x = upload(input);
  const auto w = upload(weights);
  const auto y = upload(output);
  const float one = 1;
  const float zero = 0;
  check(cublasGemmEx_64(handle, CUBLAS_OP_T, CUBLAS_OP_N, static_cast<int64_t>(n), static_cast<int64_t>(m),
                        static_cast<int64_t>(k), &one, w.get(), type, static_cast<int64_t>(k), x.get(), type,
                        static_cast<int64_t>(k), &zero, y.get(), type, static_cast<int64_t>(n), CUBLAS_COMPUTE_32F,
                        CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
  check(cudaMemcpy(output.data(), y.get(), output.size() * sizeof(T), cudaMemcpyDefault), "cudaMemcpy");

  double errors = 0;
  double values = 0;
  for (int sample = 0; sample < 2000; ++sample) {
    const std::size_t i = random() % m;
    const std::size_t j = random() % n;
    double exact = 0;
    for (std::size_t p = 0; p < k; ++p)
      exact += double{static_cast<float>(input[i * k + p])} * static_cast<float>(weights[j * k + p]);
    errors += std::pow(static_cast<float>(output[i * n + j]) - exact, 2);
    values += exact * exact;
  }
  return std::sqrt(errors / values);
}

}  // namespace

int main(int argc, char** argv) try {
  int devices = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&devices); error != cudaSuccess) {
    std::printf("%s\n", cudaGetErrorString(error));
    return 77;
  }
  cublasHandle_t handle = nullptr;
  check(cublasCreate(&handle), "cublasCreate");
  for (int i = 1; i + 3 < argc; i += 4) {
    const std::string type = argv[i];
    const std::size_t m = std::stoul(argv[i + 1]);
    const std::size_t n = std::stoul(argv[i + 2]);
    const std::size_t k = std::stoul(argv[i + 3]);
    std::printf("%.1e\n", type == "f16"    ? error_of_product<__half>(handle, CUDA_R_16F, m, n, k)
                          : type == "bf16" ? error_of_product<__nv_bfloat16>(handle, CUDA_R_16BF, m, n, k)
                                           : error_of_product<float>(handle, CUDA_R_32F, m, n, k));
  }
  cublasDestroy(handle);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
