// The names and the layouts of ggml's CUDA back end, over the CPU's memory. Its own kernels only count their calls.
//
//   FUSION         the later signature of the product
//   LONG_NAMES     stable-diffusion.cpp's tensor, whose name is longer
//   OTHER_PRODUCT  a signature that no version has
//   OTHER_TENSOR   a tensor with one more member
//   OTHER_POOL     the pool of a card without virtual memory
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>

enum ggml_type { kF32, kF16, kQ8 = 8 };
enum ggml_prec { kDefault };
struct CUstream_st;
struct ggml_cuda_mm_fusion_args_host;

struct ggml_tensor {
  ggml_type type;
  void* buffer;
  std::int64_t sizes[4], steps[4];
  std::int32_t words[18];
  ggml_tensor* inputs[12];
#ifdef OTHER_TENSOR
  ggml_tensor* gradient;
  void* data;
  char rest[80];
#elif defined(LONG_NAMES)
  void* data;
  char rest[176];
#else
  void* data;
  char rest[80];
#endif
};

extern "C" {
bool reserving_graph;
int stock_calls, sums, vector_head;
std::size_t pool_bytes;
void* (*converter)(ggml_type type, bool strided);

std::size_t ggml_tensor_overhead() { return 32 + sizeof(ggml_tensor); }
void* ggml_get_data(const ggml_tensor* t) { return t->data; }
std::int64_t ggml_nelements(const ggml_tensor* t) { return t->sizes[0] * t->sizes[1] * t->sizes[2] * t->sizes[3]; }
std::size_t ggml_type_size(ggml_type type) { return type == kF32 ? 4 : type == kF16 ? 2 : 34; }
std::int64_t ggml_blck_size(ggml_type type) { return type >= kQ8 ? 32 : 1; }
}

void* ggml_get_to_fp16_cuda(ggml_type type) { return converter(type, false); }
void* ggml_get_to_fp16_nc_cuda(ggml_type type) { return converter(type, true); }

struct ggml_cuda_pool {
  virtual ~ggml_cuda_pool() = default;
  virtual void* alloc(std::size_t bytes, std::size_t* given) = 0;
  virtual void free(void* memory, std::size_t bytes) = 0;
};

/// It takes its growth from the emulator's free memory. Each block is the sanitizer's own, so that overruns show.
struct ggml_cuda_pool_vmm : ggml_cuda_pool {
  std::size_t used = 0;

  static void operator delete(void* /*kept*/) {}

  static void resize(std::size_t bytes) {
    const std::size_t all = std::strtoull(std::getenv("EMULATED_FREE"), nullptr, 10) + pool_bytes;
    if (bytes > all) std::abort();
    setenv("EMULATED_FREE", std::to_string(all - (pool_bytes = bytes)).c_str(), 1);
  }

  ~ggml_cuda_pool_vmm() override {
    if (used != 0) std::abort();
    resize(0);
  }

  void* alloc(std::size_t bytes, std::size_t* given) override {
    used += * given = bytes + 128;
    if (used > pool_bytes) resize(used);
    return std::malloc(bytes);
  }

  void free(void* memory, std::size_t bytes) override {
    used -= bytes;
    std::free(memory);
  }
};

struct OtherPool : ggml_cuda_pool_vmm {};

struct ggml_backend_cuda_context {
  int device;
  ggml_cuda_pool* pool;
};
using Backend = ggml_backend_cuda_context;

void sum_f32_cuda(ggml_cuda_pool&, const float*, float*, std::int64_t, CUstream_st*) { ++sums; }

/// Its stream is the back end's address.
void ggml_cuda_op_sum(Backend& backend, ggml_tensor* out) {
  sum_f32_cuda(*backend.pool, static_cast<float*>(out->inputs[0]->data), static_cast<float*>(out->data),
               ggml_nelements(out->inputs[0]), reinterpret_cast<CUstream_st*>(&backend));
}

#if defined(FUSION)
#define LAST_PARAMETER , const ggml_cuda_mm_fusion_args_host* last
#define LAST_ARGUMENT , static_cast<const ggml_cuda_mm_fusion_args_host*>(fusion)
bool ggml_cuda_mmq_fusion_is_efficient(ggml_type, ggml_prec, std::int64_t, std::int64_t, std::int64_t, int) {
  return true;
}
extern "C" bool fuses(int rows, int tokens, int matrices) {
  return ggml_cuda_mmq_fusion_is_efficient(kQ8, kDefault, rows, tokens, matrices, 0);
}
#elif defined(OTHER_PRODUCT)
#define LAST_PARAMETER , float
#define LAST_ARGUMENT , 1
#else
#define LAST_PARAMETER
#define LAST_ARGUMENT
#endif

/// Ollama's pool throws where ggml's aborts.
void ggml_cuda_mul_mat_q(Backend&, const ggml_tensor*, const ggml_tensor*, const ggml_tensor*,
                         ggml_tensor* LAST_PARAMETER) {
  ++stock_calls;
  if (reserving_graph) throw std::bad_alloc();
}

void ggml_cuda_flash_attn_ext(Backend&, ggml_tensor*) { ++stock_calls; }

/// This version lacks heads of 256.
template <int head, ggml_type, ggml_type>
void ggml_cuda_flash_attn_ext_vec_case(Backend& backend, ggml_tensor*) {
  if (static_cast<ggml_cuda_pool_vmm*>(backend.pool)->used != 0) std::abort();
  vector_head = head;
}
template void ggml_cuda_flash_attn_ext_vec_case<64, kF16, kF16>(Backend&, ggml_tensor*);
template void ggml_cuda_flash_attn_ext_vec_case<128, kF16, kF16>(Backend&, ggml_tensor*);
#ifndef FP16_VECTORS
void ggml_cuda_op_fill(Backend&, ggml_tensor*) {}
#endif

extern "C" {
Backend* ggml_backend_cuda_init(int device) {
#ifdef OTHER_POOL
  return new Backend{device, new OtherPool};
#else
  return new Backend{device, new ggml_cuda_pool_vmm};
#endif
}

/// At the same address, as an allocator is apt to give it.
void renew_pool(Backend* backend) {
  delete backend->pool;
  backend->pool = new (backend->pool) ggml_cuda_pool_vmm;
}

void product(Backend* backend, ggml_tensor* out, const void* fusion) try {
  ggml_cuda_mul_mat_q(*backend, out->inputs[0], out->inputs[1], out->inputs[2], out LAST_ARGUMENT);
} catch (const std::bad_alloc&) {
}

void attention(Backend* backend, ggml_tensor* out) { ggml_cuda_flash_attn_ext(*backend, out); }
void sum(Backend* backend, ggml_tensor* out) { ggml_cuda_op_sum(*backend, out); }
}
