// Seeded random problems for every kernel, against the bounds of docs/precision.md.
//
// Problem i is drawn for kernel i % kernels, and each round over the kernels gives each another Theme. Variables:
//
//   PROBLEM_SEED    which series of problems
//   PROBLEMS        how many; or PROBLEM_ROUNDS, how many for each kernel
//   PROBLEM_FIRST   the number of the first
//   PROBLEM_STEP    from one to the next, for sharing them among processes
//   PROBLEM_THREADS that share them, which is far faster, since a GPU takes long to switch between processes
//   PROBLEM_SMALL   1, as on the emulator: small problems, each run only on the kernel that it was drawn for.
//                   0, as on a GPU: larger ones, run also on a quarter of the other kernels that take them
#include <fmt/format.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

#include "kernels/device/verification.hpp"
#include "shim/dispatch/verify.hpp"
#include "tests/kernels/every_kernel.hpp"
#include "tests/support/kernel_test.hpp"
#include "tests/support/launch.hpp"
#include "tests/support/problems/problem.hpp"

namespace cmpshim::test {
namespace {

std::int64_t variable(const char* name, std::int64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoll(text);
}

class Properties : public KernelTest {
 protected:
  using Visit = std::function<void(const Candidate&, const Problem&, Draw&)>;

  /// Gives `visit` each problem, with the kernel that it was drawn for, until many checks have failed.
  void for_each_problem(int usual_rounds, std::optional<Theme> only, const Visit& visit) const {
    const std::int64_t end = variable("PROBLEMS", variable("PROBLEM_ROUNDS", usual_rounds) * std::ssize(kernels_));
    std::atomic<std::int64_t> next = variable("PROBLEM_FIRST", 0);
    const auto take = [&, step = variable("PROBLEM_STEP", 1)] { return next.fetch_add(step); };
    const auto work = [&] {
      for (std::int64_t i = take(); i < end && test_.result()->total_part_count() < 60; i = take())
        visit_problem(i, only, visit);
    };
    std::vector<std::jthread> others(variable("PROBLEM_THREADS", kOnGpu ? std::thread::hardware_concurrency() : 1) - 1);
    for (std::jthread& thread : others) thread = std::jthread(work);
    work();
  }

  void visit_problem(std::int64_t i, std::optional<Theme> only, const Visit& visit) const {
    const auto [round, number] = std::div(i, std::ssize(kernels_));
    const Candidate& kernel = kernels_[number];
    const auto theme = only.value_or(static_cast<Theme>((round + number + seed_) % kCount<Theme>));
    SCOPED_TRACE(fmt::format(
        "to run this one again: PROBLEM_SEED={} PROBLEM_SMALL={:d} PROBLEM_FIRST={} PROBLEMS={} {} "
        "--gtest_filter={}.{}",
        seed_, small_, i, i + 1, testing::internal::GetArgvs().front(), test_.test_suite_name(), test_.name()));
    Draw draw{Random(mixed(mixed(1, seed_), i)), theme, small_};
    try {
      const auto problem = problem_for(kernel, draw);
      ASSERT_TRUE(problem) << kernel.name << " takes none of the problems that are drawn";
      SCOPED_TRACE(fmt::format("{} values: {}", name_of(theme), describe(problem->call)));
      visit(kernel, *problem, draw);
    } catch (const std::exception& error) {
      FAIL() << error.what();
    }
  }

  const testing::TestInfo& test_ = *testing::UnitTest::GetInstance()->current_test_info();
  const std::int64_t seed_ = variable("PROBLEM_SEED", 1);
  const bool small_ = variable("PROBLEM_SMALL", kOnGpu ? 0 : 1) != 0;
  const std::vector<Candidate> kernels_ = every_kernel();
};

TEST_F(Properties, EveryKernelKeepsItsBound) {
  struct Tally {
    int problems = 0;
    int launches = 0;
    double worst = 0;
  };
  std::map<std::string_view, Tally> tallies;
  std::mutex mutex;
  const auto visit = [&](const Candidate& drawn_for, const Problem& problem, Draw& draw) {
    int launches = 0;
    double worst = 0;
    for (const Candidate& kernel : kernels_) {
      if (&kernel != &drawn_for && (small_ || !draw.one_in(4) || !takes(kernel, problem.call))) continue;
      for (const std::size_t bytes : scratch_sizes(kernel, problem.call)) {
        SCOPED_TRACE(fmt::format("{} with {} bytes of scratch", kernel.name, bytes));
        problem.reset_output();
        ASSERT_EQ(launch_with_scratch(kernel, problem.call, bytes), 0);
        worst = std::max(worst, problem.judge(kernel));
        ++launches;
      }
    }
    const std::lock_guard lock(mutex);
    Tally& tally = tallies[problem.operation];
    tally = {tally.problems + 1, tally.launches + launches, std::max(tally.worst, worst)};
  };
  for_each_problem(kOnGpu ? kCount<Theme> : 3, std::nullopt, visit);
  for (const auto& [operation, tally] : tallies) {
    fmt::print("{}: {} problems, {} launches, worst share of the bound {:.3f}\n", operation, tally.problems,
               tally.launches, tally.worst);
  }
}

/// Goes through the steps of a trial, and returns what they found.
Verification inspect(const Candidate& kernel, const Call& call) {
  const cmpshim::Reference reference = reference_for(call);
  Call trial = call;
  Buffer output;
  if (!is_repeatable(call)) {
    output = Buffer(reference.trial_bytes(call));
    EXPECT_EQ(reference.redirect(trial, output.data()), 0);
  }
  Verification found{};
  const Buffer memory(sizeof found);
  memory.write(&found);
  auto* const results = reinterpret_cast<Verification*>(memory.data());
  EXPECT_EQ(reference.scan(call, results), 0);
  EXPECT_EQ(reference.terms(call, results), 0);
  EXPECT_EQ(reference.samples(call, trial, nullptr), 0);
  EXPECT_EQ(launch_with_scratch(kernel, trial), 0);
  EXPECT_EQ(reference.samples(trial, trial, results), 0);
  std::memcpy(&found, memory.read().data(), sizeof found);
  output.expect_margins_intact();
  for (ReferenceSums& terms : found.terms) terms.sum = finished(call, terms.sum);
  return found;
}

TEST_F(Properties, TuningAcceptsEveryKernel) {
  std::atomic<int> verified = 0;
  for_each_problem(1, Theme::ordinary, [&](const Candidate& kernel, const Problem& problem, Draw&) {
    const Verification found = inspect(kernel, problem.call);
    EXPECT_EQ(found.seen & kNotFinite, 0);
    std::vector<Expected> expected;
    for (const ReferenceSums& terms : found.terms)
      expected.push_back({terms.sum, terms.magnitudes, std::sqrt(terms.squares)});
    const DType output = info_of(problem.call).output;
    if (!can_verify(expected, output)) return;
    const Bounds bounds = bounds_of(kernel, problem.call);
    EXPECT_TRUE(is_right(expected, found.observed, output, bounds.error_factor, bounds.typical)) << kernel.name;
    ++verified;
  });
  EXPECT_GT(verified.load(), 0);
}

}  // namespace
}  // namespace cmpshim::test
