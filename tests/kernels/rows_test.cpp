// Norms and softmax at the lengths where their way of reading changes, which random problems seldom meet.
#include <fmt/format.h>

#include "tests/kernels/every_kernel.hpp"
#include "tests/support/kernel_test.hpp"
#include "tests/support/launch.hpp"
#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

class Rows : public KernelTest, public testing::WithParamInterface<DType> {
 protected:
  void check(std::string_view name, const Problem& problem) const {
    const Candidate& kernel = *find_candidate(kernels_, fmt::format("{}_{}", name_of(GetParam()), name));
    SCOPED_TRACE(fmt::format("{}: {}", kernel.name, describe(problem.call)));
    ASSERT_TRUE(takes(kernel, problem.call));
    problem.reset_output();
    ASSERT_EQ(launch_with_scratch(kernel, problem.call), 0);
    EXPECT_LE(problem.judge(kernel), 1);
  }

  void check_norm(std::string_view name, NormKind kind, int channels, int inner) {
    NormCall c{.kind = kind, .type = GetParam()};
    c.affine_type = c.statistics_type = c.type;
    c.epsilon = 1e-5F;
    c.rows = kRows;
    c.inner = inner;
    c.length = std::int64_t{channels} * inner;
    c.channels = kind == NormKind::group ? 3 * channels : channels;
    check(name, norm_problem(draw_, c));
  }

  /// At an odd length, so many start at every place within a chunk.
  static constexpr int kRows = 9;

  Draw draw_{Random(1), Theme::ordinary, true, true};
  const std::vector<Candidate> kernels_ = every_kernel();
};

// Only reading by chunks holds more than 8,192 values at once.
TEST_P(Rows, OfAnOddLengthAreReadOnceByChunks) {
  for (const int length : {255, 257, 511, 8199}) {
    for (const DType output : {GetParam(), DType::f32})
      check("softmax_rows",
            softmax_problem(draw_, {.type = GetParam(), .output = output, .outer = kRows, .length = length}));
    check_norm("norm_rows", NormKind::layer, length, 1);
  }
  check_norm("norm_rows", NormKind::group, 101, 3);
}

TEST_P(Rows, MayEndInASegmentThatHasNoWholeChunk) {
  check("softmax_segments",
        softmax_problem(draw_, {.type = GetParam(), .output = GetParam(), .outer = kRows, .length = 8195}));
  check_norm("norm_segments", NormKind::rms, 8193, 1);
  check_norm("norm_segments", NormKind::group, 5, 1639);
}

TEST_P(Rows, AcrossAnotherAxisTakeOneBatchOrSeveral) {
  for (const Theme theme : {Theme::ordinary, Theme::not_finite}) {
    draw_.theme = theme;
    for (const int length : {1, 16, 17, 128, 129, 300}) {
      check(
          "softmax_columns",
          softmax_problem(draw_, {.type = GetParam(), .output = GetParam(), .outer = 5, .length = length, .inner = 7}));
    }
  }
}

TEST_P(Rows, AcrossAnotherAxisMayStartWithAHiddenBatch) {
  const SoftmaxCall sizes{.type = GetParam(), .output = DType::f32, .outer = 2, .length = 300, .inner = 7};
  for (const int masked : {200, 299, 300}) check("softmax_columns", softmax_problem(draw_, sizes, masked));
}

INSTANTIATE_TEST_SUITE_P(EachType, Rows, testing::Values(DType::f16, DType::bf16, DType::f32),
                         [](const auto& type) { return std::string(name_of(type.param)); });

}  // namespace
}  // namespace cmpshim::test
