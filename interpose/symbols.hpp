// The one list of intercepted symbols. The exports, the preload's slots and the core's entries all follow from it.
#pragma once

// X(library, symbol, number of arguments, decoder)
// clang-format off
#define CMPSHIM_LIBRARY_SYMBOLS(X)                                                               \
  X(cublas, cublasGemmEx,                     19, cublas::gemm_ex<int>)                          \
  X(cublas, cublasGemmEx_64,                  19, cublas::gemm_ex<int64_t>)                      \
  X(cublas, cublasGemmBatchedEx,              20, cublas::gemm_batched_ex<int>)                  \
  X(cublas, cublasGemmBatchedEx_64,           20, cublas::gemm_batched_ex<int64_t>)              \
  X(cublas, cublasGemmStridedBatchedEx,       23, cublas::gemm_strided_ex<int>)                  \
  X(cublas, cublasGemmStridedBatchedEx_64,    23, cublas::gemm_strided_ex<int64_t>)              \
  X(cublas, cublasSgemmEx,                    17, cublas::sgemm_ex<int>)                         \
  X(cublas, cublasSgemmEx_64,                 17, cublas::sgemm_ex<int64_t>)                     \
  X(cublas, cublasSgemm_v2,                   14, cublas::gemm<float, int>)                      \
  X(cublas, cublasSgemm_v2_64,                14, cublas::gemm<float, int64_t>)                  \
  X(cublas, cublasSgemmBatched,               15, cublas::gemm_batched<float, int>)              \
  X(cublas, cublasSgemmBatched_64,            15, cublas::gemm_batched<float, int64_t>)          \
  X(cublas, cublasSgemmStridedBatched,        18, cublas::gemm_strided<float, int>)              \
  X(cublas, cublasSgemmStridedBatched_64,     18, cublas::gemm_strided<float, int64_t>)          \
  X(cublas, cublasHgemm,                      14, cublas::gemm<__half, int>)                     \
  X(cublas, cublasHgemm_64,                   14, cublas::gemm<__half, int64_t>)                 \
  X(cublas, cublasHgemmBatched,               15, cublas::gemm_batched<__half, int>)             \
  X(cublas, cublasHgemmBatched_64,            15, cublas::gemm_batched<__half, int64_t>)         \
  X(cublas, cublasHgemmStridedBatched,        18, cublas::gemm_strided<__half, int>)             \
  X(cublas, cublasHgemmStridedBatched_64,     18, cublas::gemm_strided<__half, int64_t>)         \
  X(cublas, cublasSgemv_v2,                   12, cublas::gemv<int>)                             \
  X(cublas, cublasSgemv_v2_64,                12, cublas::gemv<int64_t>)                         \
  X(cublas, cublasSgemvBatched,               13, cublas::gemv_batched<int>)                     \
  X(cublas, cublasSgemvBatched_64,            13, cublas::gemv_batched<int64_t>)                 \
  X(cublas, cublasSgemvStridedBatched,        16, cublas::gemv_strided<int>)                     \
  X(cublas, cublasSgemvStridedBatched_64,     16, cublas::gemv_strided<int64_t>)                 \
  X(cublaslt, cublasLtMatmul,                 16, cublaslt::matmul)                              \
  X(cublaslt, cublasLtMatmulAlgoGetHeuristic, 10, cublaslt::search)                              \
  X(cudnn, cudnnBackendCreateDescriptor,       2, cudnn::create)                                 \
  X(cudnn, cudnnBackendDestroyDescriptor,      1, cudnn::destroy)                                \
  X(cudnn, cudnnBackendSetAttribute,           5, cudnn::set_attribute)                          \
  X(cudnn, cudnnBackendGetAttribute,           6, cudnn::get_attribute)                          \
  X(cudnn, cudnnBackendFinalize,               1, cudnn::finalize)                               \
  X(cudnn, cudnnBackendExecute,                3, cudnn::execute)                                \
  X(cudnn, cudnnConvolutionForward,           13, cudnn::forward)                                \
  X(cudnn, cudnnConvolutionBackwardData,      13, cudnn::backward_data)                          \
  X(cudnn, cudnnConvolutionBackwardFilter,    13, cudnn::backward_filter)                        \
  X(cudnn, cudnnConvolutionBiasActivationForward, 18, cudnn::bias_activation)

#define CMPSHIM_CORE_SYMBOLS(X)                                                                  \
  CMPSHIM_LIBRARY_SYMBOLS(X)                                                                     \
  X(driver, cuModuleLoad,                      2, driver::module_from_file)                      \
  X(driver, cuModuleLoadData,                  2, driver::module_from_memory)                    \
  X(driver, cuModuleLoadDataEx,                5, driver::module_with_options)                   \
  X(driver, cuModuleLoadFatBinary,             2, driver::module_from_fat_binary)                \
  X(driver, cuLibraryLoadData,                 8, driver::library_from_memory)                   \
  X(driver, cuLibraryLoadFromFile,             8, driver::library_from_file)

// The preload answers the last two by itself.
#define CMPSHIM_SYMBOLS(X)                                                                       \
  CMPSHIM_CORE_SYMBOLS(X) X(driver, cuGetProcAddress, 4, none) X(driver, cuGetProcAddress_v2, 5, none)

// X(copy, soname, ...) for each major version of a library. A symbol's version node is its library's soname, and each
// also stands in preload/exports.map. The driver's symbols are not exported.
#define CMPSHIM_COPIES_cublas(X, ...)                                                            \
  X(cublas13, "libcublas.so.13", __VA_ARGS__)                                                    \
  X(cublas12, "libcublas.so.12", __VA_ARGS__)
#define CMPSHIM_COPIES_cublaslt(X, ...)                                                          \
  X(cublaslt13, "libcublasLt.so.13", __VA_ARGS__)                                                \
  X(cublaslt12, "libcublasLt.so.12", __VA_ARGS__)
#define CMPSHIM_COPIES_cudnn(X, ...) X(cudnn9, "libcudnn.so.9", __VA_ARGS__)
#define CMPSHIM_COPIES_driver(X, ...) X(driver, "libcuda.so.1", __VA_ARGS__)
#define CMPSHIM_COPIES(X)                                                                        \
  CMPSHIM_COPIES_cublas(X, cublas) CMPSHIM_COPIES_cublaslt(X, cublaslt)                          \
  CMPSHIM_COPIES_cudnn(X, cudnn) CMPSHIM_COPIES_driver(X, driver)

// A parameter list of so many words, or with no T, the names in it.
#define CMPSHIM_WORDS_1(T) T a0
#define CMPSHIM_WORDS_2(T) T a0, T a1
#define CMPSHIM_WORDS_3(T) T a0, T a1, T a2
#define CMPSHIM_WORDS_4(T) CMPSHIM_WORDS_3(T), T a3
#define CMPSHIM_WORDS_5(T) CMPSHIM_WORDS_3(T), T a3, T a4
#define CMPSHIM_WORDS_6(T) CMPSHIM_WORDS_5(T), T a5
#define CMPSHIM_WORDS_8(T) CMPSHIM_WORDS_6(T), T a6, T a7
#define CMPSHIM_WORDS_10(T) CMPSHIM_WORDS_6(T), T a6, T a7, T a8, T a9
#define CMPSHIM_WORDS_12(T) CMPSHIM_WORDS_10(T), T a10, T a11
#define CMPSHIM_WORDS_13(T) CMPSHIM_WORDS_12(T), T a12
#define CMPSHIM_WORDS_14(T) CMPSHIM_WORDS_13(T), T a13
#define CMPSHIM_WORDS_15(T) CMPSHIM_WORDS_14(T), T a14
#define CMPSHIM_WORDS_16(T) CMPSHIM_WORDS_15(T), T a15
#define CMPSHIM_WORDS_17(T) CMPSHIM_WORDS_16(T), T a16
#define CMPSHIM_WORDS_18(T) CMPSHIM_WORDS_17(T), T a17
#define CMPSHIM_WORDS_19(T) CMPSHIM_WORDS_18(T), T a18
#define CMPSHIM_WORDS_20(T) CMPSHIM_WORDS_19(T), T a19
#define CMPSHIM_WORDS_23(T) CMPSHIM_WORDS_20(T), T a20, T a21, T a22
// clang-format on
