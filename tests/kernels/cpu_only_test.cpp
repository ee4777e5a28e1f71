// What only the emulator can stage: a launch that fails, a count of launches, each load, and Turing's shared
// memory.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <set>

#include "tests/emulator/block.hpp"
#include "tests/kernels/every_kernel.hpp"
#include "tests/kernels/lone_tile.hpp"
#include "tests/support/gemm_fixture.hpp"
#include "tests/support/launch.hpp"
#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

/// Fails the first launch of the `number`th kernel that this thread comes to.
struct Refusal {
  explicit Refusal(std::size_t number) {
    emulator::refuses = [this, number](const void* kernel) {
      ++launches;
      return met.insert(kernel).second && met.size() == number;
    };
  }
  Refusal(const Refusal&) = delete;
  Refusal& operator=(const Refusal&) = delete;
  ~Refusal() { emulator::refuses = nullptr; }

  std::set<const void*> met;
  std::size_t launches = 0;
};

bool adds_to_its_output(const Call& call) {
  if (const auto* gemm = std::get_if<GemmCall>(&call))
    return gemm->c == gemm->d && gemm->alpha.value != 0 && gemm->beta.value != 0;
  if (const auto* wgrad = std::get_if<WgradCall>(&call)) return wgrad->alpha != 0 && wgrad->beta != 0;
  const auto& conv = std::get<ConvCall>(call);
  return conv.z == conv.y && conv.alpha != 0 && conv.beta != 0;
}

/// Tries each failure in turn, and then lets the call through. Returns whether a kernel was launched several times.
bool fail_each_kernel(const Candidate& kernel, const Problem& problem, std::size_t bytes) {
  SCOPED_TRACE(fmt::format("{} with {} bytes of scratch: {}", kernel.name, bytes, describe(problem.call)));
  problem.reset_output();
  EXPECT_EQ(launch_with_scratch(kernel, problem.call, bytes), 0);
  const double undisturbed = problem.judge(kernel);
  problem.reset_output();
  for (std::size_t number = 1; true; ++number) {
    const Refusal refusal(number);
    const bool refused = launch_with_scratch(kernel, problem.call, bytes) != 0;
    EXPECT_EQ(refused, refusal.met.size() >= number) << "the failure of its kernel " << number;
    if (refused && refusal.met.size() >= number) continue;
    EXPECT_EQ(problem.judge(kernel), undisturbed);
    return refusal.launches > refusal.met.size();
  }
}

TEST(FailedLaunch, LeavesAnOutputThatIsAlsoAnInputFitToStartAgain) {
  for (const Candidate& kernel : every_kernel()) {
    if ((kernel.op != Op::gemm && kernel.op != Op::conv) || kernel.scratch == nullptr) continue;
    // FFT takes such a call only whole. The others must be seen to go in pieces, or to split K.
    const bool only_whole = kernel.name.ends_with("_fft");
    const Wanted has_a_choice = [&](const Call& call) { return only_whole || scratch_sizes(kernel, call).size() > 1; };
    Draw draw{Random(1), Theme::ordinary, true};
    bool seen = false;
    for (int tries = 0; tries < 200 && !seen; ++tries) {
      const auto problem = problem_for(kernel, draw, has_a_choice);
      ASSERT_TRUE(problem) << kernel.name;
      if (!adds_to_its_output(problem->call)) continue;
      for (const std::size_t bytes : scratch_sizes(kernel, problem->call))
        seen = fail_each_kernel(kernel, *problem, bytes) || only_whole || seen;
    }
    EXPECT_TRUE(seen) << kernel.name;
  }
}

/// Counts the loads that touch a matrix, or the gaps before its lines.
struct MatrixLoads {
  const void* first;
  std::int64_t lines, line_bytes, gap_bytes;
  int inside = 0, astray = 0;

  void note(const void* from, std::size_t size) {
    const auto bytes = static_cast<std::int64_t>(size);
    const std::int64_t period = gap_bytes + line_bytes;
    const std::int64_t at = reinterpret_cast<std::intptr_t>(from) - reinterpret_cast<std::intptr_t>(first) + gap_bytes;
    if (at < 0 || at >= lines * period) return;
    ++(at % period >= gap_bytes && at % period + bytes <= period ? inside : astray);
  }
};

// A kernel that drops what it has loaded from a gap still gives the right result.
TEST(Loads, OfAProductStayOutOfTheGapsBetweenLines) {
  for (const Candidate& kernel : every_kernel()) {
    if (kernel.op != Op::gemm) continue;
    int ran = 0;
    for (const auto& [m, k] : {std::pair{86, 118}, {1, 118}, {3, 118}, {7, 118}, {1, 4102}, {86, 120}}) {
      const int gap = k % 8 == 0 ? 8 : 9;
      for (const bool along_k : {true, false}) {
        const GemmCase spec{.m = m, .n = 86, .k = k, .b_along_k = along_k, .pad = gap, .offset = gap};
        if (ran >= 2 || !kernel.supports(GemmFixture::outline(spec, kernel.dtype))) continue;
        const GemmFixture fixture(spec, kernel.dtype);
        const std::int64_t size = size_of(kernel.dtype);
        MatrixLoads a{fixture.call().a, m, k * size, gap * size};
        MatrixLoads b{fixture.call().b, along_k ? spec.n : k, (along_k ? k : spec.n) * size, gap * size};
        emulator::sees_loads = [&](const void* from, std::size_t bytes) {
          a.note(from, bytes);
          b.note(from, bytes);
        };
        EXPECT_EQ(launch_with_scratch(kernel, fixture.call()), 0);
        emulator::sees_loads = nullptr;
        EXPECT_GT(b.inside, 0) << kernel.name;
        EXPECT_EQ(a.astray + b.astray, 0) << kernel.name << ": " << describe(fixture.call());
        ++ran;
      }
    }
    EXPECT_GT(ran, 0) << kernel.name;
  }
}

TEST(SplitK, CutsOnlyTheTilesBeyondAWaveThatFitsTuring) {
  const std::vector<Candidate> kernels = every_kernel();
  // The emulator has two SMs.
  for (const auto& [name, rows, wave] :
       {std::tuple{"f32_split_128x64_splitk", 128, 2 * 2}, std::tuple{"f16_half2_64x64_splitk", 64, 2 * 3}}) {
    const Candidate& kernel = *find_candidate(kernels, name);
    const auto scratch = [&, tile_rows = rows](int tiles) {
      return kernel.scratch(packed_gemm(kernel.dtype, std::int64_t{tiles} * tile_rows, 64, 8192), SIZE_MAX);
    };
    EXPECT_GE(scratch(1), 2 * sizeof(float) * rows * 64) << name;
    EXPECT_EQ(scratch(wave + 1), scratch(1)) << name;
  }
}

TEST(SplitK, SharesOutTheKeysOfHalfAWaveOfQueriesThatFollowsAFullOne) {
  const std::vector<Candidate> kernels = every_kernel();
  const auto launches = [&](int tiles) {
    AttentionCall sizes{.type = DType::f16, .batch = tiles, .keys = 1024, .dim = 8, .value_dim = 8};
    Draw draw{Random(1), Theme::ordinary, true};
    const Problem problem = attention_problem(draw, sizes);
    const std::int64_t before = emulator::grids();
    EXPECT_EQ(launch_with_scratch(half2_attention(kernels, sizes.type, 64), problem.call), 0);
    return emulator::grids() - before;
  };
  EXPECT_EQ(launches(6), launches(4) + 1);
}

TEST(SplitK, SharesOutTheKeysOfALoneTileOfQueriesWithNoMaskOrABooleanOne) {
  const std::vector<Candidate> kernels = every_kernel();
  for (const int width : kHeadWidths) {
    const Candidate& kernel = half2_attention(kernels, DType::f16, width);
    const auto launches = [&](MaskKind mask) {
      Draw draw{Random(1), Theme::ordinary, true};
      const Problem problem = attention_problem(draw, lone_tile(draw, kernel.dtype, width, mask));
      const std::int64_t before = emulator::grids();
      EXPECT_EQ(launch_with_scratch(kernel, problem.call), 0);
      return emulator::grids() - before;
    };
    const std::int64_t unsplit = launches(MaskKind::causal);
    EXPECT_EQ(launches(MaskKind::additive), unsplit) << kernel.name;
    EXPECT_EQ(launches(MaskKind::none), unsplit + 1) << kernel.name;
    EXPECT_EQ(launches(MaskKind::boolean), unsplit + 1) << kernel.name;
  }
}

}  // namespace
}  // namespace cmpshim::test
