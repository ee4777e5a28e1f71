// What tuning leaves out to keep its pauses short, and what it refuses to believe.
#include <gmock/gmock.h>

#include <random>

#include "tests/shim/dispatching.hpp"
#include "tests/support/conv_fixture.hpp"

namespace cmpshim::test {
namespace {

/// The fakes take about what a 50HX's rates predict.
class QuickTuning : public Dispatching {
 protected:
  QuickTuning() {
    world.grows = true;
    world.seconds = {{"vendor", 700e-6}, {"half2", 100e-6}, {"narrow", 150e-6}, {"split", 400e-6}, {"ffma", 200e-6}};
  }

  /// The GPU's seconds that the call's tuning took.
  double pause_of(const GemmCall& call, const std::string& winner = "half2") {
    world.trial_runs.clear();
    const double start = world.clock;
    EXPECT_EQ(who_runs(call), winner);
    const double with_tuning = world.clock - start;
    EXPECT_EQ(who_runs(call), winner);
    return 2 * with_tuning - (world.clock - start);
  }

  static GemmCall huge() { return fake_call(1 << 20); }
};

TEST_F(QuickTuning, ALongCallIsTimedOnASliceAndAHopelessVendorNotAtAll) {
  start();
  EXPECT_LT(pause_of(huge()), 0.05) << "one run of the winner takes 0.1 s";
  EXPECT_EQ(world.trial_runs["vendor"], 0);
  const nlohmann::json line = nlohmann::json::parse(contents(table()));
  EXPECT_NEAR(line["us"]["half2"], 102'400, 1000) << "the whole call's time";
  EXPECT_FALSE(line["us"].contains("vendor"));
  EXPECT_GT(line["projected_us"]["vendor"], 600'000);
  start();
  EXPECT_NEAR(dispatcher->dispatch(huge(), Vendor(&kFakeVendor), {.overhead = Overhead::through_interpreter(1e-5)})
                  .choice.saved_seconds,
              0.58, 0.05);
}

TEST_F(QuickTuning, FullEffortTimesEveryContenderOnTheWholeCallAndAnnouncesNothing) {
  start("tune_effort = 'full'");
  EXPECT_GT(pause_of(huge()), 2 * (0.7 + 0.1 + 0.4));
  EXPECT_THAT(notes, testing::IsEmpty());
}

TEST_F(QuickTuning, ItIsAnnouncedOnceAndOnlyByAProcessThatTunes) {
  for (int process = 0; process < 2; ++process) {
    start();
    who_runs(fake_call(100));
    who_runs(fake_call(4000));
  }
  EXPECT_THAT(notes, testing::ElementsAre(testing::HasSubstr("tuning is under way")));
}

TEST_F(QuickTuning, TheVendorIsTimedAfterAllWhereOursFallsShortOfItsProjection) {
  world.seconds = {{"vendor", 700e-6}, {"half2", 800e-6}, {"split", 3200e-6}};
  start();
  pause_of(fake_call(8192), "vendor");
}

TEST_F(QuickTuning, TheVendorIsAlwaysTimedWhereTheProbeHasNotShownItsUnitsThrottled) {
  device.rates = healthy_rates();
  start();
  pause_of(fake_call(65536));
  EXPECT_GT(world.trial_runs["vendor"], 0);

  device.rates = published_rates(Card::cmp170hx);
  for (Candidate& candidate : candidates) candidate.dtype = DType::bf16;
  start();
  GemmCall call = fake_call(65536);
  call.problem.input = call.problem.output = DType::bf16;
  world.seconds["vendor"] = 20e-6;
  pause_of(call, "vendor");
}

TEST_F(QuickTuning, AVendorThatOnlyRewritingMakesFastIsLeftToFullEffort) {
  std::erase_if(candidates, [](const Candidate& candidate) { return candidate.name != "split"; });
  candidates.front().dtype = DType::f32;
  GemmCall call = fake_call(65536);
  call.problem.input = call.problem.output = DType::f32;
  world.seconds["vendor"] = 350e-6;
  start("rewrite = 'off'");
  pause_of(call, "split");
  EXPECT_EQ(world.trial_runs["vendor"], 0);

  call.problem.m /= 4;
  start("rewrite = 'auto'\nmode = 'frozen'");
  EXPECT_EQ(who_runs(call), "split") << "only a measurement shows that the vendor's kernel was rewritten";
  start("rewrite = 'auto'");
  pause_of(call, "split");
  EXPECT_EQ(world.trial_runs["vendor"], 0);
  start("rewrite = 'auto'\ntune_effort = 'full'");
  pause_of(call, "vendor");
}

TEST_F(QuickTuning, ANewerCandidateJoinsAnOlderTableAndOnlyItsProblemsAreTunedAgainOnce) {
  Candidate narrow = *find_candidate(candidates, "narrow");
  std::erase_if(candidates, [](const Candidate& candidate) { return candidate.name == "narrow"; });
  start();
  for (const std::int64_t m : {512, 4096}) pause_of(fake_call(m));
  const std::filesystem::path older = table();

  narrow.generation = 1;
  candidates.push_back(narrow);
  world.seconds["narrow"] = 50e-6;
  start("mode = 'frozen'");
  EXPECT_EQ(table(), older);
  EXPECT_EQ(dispatcher->dispatch(fake_call(512), Vendor(&kFakeVendor)).choice.reason, Reason::table);
  for (const int tuned : {1, 0}) {
    start();
    EXPECT_EQ(who_runs(fake_call(512)), "narrow");
    EXPECT_EQ(who_runs(fake_call(4096)), "half2");
    EXPECT_EQ(counts()["tuned"], tuned);
  }
}

TEST_F(QuickTuning, ANeighbourThatFoundTheVendorFastOutweighsTheModel) {
  world.seconds["vendor"] = 20e-6;
  start();
  pause_of(fake_call(1024), "vendor");
  pause_of(fake_call(16384), "vendor");
}

TEST_F(QuickTuning, ANewSizeTimesOnlyWhatWasCloseOnItsNeighbourEvenInANewProcess) {
  start();
  pause_of(fake_call(512));
  EXPECT_THAT(world.trial_runs, testing::SizeIs(4));
  start();
  pause_of(fake_call(768));
  EXPECT_THAT(world.trial_runs, testing::ElementsAre(testing::Key("half2")));
}

TEST_F(QuickTuning, ACloseRunnerUpCanStillWinTheNewSize) {
  world.seconds["narrow"] = 104e-6;
  start();
  pause_of(fake_call(512));
  world.seconds["narrow"] = 95e-6;
  pause_of(fake_call(768), "narrow");
}

TEST_F(QuickTuning, DataThatStrainsTheGuardDecidesOnlyUntilTheNextTuning) {
  start();
  for (const std::int64_t m : {4096, 6144}) {  // the second has a neighbour
    const std::string before = contents(table());
    world.seconds["half2"] = 500e-6;
    EXPECT_EQ(who_runs(fake_call(m)), "split");
    EXPECT_EQ(contents(table()), before);
    world.seconds["half2"] = 100e-6;
    EXPECT_EQ(who_runs(fake_call(m)), "half2");
    EXPECT_NE(contents(table()), before);
  }
  EXPECT_EQ(counts()["tuned"], 2);
  EXPECT_THAT(messages, testing::IsEmpty());
}

TEST_F(QuickTuning, ANeighbourShowsALesserStrainButNotAShapeThatSlowsEveryKernel) {
  start();
  who_runs(fake_call(4096));
  world.seconds["half2"] = 190e-6;
  who_runs(fake_call(6144));
  EXPECT_EQ(counts()["tuned"], 1);
  world.seconds["split"] = 760e-6;
  who_runs(fake_call(3072));
  EXPECT_EQ(counts()["tuned"], 2);
}

TEST_F(QuickTuning, ASteadyKernelThatIsTheBetterOnAnyDataShowsNoStrain) {
  candidates[1].work = [](const Call& call, Sms sms) {
    Work work = fake_candidate<0>().work(call, sms);
    work.operations[Family::hfma2] *= 0.9;
    return work;
  };
  world.seconds["split"] = 20e-6;
  start();
  EXPECT_EQ(who_runs(fake_call(4096)), "split");
  EXPECT_GT(world.trial_runs["half2"], 0);
  EXPECT_EQ(counts()["tuned"], 1);
}

TEST_F(QuickTuning, StrainIsJudgedAgainstOneNeighbourThatTimedBothKernels) {
  start();
  const auto tune_at = [&](std::int64_t m, double slowness) {
    world.seconds["half2"] = slowness * 100e-6;
    world.seconds["split"] = slowness * 400e-6;
    who_runs(fake_call(m));
  };
  tune_at(16384, 1);
  tune_at(4096, 0.5);
  ASSERT_EQ(world.trial_runs["split"], 1) << "the nearer neighbour has timed half2 alone";
  tune_at(3072, 1);
  EXPECT_EQ(counts()["tuned"], 3);
}

/// Here the times do not grow with the size, so each neighbour gives another correction.
TEST_F(Dispatching, TheOrderOfProblemsDoesNotChangeTheirWinner) {
  std::mt19937 random(0);
  std::array doublings{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  for (int round = 0; round < 40; ++round) {
    std::ranges::shuffle(doublings, random);
    SCOPED_TRACE(testing::PrintToString(doublings));
    start();
    for (const int each : doublings) ASSERT_EQ(who_runs(fake_call(1024 << each)), "half2");
    ASSERT_EQ(counts()["tuned"], doublings.size());
    std::filesystem::remove(table());
  }
}

TEST_F(QuickTuning, AFailedCheckKeepsTheKernelFromThoseCallsOnlyUntilItPasses) {
  world.results = {{"half2", 2}, {"split", 2}};
  start();
  for (int call = 0; call < 100; ++call) EXPECT_EQ(complete(*dispatcher, fake_call(4096)).left.problem, nullptr);
  EXPECT_THAT(world.real_runs, testing::Each("vendor"));
  EXPECT_EQ(world.scans, 4) << "at calls 0, 1, 9 and 73";
  EXPECT_THAT(nlohmann::json::parse(contents(table()))["key"], testing::EndsWith(" check=failed"));

  world.results.clear();
  for (int call = 0; call < 485; ++call) who_runs(fake_call(4096));
  EXPECT_EQ(who_runs(fake_call(4096)), "half2");
  EXPECT_THAT(contents(table()), testing::HasSubstr(R"("use":"half2")"));
}

TEST_F(QuickTuning, AKernelThatFailedItsCheckIsNotPredictedForThatKeyInAnyProcess) {
  world.results = {{"half2", 2}, {"split", 2}};
  start("mode = 'custom'");
  EXPECT_EQ(who_runs(fake_call(900)), "narrow");
  world.capturing = true;
  EXPECT_EQ(who_runs(fake_call(901)), "vendor") << "narrow does not support it";
  start("mode = 'custom'");
  EXPECT_EQ(who_runs(fake_call(900)), "narrow");

  world.capturing = false;
  world.results.clear();
  EXPECT_EQ(who_runs(fake_call(900)), "half2");
  start("mode = 'custom'\ntune_budget = 0");
  EXPECT_EQ(who_runs(fake_call(900)), "half2");
}

TEST_F(QuickTuning, ThroughAnInterpreterAShortCallAlsoTimesTheKernelThatNeedsNoScratch) {
  candidates[0].scratch = [](const Call&, std::size_t limit) { return std::min<std::size_t>(limit, 16); };
  start("mode = 'custom'");
  who_runs(fake_call(1024));
  EXPECT_EQ(
      name_of(dispatcher
                  ->dispatch(fake_call(1536), Vendor(&kFakeVendor), {.overhead = Overhead::through_interpreter(500e-6)})
                  .choice.candidate),
      "split");
}

TEST_F(QuickTuning, OneStallDoesNotCostTheFavouriteItsWin) {
  world.stalls["half2"] = 2e-3;
  start();
  pause_of(fake_call(900));
  EXPECT_NEAR(nlohmann::json::parse(contents(table()))["us"]["half2"], 88, 1);
}

TEST_F(QuickTuning, AFarNeighbourDoesNotByItselfRuleTheVendorOut) {
  for (Candidate& candidate : candidates) candidate.dtype = DType::bf16;
  device.rates = published_rates(Card::cmp170hx);
  start();
  for (const auto& [m, winner] : {std::pair(1024, "half2"), {16384, "vendor"}}) {
    GemmCall call = fake_call(m);
    call.problem.input = call.problem.output = DType::bf16;
    pause_of(call, winner);
    world.seconds["vendor"] = 50e-6;
  }
}

TEST_F(QuickTuning, FullEffortMeasuresAQuickResultAgainOnce) {
  for (const auto& [config, tuned] :
       {std::pair("", 1), {"tune_effort = 'full'", 1}, {"tune_effort = 'full'", 0}, {"", 0}}) {
    start(config);
    EXPECT_EQ(who_runs(huge()), "half2");
    EXPECT_EQ(counts()["tuned"], tuned) << config;
  }
  EXPECT_TRUE(report()["problems"][0]["us"].contains("vendor"));
}

TEST_F(QuickTuning, ACallTooShortToGainGetsAnExactKernelUnlessAPinSaysOtherwise) {
  world.grows = false;
  world.seconds = {{"vendor", 9e-6}, {"half2", 3e-6}, {"narrow", 3e-6}, {"split", 4e-6}};
  for (const char* config : {"", "mode = 'frozen'", "mode = 'custom'"}) {
    start(config);
    EXPECT_EQ(who_runs(fake_call(64, 128)), "split") << config;
  }
  start("[[pin]]\nuse = 'half2'");
  EXPECT_EQ(who_runs(fake_call(64, 128)), "half2");
}

TEST(Neighbours, DifferOnlyInSizesEpilogueAndPlan) {
  const auto distance_to = [](const std::string& from, const std::string& to) {
    const std::string key = "conv f16 n=2 cin=384 out=1x64x64 filter=1x3x3 aligned=1 bias=0 among=all plan=7";
    return key_distance(key, std::string(key).replace(key.find(from), from.size(), to));
  };
  EXPECT_EQ(distance_to("plan=7", "plan=9"), 0);
  EXPECT_EQ(distance_to("n=2 cin=384", "n=4 cin=192"), 2);
  EXPECT_EQ(distance_to("64x64", "128x128"), 2);
  EXPECT_EQ(distance_to("bias=0", "bias=1"), 0.25);
  for (const auto& [from, to] : std::map<std::string, std::string>{{"f16", "f32"},
                                                                   {"3x3", "1x1"},
                                                                   {"aligned=1", "aligned=0"},
                                                                   {"all", "custom"},
                                                                   {"cin=384 ", ""},
                                                                   {"384", "x"}})
    EXPECT_EQ(distance_to(from, to), std::nullopt) << from;
}

TEST(Neighbours, GiveEachCandidateItsNearestUsableCorrection) {
  const std::map<std::string, TuningResult> results{
      {"conv f16 n=1 plan=1", {"a", {{"a", 4}, {"b", 6}, {"vendor", 8}}, {{"a", 2}, {"b", 2}, {"vendor", 2}}}},
      {"conv f16 n=2 plan=2",
       {"a", {{"a", 1}, {"b", -1}, {"c", 1}, {"vendor", 1}}, {{"a", 2}, {"b", 2}, {"vendor", 2}}}},
      {"conv f16 n=1024 plan=1", {"d", {{"d", 1}}, {{"d", 1}}}}};
  const Calibration calibration = calibrate("conv f16 n=4 plan=1", results);
  std::map<std::string, double> factors;
  for (const char* name : {"a", "b", "c", "d", "vendor"}) {
    if (const Neighbour* neighbour = nearest_with(calibration, {name})) factors[name] = neighbour->at(name).factor;
  }
  EXPECT_EQ(factors, (std::map<std::string, double>{{"a", 0.5}, {"b", 3}, {"vendor", 4}}));
}

TEST(Slices, StayInsideTheirCallAndEndAtASizeThatCannotBeCut) {
  ConvProblem transposed = problem_of({.size = {1, 50, 60}}, DType::f32);
  transposed.transposed = true;
  transposed.axis[1] = {50, 99, 3, 2, 1, 1};
  const std::vector<Call> calls{
      packed_gemm(DType::f16, 5000, 1001, 64, 3), ConvCall{transposed},
      ConvCall{problem_of({.batch = 3, .size = {9, 77, 60}}, DType::f16)},
      ConvCall{problem_of({.size = {1, 1, 9000}, .filter = {1, 1, 3}, .pad = {}}, DType::f16)},
      AttentionCall{.batch = 3, .kv_heads = 5, .queries = 3000, .keys = 777}};
  for (Call call : calls) {
    int cuts = 0;
    for (std::optional<Call> half = half_of(call); half; call = *half, half = half_of(call), ++cuts) {
      EXPECT_THAT(info_of(*half).sizes, testing::Pointwise(testing::Le(), info_of(call).sizes));
      ASSERT_NE(info_of(*half).sizes, info_of(call).sizes);
      if (const auto* conv = std::get_if<ConvCall>(&*half)) {
        for (int a = 0; a < kAxes; ++a)
          EXPECT_LE(conv->problem.axis[a].in, std::get<ConvCall>(call).problem.axis[a].in);
      }
    }
    EXPECT_GE(cuts, 4) << describe(call);
  }
  EXPECT_FALSE(half_of(NormCall{.rows = 64, .length = 4096}));
}

}  // namespace
}  // namespace cmpshim::test
