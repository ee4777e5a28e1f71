// A plug-in that calls cuBLAS as ggml does: fp16 sums, batches through arrays of pointers in which heads share a
// matrix, and all of it captured into a graph.
#include <cublas_v2.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <vector>

namespace {

constexpr int kRows = 96;
constexpr int kDepth = 64;
constexpr int kHeads = 8;
constexpr int kSharing = 4;

template <class T>
T* upload(const std::vector<T>& values) {
  void* data = nullptr;
  cudaMalloc(&data, values.size() * sizeof(T));
  cudaMemcpy(data, static_cast<const void*>(values.data()), values.size() * sizeof(T), cudaMemcpyDefault);
  return static_cast<T*>(data);
}

std::vector<__half> small_integers(int count, int seed) {
  std::vector<__half> values(count);
  for (int i = 0; i < count; ++i) values[i] = static_cast<float>((i * seed + i / 7) % 5 - 2);
  return values;
}

}  // namespace

/// Returns the number of wrong outputs, or -1 after a failed call.
extern "C" int count_wrong_outputs(int tokens, int captured) {
  const std::vector<__half> keys = small_integers(kHeads / kSharing * kRows * kDepth, 3);
  const std::vector<__half> queries = small_integers(kHeads * tokens * kDepth, 11);
  std::vector<__half> scores(kHeads * tokens * kRows);
  __half* const a = upload(keys);
  __half* const b = upload(queries);
  __half* const c = upload(scores);
  std::vector<void*> pointers(3 * kHeads);
  for (int head = 0; head < kHeads; ++head) {
    pointers[head] = a + head / kSharing * kRows * kDepth;
    pointers[kHeads + head] = b + head * tokens * kDepth;
    pointers[2 * kHeads + head] = c + head * tokens * kRows;
  }
  void** const arrays = upload(pointers);

  cudaStream_t stream = nullptr;
  cublasHandle_t handle = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  const __half one = 1.0F;
  const __half zero = 0.0F;
  int status = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  status |= cudaDeviceSynchronize();
  status |= cublasCreate(&handle);
  status |= cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH);
  status |= cublasSetStream(handle, stream);
  if (captured != 0) status |= cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
  status |= cublasGemmBatchedEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, kRows, tokens, kDepth, &one, arrays, CUDA_R_16F,
                                kDepth, arrays + kHeads, CUDA_R_16F, kDepth, &zero, arrays + 2 * kHeads, CUDA_R_16F,
                                kRows, kHeads, CUBLAS_COMPUTE_16F, CUBLAS_GEMM_DEFAULT_TENSOR_OP);
  if (captured != 0) {
    status |= cudaStreamEndCapture(stream, &graph);
    status |= cudaGraphInstantiate(&runnable, graph);
    status |= cudaGraphLaunch(runnable, stream);
  }
  status |= cudaStreamSynchronize(stream);
  status |= cudaMemcpy(scores.data(), c, scores.size() * sizeof(__half), cudaMemcpyDefault);

  int wrong = 0;
  for (int at = 0; at < kHeads * tokens * kRows; ++at) {
    const int key = at / (tokens * kRows) / kSharing * kRows + at % kRows;
    float exact = 0;
    for (int k = 0; k < kDepth; ++k)
      exact += static_cast<float>(keys[key * kDepth + k]) * static_cast<float>(queries[at / kRows * kDepth + k]);
    wrong += static_cast<float>(scores[at]) == exact ? 0 : 1;
  }
  return status == 0 ? wrong : -1;
}
