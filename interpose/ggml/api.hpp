// What we know of ggml's CUDA back end. A mangled name spells out a function's parameters, so a version that changes
// them is simply not found.
#pragma once

#include <array>

#include "shim/types.hpp"

namespace cmpshim::ggml {

// NOLINTNEXTLINE(performance-enum-size)
enum class Type : std::int32_t { f32 = 0, f16 = 1, q4_0 = 2, iq4_xs = 23, iq1_m = 29 };

/// ggml_tensor. Axis 0 is the innermost.
struct Tensor {
  Type type = Type::f32;
  void* buffer = nullptr;
  std::array<std::int64_t, 4> sizes{1, 1, 1, 1};
  std::array<std::int64_t, 4> steps{4, 4, 4, 4};  ///< in bytes
  std::int32_t operation = 0;
  std::array<std::uint32_t, 16> options{};
  std::int32_t flags = 0;
  std::array<const Tensor*, 10> inputs{};
  const Tensor* viewed = nullptr;
  std::size_t view_offset = 0;
  char* data = nullptr;
  std::array<char, 80> rest{};
};

/// The start of ggml_backend_cuda_context. What follows differs between versions.
struct Backend {
  int device;
};

/// ggml_cuda_pool: temporary memory for one stream. It is a stack that never shrinks, so a captured graph may use it.
struct Pool {
  const void* const* methods;
};

/// To fp16, from so many contiguous elements.
using Convert = void (*)(const void* from, void* to, std::int64_t elements, Stream);
/// To packed fp16, from four axes whose steps are in blocks.
using ConvertStrided = void (*)(const void* from, void* to, std::int64_t, std::int64_t, std::int64_t, std::int64_t,
                                std::int64_t, std::int64_t, std::int64_t, Stream);

using Operation = void (*)(Backend*, Tensor* out);

/// ggml's vector kernel of attention uses no tensor cores. For fp16 keys and values it has these sizes of head.
inline constexpr std::array kVectorHeads{64, 128, 256};
inline constexpr char kVectorSymbol[] =
    "_Z33ggml_cuda_flash_attn_ext_vec_caseILi%dEL9ggml_type1ELS0_1EEvR25ggml_backend_cuda_contextP11ggml_tensor";
/// Until November 2025 that kernel multiplied in fp16, and could overflow. This function came in December.
inline constexpr char kAfterSafeVectors[] = "_Z17ggml_cuda_op_fillR25ggml_backend_cuda_contextP11ggml_tensor";

// X(member, result, parameters, symbol)
// clang-format off
#define CMPSHIM_GGML_FUNCTIONS(X)                                                                                      \
  X(tensor_overhead, std::size_t, (), "ggml_tensor_overhead")                                                          \
  X(data_of, void*, (const Tensor*), "ggml_get_data")                                                                  \
  X(elements_of, std::int64_t, (const Tensor*), "ggml_nelements")                                                      \
  X(block_bytes, std::size_t, (Type), "ggml_type_size")                                                                \
  X(block_elements, std::int64_t, (Type), "ggml_blck_size")                                                            \
  X(converter, Convert, (Type), "_Z21ggml_get_to_fp16_cuda9ggml_type")                                                 \
  X(strided_converter, ConvertStrided, (Type), "_Z24ggml_get_to_fp16_nc_cuda9ggml_type")                               \
  X(sum, void, (Backend*, Tensor*), "_Z16ggml_cuda_op_sumR25ggml_backend_cuda_contextP11ggml_tensor")                  \
  X(allocate, char*, (Pool*, std::size_t, std::size_t*), "_ZN18ggml_cuda_pool_vmm5allocEmPm")                          \
  X(release, void, (Pool*, void*, std::size_t), "_ZN18ggml_cuda_pool_vmm4freeEPvm")

// ggml calls these through addresses that the loader fills in. hooks.cpp has a function of each member's name.
#define CMPSHIM_GGML_HOOKS(X)                                                                                          \
  X(queue_sum, void, (Pool*, const float*, float*, std::int64_t, Stream),                                              \
    "_Z12sum_f32_cudaR14ggml_cuda_poolPKfPflP11CUstream_st")                                                           \
  X(delete_pool, void, (Pool*), "_ZN18ggml_cuda_pool_vmmD0Ev")                                                         \
  X(multiply, void, (Backend*, const Tensor*, const Tensor*, const Tensor*, Tensor*),                                  \
    "_Z19ggml_cuda_mul_mat_qR25ggml_backend_cuda_contextPK11ggml_tensorS3_S3_PS1_")                                    \
  X(multiply_fused, void, (Backend*, const Tensor*, const Tensor*, const Tensor*, Tensor*, const void*),               \
    "_Z19ggml_cuda_mul_mat_qR25ggml_backend_cuda_contextPK11ggml_tensorS3_S3_PS1_PK29ggml_cuda_mm_fusion_args_host")   \
  X(should_fuse, bool, (Type, int, std::int64_t, std::int64_t, std::int64_t, int),                                     \
    "_Z33ggml_cuda_mmq_fusion_is_efficient9ggml_type9ggml_precllli")                                                   \
  X(attend, void, (Backend*, Tensor*), "_Z24ggml_cuda_flash_attn_extR25ggml_backend_cuda_contextP11ggml_tensor")
// clang-format on

/// ggml's own functions. One that this version lacks is null.
struct Api {
#define CMPSHIM_MEMBER(member, Result, parameters, symbol) Result(*member) parameters = nullptr;
  CMPSHIM_GGML_FUNCTIONS(CMPSHIM_MEMBER)
  CMPSHIM_GGML_HOOKS(CMPSHIM_MEMBER)
#undef CMPSHIM_MEMBER

  std::array<Operation, kVectorHeads.size()> attend_by_vectors{};
  const void* const* pool_methods = nullptr;  ///< of the kind of pool that `allocate` serves
  /// Ollama's own. It is set while a graph with no real addresses is run, to measure the memory that it needs.
  const bool* is_measuring = nullptr;
};

}  // namespace cmpshim::ggml
