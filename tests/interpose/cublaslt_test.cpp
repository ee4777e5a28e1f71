// Decodes descriptors that the real cuBLASLt made, which needs no GPU.
#include "interpose/cublaslt/cublaslt.hpp"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include "shim/ops/gemm.hpp"
#include "tests/support/lt_matmul.hpp"

namespace cmpshim::test {
namespace {

std::array<float, 8> memory;

GemmCall linear() {
  GemmCall call = packed_gemm(DType::bf16, 5, 6, 7, 2);
  call.a = memory.data();
  call.b = &memory[1];
  call.c = call.d = &memory[2];
  call.bias = &memory[3];
  call.problem.bias.batch = 6;
  call.problem.activation = Activation::gelu;
  return call;
}

cublaslt::Arguments arguments_of(const GemmCall& call, LtMatmul& lt) {
  auto* const handle = reinterpret_cast<cublasLtHandle_t>(memory.data());
  return cublaslt::matmul(handle, &lt.description, &call.alpha.value, call.b, &lt.a, call.a, &lt.b, &call.beta.value,
                          call.c, &lt.c, call.d, &lt.d, nullptr, nullptr, 0, nullptr);
}

std::optional<GemmCall> decoded(const GemmCall& call, LtMatmul& lt) {
  return to_gemm(cublaslt::Functions::find(RTLD_DEFAULT), arguments_of(call, lt));
}

std::uint64_t fast_hash_of(const GemmCall& call) {
  LtMatmul lt(call);
  return fast_hash(cublaslt::Functions::find(RTLD_DEFAULT), arguments_of(call, lt));
}

auto essence(const GemmCall& c) {
  const GemmProblem& p = c.problem;
  return std::tuple(p.m, p.n, p.k, p.batch, p.a, p.b, p.d, p.input, p.output, p.activation, c.a, c.b, c.d, c.bias);
}

TEST(CublasLtDecoder, ReadsALinearLayerWithBiasAndActivation) {
  for (const bool transposes : {true, false}) {
    LtMatmul lt(linear(), transposes);
    const GemmCall call = decoded(linear(), lt).value();
    EXPECT_EQ(essence(call), essence(linear()));
    EXPECT_EQ(call.problem.bias, (Strides{0, 1, 6}));
  }
}

TEST(CublasLtDecoder, TakesOneRowWhoseLeadingDimensionIsZero) {
  GemmCall row = linear();
  row.problem.m = row.problem.batch = 1;
  LtMatmul lt(row);
  drop_unused_strides(row.problem);
  cublasLtMatrixLayoutInit(&lt.b, CUDA_R_16BF, 7, 1, 0);
  lt.set(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_N);
  EXPECT_EQ(essence(decoded(row, lt).value()), essence(row));
}

TEST(CublasLtDecoder, SeesAPreferenceThatForbidsSumsInTheOutputsType) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  cublasLtMatmulPreferenceInit(&preference);
  const auto forbids = [&] {
    return forbids_reduced_precision(cublaslt::Functions::find(RTLD_DEFAULT), {nullptr, &preference});
  };
  EXPECT_FALSE(forbids());
  for (const std::uint32_t schemes : {CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_NONE}) {
    cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes,
                                         sizeof schemes);
    EXPECT_TRUE(forbids());
  }
}

TEST(CublasLtDecoder, TurnsARowOrderOutputRound) {
  GemmCall plain = linear();
  plain.bias = nullptr;
  plain.problem.activation = Activation::none;
  LtMatmul lt(transposed(plain));
  EXPECT_EQ(essence(decoded(transposed(plain), lt).value()), essence(plain));
}

TEST(CublasLtDecoder, AFastHashTellsApartWhatAPinOrAKeyDoes) {
  const std::vector<void (*)(GemmCall&)> changes{
      [](GemmCall& c) { c.problem.m -= 1; },
      [](GemmCall& c) { c.problem.n -= 1; },
      [](GemmCall& c) { c.problem.k -= 1; },
      [](GemmCall& c) { c.problem.batch += 1; },
      [](GemmCall& c) { c.problem.input = DType::f16; },
      [](GemmCall& c) { c.problem.math = VendorMath::f32_pedantic; },
      [](GemmCall& c) { c.problem.a.row += 1; },
      [](GemmCall& c) { c.bias = nullptr; },
      [](GemmCall& c) { c.beta.value = 1; },
  };
  for (const auto change : changes) {
    GemmCall call = linear();
    change(call);
    EXPECT_NE(fast_hash_of(call), fast_hash_of(linear()));
  }
  GemmCall other_layer = linear();
  other_layer.bias = &memory[7];
  EXPECT_EQ(fast_hash_of(other_layer), fast_hash_of(linear()));
}

TEST(CublasLtDecoder, AWorkSpaceThatIsAbsentOrMisalignedIsTheVendorsToRefuse) {
  alignas(256) static std::array<char, 512> workspace;
  const auto accepts = [](void* data, std::size_t size) {
    cublaslt::Arguments arguments{};
    arguments.workspace = data;
    arguments.workspace_size = size;
    return cublaslt::vendor_accepts({}, arguments);
  };
  EXPECT_TRUE(accepts(workspace.data(), 256) && accepts(nullptr, 0));
  EXPECT_FALSE(accepts(&workspace[4], 256) || accepts(nullptr, 256));
}

TEST(CublasLtDecoder, LeavesWhatItDoesNotKnowToTheVendor) {
  const std::vector<void (*)(LtMatmul&)> changes{
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_GELU_AUX_BIAS); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BGRADB); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, nullptr); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, CUDA_R_32F); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, memory.data()); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, memory.data()); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE_VECTOR); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_SCALE_TYPE, CUDA_R_16F); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_TRANSC, CUBLAS_OP_T); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_FILL_MODE, CUBLAS_FILL_MODE_LOWER); },
      [](LtMatmul& lt) { LtMatmul::set(lt.a, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_COL32); },
      [](LtMatmul& lt) { LtMatmul::set(lt.b, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 3); },
      [](LtMatmul& lt) { LtMatmul::set(lt.b, CUBLASLT_MATRIX_LAYOUT_LD, std::int64_t{6}); },
      [](LtMatmul& lt) { LtMatmul::set(lt.c, CUBLASLT_MATRIX_LAYOUT_LD, std::int64_t{8}); },
      [](LtMatmul& lt) { LtMatmul::set(lt.c, CUBLASLT_MATRIX_LAYOUT_TYPE, CUDA_R_32F); },
      [](LtMatmul& lt) { LtMatmul::set(lt.a, CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET, std::int64_t{64}); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1}); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, memory.data()); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_AMAX_POINTER, memory.data()); },
#if CUBLAS_VERSION >= 120900
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_D_OUT_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3); },
      [](LtMatmul& lt) { lt.set(CUBLASLT_MATMUL_DESC_D_OUT_SCALE_POINTER, memory.data()); },
      [](LtMatmul& lt) { LtMatmul::set(lt.a, CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, CUBLASLT_BATCH_MODE_POINTER_ARRAY); },
#endif
  };
  for (std::size_t i = 0; i < changes.size(); ++i) {
    LtMatmul lt(linear());
    changes[i](lt);
    EXPECT_FALSE(decoded(linear(), lt)) << "change " << i;
  }
}

}  // namespace
}  // namespace cmpshim::test
