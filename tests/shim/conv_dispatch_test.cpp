// What convolution adds to dispatching: scratch, and the vendor's many plans.
#include <gmock/gmock.h>

#include <cmath>

#include "kernels/candidates.hpp"
#include "tests/shim/fakes.hpp"
#include "tests/support/conv_fixture.hpp"

namespace cmpshim::test {
namespace {

constexpr std::size_t kMebibyte = 1 << 20;
std::size_t scratch_given = 0;
std::size_t least_scratch = 0;

std::vector<Candidate> fake_conv_candidates() {
  Candidate implicit{"implicit", Op::conv, DType::f32};
  implicit.supports = [](const Call&) { return true; };
  implicit.error_factor = [](const Call&) { return 1e-6; };
  implicit.work = [](const Call&, Sms) { return Work{{}, 1e7}; };
  Candidate slower = implicit;
  Candidate winograd = implicit;
  implicit.launch = [](const Call& call, Scratch) { return fake_run("implicit", call); };
  slower.name = "slower";
  slower.work = [](const Call&, Sms) { return Work{{}, 2e7}; };
  slower.launch = [](const Call& call, Scratch) { return fake_run("slower", call); };
  winograd.name = "winograd";
  winograd.precision = Precision::balanced;
  winograd.error_factor = [](const Call&) { return HUGE_VAL; };
  winograd.typical_factor = 2;
  winograd.work = [](const Call&, Sms) { return Work{{}, 1e3}; };
  winograd.scratch = [](const Call&, std::size_t limit) {
    return limit < least_scratch ? 0 : std::min(limit, 100 * kMebibyte);
  };
  winograd.launch = [](const Call& call, Scratch scratch) {
    scratch_given = scratch.bytes;
    return fake_run("winograd", call);
  };
  return {slower, implicit, winograd};
}

class DispatchingConv : public FakeTest {
 protected:
  void start(std::size_t scratch_bytes = Config().scratch_bytes, Rewrite rewrite = Rewrite::off) {
    world.seconds = {{"vendor", 9e-3}, {"slower", 3e-3}, {"implicit", 2e-3}, {"winograd", 1e-3}};
    least_scratch = 16 * kMebibyte;
    Config config;
    config.cache_dir = folder;
    config.scratch_bytes = scratch_bytes;
    config.rewrite = rewrite;
    dispatcher.reset();
    session.emplace(config, fake_conv_candidates(), sink());
    dispatcher.emplace(*session, device, Library{"cudnn9.0.0", {Op::conv}, 1});
  }

  std::string who_runs(std::uint32_t plan = 1) {
    ConvCall call{problem_of({.in_channels = 64, .out_channels = 64, .size = {1, 64, 64}}, DType::f32)};
    call.y = &caller_output;
    call.plan = plan;
    world.real_runs.clear();
    const Completed completed = complete(*dispatcher, call);
    EXPECT_EQ(completed.status, 0);
    if (completed.left.problem != nullptr) left = completed.left;
    EXPECT_EQ(world.real_runs.size(), 1U);
    return world.real_runs.at(0);
  }

  FakeDevice device;
  LeftToVendor left;
  std::optional<Session> session;
  std::optional<Dispatcher> dispatcher;
};

TEST_F(DispatchingConv, AShortCallHasTheVendorsModuleRewrittenOnlyForATrialThatItCouldWin) {
  const auto times_the_vendor = [&](Rewrite rewrite, double ours, const std::string& winner) {
    world = {};
    start(Config().scratch_bytes, rewrite);
    world.seconds = {{"vendor", 700e-6}, {"slower", 3 * ours}, {"implicit", 2 * ours}, {"winograd", ours}};
    EXPECT_EQ(who_runs(), winner);
    std::filesystem::remove(folder / (dispatcher->fingerprint() + ".jsonl"));
    return world.trial_runs["vendor"] > 0;
  };
  EXPECT_TRUE(times_the_vendor(Rewrite::off, 100e-6, "winograd"));
  EXPECT_FALSE(times_the_vendor(Rewrite::automatic, 100e-6, "winograd"));
  EXPECT_TRUE(times_the_vendor(Rewrite::automatic, 800e-6, "vendor"));
}

TEST_F(DispatchingConv, ShortOfMemoryItUsesLessScratchAndThenTheImplicitKernel) {
  start();
  EXPECT_EQ(who_runs(), "winograd");
  EXPECT_EQ(scratch_given, 100 * kMebibyte);
  world.free_bytes = 30 * kMebibyte;
  EXPECT_EQ(who_runs(), "winograd");
  EXPECT_EQ(scratch_given, 25 * kMebibyte);
  world.free_bytes = 0;
  EXPECT_EQ(who_runs(), "implicit");
  EXPECT_THAT(messages, testing::IsEmpty());
}

TEST_F(DispatchingConv, OnAHealthyCardScratchMustSaveMoreThanMappingItAgain) {
  start();
  world.seconds["vendor"] = 5e-3;
  EXPECT_EQ(who_runs(), "winograd") << "a throttled card takes any gain";

  device.rates = healthy_rates();
  start();
  world.seconds["vendor"] = 5e-3;
  EXPECT_EQ(who_runs(1), "implicit");
  world.seconds["vendor"] = 1.5e-3;
  EXPECT_EQ(who_runs(2), "vendor");
  world.seconds["vendor"] = 9e-3;
  EXPECT_EQ(who_runs(3), "winograd") << "it saves 8 ms against this plan";
  world.seconds["vendor"] = 6.1e-3;
  EXPECT_EQ(who_runs(4), "winograd") << "the margin over the vendor does not add to the 5 ms";
  start();
  world.scratch_requests = 0;
  EXPECT_EQ(who_runs(1), "implicit") << "from the table too";
  EXPECT_EQ(world.scratch_requests, 0);
}

TEST_F(DispatchingConv, TheVendorDoesNotKeepACallThatItGotForWantOfScratch) {
  start();
  world.seconds["vendor"] = 1.5e-3;
  EXPECT_EQ(who_runs(), "winograd");
  world.free_bytes = 0;
  EXPECT_EQ(who_runs(), "vendor");
  EXPECT_EQ(left.problem, nullptr);
  world.seconds["vendor"] = 1e-4;
  world.free_bytes = 1000 * kMebibyte;
  EXPECT_EQ(who_runs(2), "vendor");
  EXPECT_NE(left.problem, nullptr);
}

TEST_F(DispatchingConv, AKernelThatTakesAnyScratchDoesNotAskForEverLess) {
  start();
  EXPECT_EQ(who_runs(), "winograd");
  least_scratch = 16;
  world.free_bytes = world.scratch_requests = 0;
  EXPECT_EQ(who_runs(), "implicit");
  EXPECT_LE(world.scratch_requests, 7);
}

TEST_F(DispatchingConv, WithoutTheScratchForATrialNoResultIsStored) {
  start();
  world.free_bytes = 0;
  EXPECT_NE(who_runs(), "vendor");
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

TEST_F(DispatchingConv, TheScratchLimitBoundsItAndHasResultsOfItsOwn) {
  start(0);
  EXPECT_EQ(who_runs(), "implicit");
  start(20 * kMebibyte);
  EXPECT_EQ(who_runs(), "winograd");
  EXPECT_EQ(scratch_given, 20 * kMebibyte);
}

TEST_F(DispatchingConv, AFastAlgorithmThatFailsGivesWayToTheImplicitKernelWithOneWarning) {
  start();
  EXPECT_EQ(who_runs(), "winograd");
  world.errors["winograd"] = 2;
  EXPECT_EQ(who_runs(), "implicit");
  EXPECT_EQ(who_runs(), "implicit");
  EXPECT_THAT(messages, testing::ElementsAre(testing::HasSubstr("winograd failed to launch (error 2)")));
}

TEST_F(DispatchingConv, AResultAgainstAPoorPlanDoesNotStandForAGoodOne) {
  start(0);
  EXPECT_EQ(who_runs(1), "implicit");
  world.seconds["vendor"] = 1e-4;
  world.trial_runs.clear();
  EXPECT_EQ(who_runs(2), "vendor");
  EXPECT_EQ(world.trial_runs["slower"], 0) << "it lost against the first plan already";
  EXPECT_EQ(who_runs(1), "implicit");
}

TEST(ConvPrediction, CountsTheFfmaInsideCufft) {
  const std::vector<Candidate> candidates = all_candidates();
  const ConvCall call{problem_of({.size = {1, 512, 512}, .filter = {1, 33, 33}}, DType::f32)};
  EXPECT_GT(find_candidate(candidates, "f32_conv_fft")->work(call, {56, 64 << 10}).operations[Family::ffma], 0);
}

}  // namespace
}  // namespace cmpshim::test
