// Calls under the conditions that can trip a tuner. Each runs in a process of its own, with an empty table.
#include <cmath>
#include <future>

#include "tests/gpu/client.hpp"

namespace cmpshim::test {
namespace {

const GemmCase kLayer{.m = 384, .n = 512, .k = 256};

class Conditions : public KernelTest {
 protected:
  void SetUp() override {
    KernelTest::SetUp();
    if (!IsSkipped()) connection.emplace();
  }

  static void expect_right(const GemmFixture& fixture) {
    fixture.expect_right(balanced_bounds(fixture.call().problem.input));
  }

  static GemmCase accumulating() {
    GemmCase spec = kLayer;
    spec.beta = 1;
    return spec;
  }

  std::optional<Connection> connection;
};

TEST_F(Conditions, CIsAddedOnceOnTheCallThatTunes) {
  GemmCase spec = accumulating();
  const GemmFixture plain(spec, DType::f16);
  ASSERT_EQ(connection->gemm_ex(plain.call()), 0);
  expect_right(plain);
  spec.bias = true;
  const GemmFixture with_bias(spec, DType::f16);
  ASSERT_EQ(connection->lt_matmul(with_bias.call()), 0);
  expect_right(with_bias);
}

TEST_F(Conditions, OneInfOnTheCallThatTunes) {
  GemmCase spec = kLayer;
  spec.a = [](auto i, auto k, Random&) { return i == 77 && k == 99 ? INFINITY : 1; };
  const GemmFixture fixture(spec, DType::f16);
  ASSERT_EQ(connection->gemm_ex(fixture.call()), 0);
  expect_right(fixture);
}

TEST_F(Conditions, ANewShapeInsideACapture) {
  const GemmFixture fixture(accumulating(), DType::f16);
  auto* const graph = capture(connection->stream(), [&] { EXPECT_EQ(connection->gemm_ex(fixture.call()), 0); });
  for (int replay = 0; replay < 2; ++replay) {
    fixture.reset_output();
    check(cudaGraphLaunch(graph, connection->stream()));
    expect_right(fixture);
  }
}

TEST_F(Conditions, ANewShapeWhileAnotherThreadCaptures) {
  const Connection other;
  const GemmFixture fixture(accumulating(), DType::f16);
  const auto memory = allocate(4);
  auto* const graph = capture(connection->stream(), [&] {
    check(cudaMemsetAsync(memory.get(), 0, 4, connection->stream()));
    EXPECT_EQ(std::async(std::launch::async, [&] { return other.gemm_ex(fixture.call()); }).get(), 0);
  });
  check(cudaGraphLaunch(graph, connection->stream()));
  expect_right(fixture);
}

TEST_F(Conditions, TwoThreadsEachKeepTheOrderOfTheirStream) {
  const auto work = [](DType type) {
    const Connection own;
    const GemmFixture fixture(kLayer, type);
    const GemmProblem& p = fixture.call().problem;
    // A slow step first, then one that spoils the output: a kernel on another stream would run before both.
    constexpr std::size_t kSlowBytes = std::size_t{256} << 20;
    const auto slow = allocate(kSlowBytes);
    for (int round = 0; round < 5; ++round) {
      for (int i = 0; i < 8; ++i) check(cudaMemsetAsync(slow.get(), i, kSlowBytes, own.stream()));
      check(cudaMemsetAsync(fixture.call().d, 0xff, p.m * p.n * size_of(type), own.stream()));
      ASSERT_EQ(own.gemm_ex(fixture.call()), 0);
      expect_right(fixture);
    }
  };
  auto second = std::async(std::launch::async, work, DType::f32);
  work(DType::f16);
  second.get();
}

TEST_F(Conditions, NoMemoryForScratch) {
  const GemmFixture warm({.m = 96}, DType::f16);
  const GemmFixture in_place(kLayer, DType::f16);
  const GemmFixture needs_scratch(accumulating(), DType::f16);
  ASSERT_EQ(connection->gemm_ex(warm.call()), 0);
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  const auto filler = allocate(free - (std::size_t{32} << 20));
  ASSERT_NE(filler, nullptr);
  for (const GemmFixture* fixture : {&in_place, &needs_scratch}) {
    ASSERT_EQ(connection->gemm_ex(fixture->call()), 0);
    expect_right(*fixture);
  }
}

TEST_F(Conditions, TheApplicationsLastErrorIsKept) {
  const GemmFixture fixture(kLayer, DType::f16);
  ASSERT_EQ(cudaSetDevice(1000), cudaErrorInvalidDevice);
  ASSERT_EQ(connection->gemm_ex(fixture.call()), 0);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
  expect_right(fixture);
}

TEST_F(Conditions, InvalidAndEmptyCallsHaveTheVendorsStatusAndEffect) {
  const GemmFixture fixture({.alpha = 1, .beta = 2}, DType::f32);
  const Blas x(fixture.call());
  const auto sgemm = [&](int m, int n, int k, int lda) {
    return cublasSgemm(connection->handle_for(x.call), x.op_a, x.op_b, m, n, k, &x.call.alpha.value,
                       static_cast<const float*>(x.a), lda, static_cast<const float*>(x.b), x.ldb, &x.call.beta.value,
                       static_cast<float*>(x.c), x.ldc);
  };
  std::vector<double> values = fixture.output();
  EXPECT_EQ(sgemm(x.m, x.n, x.k, x.k - 1), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(sgemm(-1, x.n, x.k, x.lda), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(sgemm(0, x.n, x.k, x.lda), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(sgemm(x.m, 0, x.k, x.lda), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(fixture.output(), values);
  EXPECT_EQ(sgemm(x.m, x.n, 0, x.lda), CUBLAS_STATUS_SUCCESS);
  for (double& value : values) value *= 2;
  EXPECT_EQ(fixture.output(), values);
}

TEST_F(Conditions, EveryInterfaceInF16) {
  GemmCase spec = accumulating();
  spec.batch = 2;
  for (int form = 0; form < 3; ++form) {
    spec.pointer_arrays = form == 1;
    spec.bias = form == 2;
    const GemmFixture fixture(spec, DType::f16);
    ASSERT_EQ(spec.bias ? connection->lt_matmul(fixture.call()) : connection->gemm_ex(fixture.call()), 0);
    expect_right(fixture);
  }
}

}  // namespace
}  // namespace cmpshim::test
