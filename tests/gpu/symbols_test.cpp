// Every intercepted symbol, with every transposition and both pointer modes.
#include "tests/gpu/client.hpp"

namespace cmpshim::test {
namespace {

enum class Form : std::uint8_t { single, arrays, strided };

/// Becomes whichever pointer type a prototype asks for.
struct Any {
  const void* pointer;
  template <class T>
  operator T*() const {
    return static_cast<T*>(const_cast<void*>(pointer));
  }
};

struct Entry {
  std::string name;
  Form form;
  GemmCase spec;
  std::function<cublasStatus_t(cublasHandle_t, const Blas&)> call;
};

std::ostream& operator<<(std::ostream& out, const Entry& entry) { return out << entry.name; }

const GemmCase kMixed{.types = {DType::f16, DType::bf16, DType::f32}, .m = 40};
const GemmCase kSingle{.types = {DType::f32}, .m = 40};
const GemmCase kHalf{.types = {DType::f16}, .m = 40, .math = VendorMath::f16};
const GemmCase kVector{.types = {DType::f32}, .m = 1};

// clang-format off
#define GEMM h, x.op_a, x.op_b, x.m, x.n, x.k, Any{x.alpha()}
#define GEMV h, x.op_a, x.op_a == CUBLAS_OP_N ? x.m : x.k, x.op_a == CUBLAS_OP_N ? x.k : x.m, Any{x.alpha()}
#define INCX static_cast<int>(x.call.problem.a.col)
#define ONE(name, form, spec, ...) {#name, Form::form, spec, [](cublasHandle_t h, const Blas& x) { return name(__VA_ARGS__); }}
#define BOTH(name, ...) ONE(name, __VA_ARGS__), ONE(name##_64, __VA_ARGS__)
#define TYPED GEMM, Any{x.a}, x.input, x.lda, Any{x.b}, x.input, x.ldb, Any{x.beta()}, Any{x.c}, x.output, x.ldc
#define PLAIN GEMM, Any{x.a}, x.lda, Any{x.b}, x.ldb, Any{x.beta()}, Any{x.c}, x.ldc
#define STRIDED GEMM, Any{x.a}, x.lda, x.stride_a, Any{x.b}, x.ldb, x.stride_b, Any{x.beta()}, Any{x.c}, x.ldc, x.stride_c, x.batch
#define VECTORS GEMV, Any{x.a}, x.lda, Any{x.b}, INCX, Any{x.beta()}, Any{x.c}, 1

const std::vector<Entry> kEntries{
    BOTH(cublasGemmEx, single, kMixed, TYPED, x.compute, CUBLAS_GEMM_DEFAULT),
    BOTH(cublasGemmBatchedEx, arrays, kMixed, TYPED, x.batch, x.compute, CUBLAS_GEMM_DEFAULT_TENSOR_OP),
    BOTH(cublasGemmStridedBatchedEx, strided, kMixed, GEMM, x.a, x.input, x.lda, x.stride_a, x.b, x.input, x.ldb,
         x.stride_b, x.beta(), x.c, x.output, x.ldc, x.stride_c, x.batch, x.compute, CUBLAS_GEMM_DEFAULT),
    BOTH(cublasSgemmEx, single, kMixed, TYPED),
    BOTH(cublasSgemm_v2, single, kSingle, PLAIN),
    BOTH(cublasSgemmBatched, arrays, kSingle, PLAIN, x.batch),
    BOTH(cublasSgemmStridedBatched, strided, kSingle, STRIDED),
    BOTH(cublasHgemm, single, kHalf, PLAIN),
    BOTH(cublasHgemmBatched, arrays, kHalf, PLAIN, x.batch),
    BOTH(cublasHgemmStridedBatched, strided, kHalf, STRIDED),
    BOTH(cublasSgemv_v2, single, kVector, VECTORS),
    BOTH(cublasSgemvBatched, arrays, kVector, VECTORS, x.batch),
    BOTH(cublasSgemvStridedBatched, strided, kVector, GEMV, Any{x.a}, x.lda, x.stride_a, Any{x.b}, INCX, x.stride_b,
         Any{x.beta()}, Any{x.c}, 1, x.stride_c, x.batch),
    {"cublasLtMatmul", Form::strided, {.m = 40, .bias = true, .activation = Activation::relu, .separate_c = true}, nullptr},
};
// clang-format on

class Symbols : public KernelTest, public testing::WithParamInterface<Entry> {};

TEST_P(Symbols, AreRight) {
  const Entry& entry = GetParam();
  const Connection connection;
  GemmCase spec = entry.spec;
  spec.n = 56;
  spec.k = 72;
  spec.batch = entry.form == Form::single ? 1 : 3;
  spec.pointer_arrays = entry.form == Form::arrays;
  spec.pad = 8;
  spec.alpha = 2;
  spec.beta = -1;
  for (const DType type : spec.types) {
    for (int variant = 0; variant < 8; ++variant) {
      SCOPED_TRACE(testing::Message() << name_of(type) << " variant " << variant);
      spec.a_along_k = (variant & 1) != 0;
      spec.b_along_k = (variant & 2) != 0;
      spec.device_scalars = (variant & 4) != 0;
      const GemmFixture fixture(spec, type);
      const GemmCall& call = fixture.call();
      ASSERT_EQ(entry.call ? entry.call(connection.handle_for(call), Blas(call)) : connection.lt_matmul(call), 0);
      fixture.expect_right(balanced_bounds(type));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, Symbols, testing::ValuesIn(kEntries), testing::PrintToStringParamName());

using Gemv = KernelTest;

TEST_F(Gemv, NegativeIncrementsReverseTheVectors) {
  const Connection connection;
  Random random(1);
  const Tensor a(DType::f32, {1, 3, 2}, {1, 3, 0}, 0, [](auto i, auto k, Random&) { return i + 10 * k; }, random);
  const Tensor x(DType::f32, {1, 1, 2}, {0, 2, 0}, 0, [](auto, auto k, Random&) { return k + 1; }, random);
  const Tensor y(DType::f32, {1, 1, 3}, {0, 3, 0}, 0, [](auto, auto i, Random&) { return 100 * i; }, random);
  const float one = 1;
  ASSERT_EQ(cublasSgemv(connection.handle_for({}), CUBLAS_OP_N, 3, 2, &one, Any{a.data()}, 3, Any{x.data()}, -2, &one,
                        Any{y.data()}, -3),
            0);
  EXPECT_EQ(y.read(), (std::vector<double>{16, 113, 210}));
}

}  // namespace
}  // namespace cmpshim::test
