// What small random problems seldom reach or cannot tell: keys that are shared out and joined again, whether half2
// kept its result, and each length of a prompt.
#include <algorithm>

#include "tests/kernels/every_kernel.hpp"
#include "tests/kernels/lone_tile.hpp"
#include "tests/support/buffer.hpp"
#include "tests/support/kernel_test.hpp"

namespace cmpshim::test {
namespace {

class SharedKeys : public KernelTest {
 protected:
  /// Returns whether half2's own result stood. The float pass would mend any fault in the join that made it give up.
  bool check(const Problem& problem, int width) const {
    const auto& call = std::get<AttentionCall>(problem.call);
    const Candidate& kernel = half2_attention(kernels_, call.type, width);
    SCOPED_TRACE(fmt::format("{}: {}", kernel.name, describe(problem.call)));
    const std::size_t bytes = kernel.scratch(call, SIZE_MAX);
    const Buffer scratch(bytes);
    EXPECT_EQ(kernel.launch(call, {scratch.data(), bytes}), 0);
    EXPECT_LE(problem.judge(kernel), 1);
    // Scratch starts with a word for each unit, which is set if any of its tiles was computed again.
    const Bytes left = scratch.read();
    return std::all_of(left.begin(), left.begin() + 4 * call.units(), [](auto byte) { return byte == 0; });
  }

  /// Some ordinary problems have scores so large that half2 rightly gives up.
  bool half2_keeps_one_of_a_few(const AttentionCall& sizes, int width) const {
    for (int seed = 0; seed < 4; ++seed) {
      Draw draw{Random(seed), Theme::ordinary, true};
      if (check(attention_problem(draw, sizes), width)) return true;
    }
    return false;
  }

  const std::vector<Candidate> kernels_ = every_kernel();
};

TEST_F(SharedKeys, AreJoinedWithoutTheFloatPass) {
  Draw draw{Random(1), Theme::ordinary, true};
  for (const int width : kHeadWidths)
    EXPECT_TRUE(half2_keeps_one_of_a_few(lone_tile(draw, DType::f16, width, MaskKind::none), width)) << width;
}

TEST_F(SharedKeys, OfSeveralTilesFollowAWaveOfWholeOnes) {
  AttentionCall sizes;
  sizes.type = DType::f16;
  sizes.batch = kOnGpu ? 3 * 132 + 5 : 7;  // for an H100, and the emulator's two SMs
  sizes.queries = 10;
  sizes.keys = 1000;
  sizes.dim = 8;
  sizes.value_dim = 16;
  EXPECT_TRUE(half2_keeps_one_of_a_few(sizes, 64));
}

using Half2Attention = SharedKeys;

TEST_F(Half2Attention, KeepsItsResultWhereverAHeadEndsInAStageOrAChunk) {
  for (const DType type : {DType::f16, DType::bf16}) {
    for (const auto& [dim, value_dim] : {std::pair(32, 32), {40, 40}, {56, 64}, {64, 56}, {61, 37}, {72, 104}}) {
      const AttentionCall sizes{.type = type, .queries = 20, .keys = 150, .dim = dim, .value_dim = value_dim};
      EXPECT_TRUE(half2_keeps_one_of_a_few(sizes, value_dim > 64 ? 128 : 64)) << describe(sizes);
    }
  }
}

TEST_F(Half2Attention, ToAPromptTakesEveryKeyWhereverItsRunsEnd) {
  const Candidate& kernel = *find_candidate(kernels_, "f16_attention_half2_cross");
  for (const int keys : {1, 13, 14, 29, 30, 61, 62, 77, 78, 80}) {
    Draw draw{Random(keys), Theme::ordinary, true};
    const Problem problem =
        attention_problem(draw, {.type = DType::f16, .queries = 32, .keys = keys, .dim = 40, .value_dim = 40});
    ASSERT_EQ(kernel.launch(problem.call, {}), 0);
    EXPECT_LE(problem.judge(kernel), 1) << keys;
  }
}

class SharedKeysOfTheme : public SharedKeys, public testing::WithParamInterface<int> {};

TEST_P(SharedKeysOfTheme, KeepTheBound) {
  Draw draw{Random(GetParam()), static_cast<Theme>(GetParam()), true};
  for (const int width : kHeadWidths) {
    const DType type = draw.among({DType::f16, DType::bf16});
    const MaskKind mask = draw.among({MaskKind::none, MaskKind::boolean});
    check(attention_problem(draw, lone_tile(draw, type, width, mask)), width);
  }
}

INSTANTIATE_TEST_SUITE_P(Each, SharedKeysOfTheme, testing::Range(0, static_cast<int>(kCount<Theme>)),
                         [](const auto& test) { return std::string(name_of(static_cast<Theme>(test.param))); });

}  // namespace
}  // namespace cmpshim::test
