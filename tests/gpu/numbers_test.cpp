// The GEMM cases through cuBLAS's own interface.
#include "tests/gpu/client.hpp"
#include "tests/support/gemm_cases.hpp"

namespace cmpshim::test {
namespace {

class Numbers : public KernelTest, public testing::WithParamInterface<TypedCase> {};

TEST_P(Numbers, AreRightAfterTuningOnOrdinaryData) {
  const auto& [spec, type] = GetParam();
  static const auto* const connection = new Connection;
  const bool needs_lt = spec.bias || spec.separate_c || !spec.d_along_n;
  GemmCase ordinary = spec;
  ordinary.a = ordinary.b = normal();
  for (const GemmCase* data : {&std::as_const(ordinary), &spec}) {
    const GemmFixture fixture(*data, type);
    ASSERT_EQ(needs_lt ? connection->lt_matmul(fixture.call()) : connection->gemm_ex(fixture.call()), 0);
    if (data == &spec) fixture.expect_right(balanced_bounds(type));
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, Numbers, testing::ValuesIn(gemm_cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace cmpshim::test
