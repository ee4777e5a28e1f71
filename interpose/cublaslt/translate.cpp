#include <algorithm>
#include <cstring>
#include <numeric>

#include "interpose/cublas/blas_terms.hpp"
#include "interpose/cublaslt/cublaslt.hpp"
#include "interpose/raw_args.hpp"
#include "interpose/vendor_functions.hpp"

namespace cmpshim::cublaslt {
namespace {

/// CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, which older headers and libraries lack. 0 is strided.
constexpr auto kBatchMode = static_cast<cublasLtMatrixLayoutAttribute_t>(8);

/// Reads attributes, and remembers whether any failed.
template <class Getter, class Descriptor>
struct Reader {
  Getter getter;
  Descriptor descriptor;
  bool ok = true;

  template <class T, class Attribute>
  T get(Attribute attribute) {
    T value{};
    std::size_t written = 0;
    ok = ok && descriptor != nullptr &&
         getter(descriptor, attribute, &value, sizeof value, &written) == CUBLAS_STATUS_SUCCESS;
    return value;
  }
};

template <class Getter, class Descriptor>
Reader(Getter, Descriptor) -> Reader<Getter, Descriptor>;

struct Layout {
  blas::Matrix matrix;
  std::int32_t batch;
  bool column_major;
};

std::optional<Layout> read_layout(const Functions& functions, cublasLtMatrixLayout_t descriptor, const void* data) {
  Reader reader{functions.get_layout, descriptor};
  const auto type = reader.get<cudaDataType>(CUBLASLT_MATRIX_LAYOUT_TYPE);
  const auto order = reader.get<std::int32_t>(CUBLASLT_MATRIX_LAYOUT_ORDER);
  const auto rows = reader.get<std::int64_t>(CUBLASLT_MATRIX_LAYOUT_ROWS);
  const auto cols = reader.get<std::int64_t>(CUBLASLT_MATRIX_LAYOUT_COLS);
  const auto leading = reader.get<std::int64_t>(CUBLASLT_MATRIX_LAYOUT_LD);
  const auto batch = reader.get<std::int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
  const auto stride = batch > 1 ? reader.get<std::int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) : 0;
  const auto plane_offset = reader.get<std::int64_t>(CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET);
  if (!reader.ok || plane_offset != 0 || reader.get<std::uint32_t>(kBatchMode) != 0) return std::nullopt;

  // No element of a single line uses the leading dimension, and Inductor leaves it 0 there.
  if (order == CUBLASLT_ORDER_COL && (leading >= rows || (cols == 1 && leading == 0)))
    return Layout{{data, type, rows, cols, {1, std::max(leading, rows), stride}}, batch, true};
  if (order == CUBLASLT_ORDER_ROW && (leading >= cols || (rows == 1 && leading == 0)))
    return Layout{{data, type, rows, cols, {std::max(leading, cols), 1, stride}}, batch, false};
  return std::nullopt;
}

struct Epilogue {
  bool bias;
  Activation activation;
};

std::optional<Epilogue> epilogue_of(std::uint32_t value) {
  const bool bias = (value & CUBLASLT_EPILOGUE_BIAS) != 0;
  switch (value) {
    case CUBLASLT_EPILOGUE_DEFAULT:
    case CUBLASLT_EPILOGUE_BIAS:
      return Epilogue{bias, Activation::none};
    case CUBLASLT_EPILOGUE_RELU:
    case CUBLASLT_EPILOGUE_RELU_BIAS:
      return Epilogue{bias, Activation::relu};
    case CUBLASLT_EPILOGUE_GELU:
    case CUBLASLT_EPILOGUE_GELU_BIAS:
      return Epilogue{bias, Activation::gelu};
    default:
      return std::nullopt;
  }
}

/// An attribute that this version of the library lacks counts as not set.
template <class T, class DescriptionReader>
bool is_any_set(const DescriptionReader& reader, std::initializer_list<int> attributes) {
  return std::ranges::any_of(attributes, [&](int attribute) {
    return DescriptionReader(reader).template get<T>(static_cast<cublasLtMatmulDescAttributes_t>(attribute)) != T{};
  });
}

template <class DescriptionReader>
bool has_no_extras(DescriptionReader& reader) {
  // Older headers lack the scale modes, which are 31 to 35 and 37, and D_OUT_SCALE_POINTER, which is 36.
  if (is_any_set<std::int32_t>(reader, {31, 32, 33, 34, 35, 37}) ||
      is_any_set<std::int8_t>(reader, {CUBLASLT_MATMUL_DESC_FAST_ACCUM}) ||
      is_any_set<const void*>(
          reader, {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_POINTER,
                   CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_AMAX_POINTER, 36})) {
    return false;
  }
  for (const auto pointer : {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
                             CUBLASLT_MATMUL_DESC_C_SCALE_POINTER, CUBLASLT_MATMUL_DESC_D_SCALE_POINTER,
                             CUBLASLT_MATMUL_DESC_AMAX_D_POINTER}) {
    if (reader.template get<const void*>(pointer) != nullptr) return false;
  }
  return reader.template get<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSC) == CUBLAS_OP_N &&
         reader.template get<std::int32_t>(CUBLASLT_MATMUL_DESC_FILL_MODE) == CUBLAS_FILL_MODE_FULL;
}

template <class DescriptionReader>
bool read_bias(DescriptionReader& reader, cudaDataType output, GemmCall& call) {
  constexpr std::int32_t kSameAsOutput = -1;
  const auto type = reader.template get<std::int32_t>(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE);
  call.bias = reader.template get<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  call.problem.bias = {0, 1, 0};
  if (call.problem.batch > 1) {
    call.problem.bias.batch = reader.template get<std::int64_t>(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE);
  }
  return (type == kSameAsOutput || type == static_cast<std::int32_t>(output)) && call.bias != nullptr &&
         reinterpret_cast<std::uintptr_t>(call.bias) % size_of(call.problem.bias_type) == 0;
}

}  // namespace

Functions Functions::find(void* library) {
  return {CMPSHIM_FIND(library, cublasLtMatmulDescGetAttribute),
          CMPSHIM_FIND(library, cublasLtMatrixLayoutGetAttribute),
          CMPSHIM_FIND(library, cublasLtMatmulDescSetAttribute),
          CMPSHIM_FIND(library, cublasLtMatmulDescCreate),
          CMPSHIM_FIND(library, cublasLtMatmulDescDestroy),
          CMPSHIM_FIND(library, cublasLtGetProperty),
          CMPSHIM_FIND(library, cublasLtMatmulAlgoCheck),
          CMPSHIM_FIND(library, cublasLtMatmulPreferenceGetAttribute)};
}

bool Functions::is_complete() const {
  return get != nullptr && get_layout != nullptr && set != nullptr && create != nullptr && destroy != nullptr &&
         get_property != nullptr && check_algorithm != nullptr && get_preference != nullptr;
}

bool forbids_reduced_precision(const Functions& functions, const Search& search) {
  Reader reader{functions.get_preference, search.preference};
  const auto schemes = reader.get<std::uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
  return reader.ok && (schemes & (CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE)) == 0;
}

bool vendor_accepts(const Functions& functions, const Arguments& x) {
  constexpr std::uint64_t kWorkspaceAlignment = 256;
  if (x.workspace_size > 0 && (x.workspace == nullptr || to_word(x.workspace) % kWorkspaceAlignment != 0)) return false;
  if (x.algo == nullptr) return true;
  cublasLtMatmulHeuristicResult_t needs{};
  return functions.check_algorithm(x.handle, x.description, x.a_layout, x.b_layout, x.c_layout, x.d_layout, x.algo,
                                   &needs) == CUBLAS_STATUS_SUCCESS &&
         needs.workspaceSize <= x.workspace_size;
}

[[gnu::hot, gnu::flatten]] std::uint64_t fast_hash(const Functions& functions, const Arguments& x) {
  Reader description{functions.get, x.description};
  Reader a{functions.get_layout, x.a_layout};
  Reader b{functions.get_layout, x.b_layout};
  Reader d{functions.get_layout, x.d_layout};
  const auto compute = description.get<std::uint32_t>(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  const auto op_a = description.get<std::uint32_t>(CUBLASLT_MATMUL_DESC_TRANSA);
  const auto pointer_mode = description.get<std::uint32_t>(CUBLASLT_MATMUL_DESC_POINTER_MODE);
  std::uint16_t beta = 0;  // the end that holds its exponent
  if (pointer_mode == CUBLASLT_POINTER_MODE_HOST && x.beta != nullptr && description.ok) {
    const bool single = compute >= CUBLAS_COMPUTE_32F;
    std::memcpy(&beta, static_cast<const char*>(x.beta) + (single ? 2 : 0), sizeof beta);
  }
  const std::array<std::uint64_t, 16> words{
      compute,
      op_a,
      pointer_mode,
      beta,
      description.get<std::uint32_t>(CUBLASLT_MATMUL_DESC_TRANSB),
      description.get<std::uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE),
      a.get<std::uint32_t>(CUBLASLT_MATRIX_LAYOUT_TYPE),
      a.get<std::uint64_t>(op_a == CUBLAS_OP_N ? CUBLASLT_MATRIX_LAYOUT_COLS : CUBLASLT_MATRIX_LAYOUT_ROWS),
      a.get<std::uint64_t>(CUBLASLT_MATRIX_LAYOUT_LD),
      b.get<std::uint64_t>(CUBLASLT_MATRIX_LAYOUT_LD),
      d.get<std::uint32_t>(CUBLASLT_MATRIX_LAYOUT_TYPE),
      d.get<std::uint64_t>(CUBLASLT_MATRIX_LAYOUT_ROWS),
      d.get<std::uint64_t>(CUBLASLT_MATRIX_LAYOUT_COLS),
      d.get<std::uint64_t>(CUBLASLT_MATRIX_LAYOUT_LD),
      d.get<std::uint32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT),
      (to_word(x.a) | to_word(x.b) | to_word(x.d)) % 16};
  return description.ok && a.ok && b.ok && d.ok ? std::accumulate(words.begin(), words.end(), std::uint64_t{1}, mixed)
                                                : 0;
}

std::optional<GemmCall> to_gemm(const Functions& functions, const Arguments& x) {
  Reader reader{functions.get, x.description};
  const auto compute = reader.get<cublasComputeType_t>(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  const auto scale_type = reader.get<cudaDataType>(CUBLASLT_MATMUL_DESC_SCALE_TYPE);
  const auto pointer_mode = reader.get<std::int32_t>(CUBLASLT_MATMUL_DESC_POINTER_MODE);
  const auto op_a = reader.get<cublasOperation_t>(CUBLASLT_MATMUL_DESC_TRANSA);
  const auto op_b = reader.get<cublasOperation_t>(CUBLASLT_MATMUL_DESC_TRANSB);
  const auto epilogue = epilogue_of(reader.get<std::uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE));
  const bool half_scalars = compute == CUBLAS_COMPUTE_16F || compute == CUBLAS_COMPUTE_16F_PEDANTIC;
  if (x.handle == nullptr || !epilogue || scale_type != (half_scalars ? CUDA_R_16F : CUDA_R_32F) ||
      (pointer_mode != CUBLASLT_POINTER_MODE_HOST && pointer_mode != CUBLASLT_POINTER_MODE_DEVICE) ||
      !has_no_extras(reader) || !reader.ok) {
    return std::nullopt;
  }

  const auto a = read_layout(functions, x.a_layout, x.a);
  const auto b = read_layout(functions, x.b_layout, x.b);
  const auto d = read_layout(functions, x.d_layout, x.d);
  auto c = x.c_layout == x.d_layout ? d : read_layout(functions, x.c_layout, x.c);
  if (!a || !b || !c || !d || a->batch != d->batch || b->batch != d->batch || c->batch != d->batch) return std::nullopt;
  c->matrix.data = x.c;
  if (c->column_major != d->column_major || (x.c == x.d && c->matrix.strides != d->matrix.strides)) return std::nullopt;
  if (!d->column_major && (epilogue->bias || epilogue->activation != Activation::none)) return std::nullopt;

  const auto used_a = blas::apply(op_a, a->matrix);
  const auto used_b = blas::apply(op_b, b->matrix);
  if (!used_a || !used_b) return std::nullopt;
  auto call = blas::to_gemm({*used_a, *used_b, c->matrix, d->matrix, d->batch, false, compute, x.alpha, x.beta,
                             pointer_mode == CUBLASLT_POINTER_MODE_DEVICE, x.stream});
  if (!call || (epilogue->bias && !read_bias(reader, d->matrix.type, *call)) || !reader.ok) return std::nullopt;
  call->problem.activation = epilogue->activation;
  return call;
}

}  // namespace cmpshim::cublaslt
