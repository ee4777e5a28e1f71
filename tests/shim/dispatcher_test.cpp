#include <gmock/gmock.h>

#include "bench/allocations.hpp"
#include "tests/shim/dispatching.hpp"

namespace cmpshim::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST_F(Dispatching, TunesOnceAndANewProcessNotAtAll) {
  start();
  EXPECT_EQ(who_runs(), "half2");
  EXPECT_EQ(who_runs(), "half2");
  EXPECT_EQ(counts(), nlohmann::json::parse(R"({"calls": 2, "custom": 2, "vendor": 0, "tuned": 1,
                                                "candidates": {"half2": 2}, "vendor_reasons": {}})"));
  world.trial_runs.clear();
  start();
  EXPECT_EQ(who_runs(), "half2");
  EXPECT_EQ(counts()["tuned"], 0);
  EXPECT_THAT(world.trial_runs, IsEmpty());
  EXPECT_EQ(report()["problems"][0]["us"]["vendor"], 8000);
  EXPECT_THAT(messages, IsEmpty());
}

TEST_F(Dispatching, TheVendorKeepsACallUnlessBeatenByFivePercent) {
  world.seconds["vendor"] = 1.04e-3;
  start();
  EXPECT_EQ(who_runs(), "vendor");
  EXPECT_EQ(counts()["vendor_reasons"]["table"], 1);
  world.seconds["vendor"] = 1.07e-3;
  EXPECT_EQ(who_runs(fake_call(4096)), "half2");
}

TEST_F(Dispatching, AKernelWithScratchMustWinBackTheBorrowing) {
  candidates[0].scratch = [](const Call&, std::size_t limit) { return std::min<std::size_t>(limit, 16); };
  world.seconds["half2"] = 30e-6;
  world.seconds["narrow"] = 31e-6;
  start();
  EXPECT_EQ(who_runs(fake_call(800)), "narrow");
  world.seconds["narrow"] = 32e-6;
  EXPECT_EQ(who_runs(fake_call(100)), "half2");

  const TuningResult result{"vendor", {{"half2", 30}, {"narrow", 31}, {"split", 32}}};
  std::vector<std::string_view> order;
  for (const Candidate* candidate : ranking_of(result, candidates)) order.push_back(name_of(candidate));
  EXPECT_THAT(order, ElementsAre("vendor", "narrow", "half2", "split"));
}

TEST_F(Dispatching, ACallThatHasRunIsNotRunAgainWhenItsLogLineFindsNoMemory) {
  const Config config{.mode = Mode::frozen, .cache_dir = folder, .log = LogLevel::debug};
  session.emplace(config, candidates, [](const std::string& line) {
    if (line.starts_with("cmpshim: debug")) throw std::bad_alloc();
  });
  dispatcher.emplace(*session, device, Library{"cublas13.0.0", {Op::gemm}, 1});
  EXPECT_EQ(who_runs(), "half2");
}

TEST_F(Dispatching, ClearLosersAreTimedOnceAndHopelessOnesNever) {
  world.seconds["narrow"] = 1.1e-3;
  start("tune_effort = 'full'");
  who_runs(fake_call(800));
  EXPECT_EQ(world.trial_runs["split"], 2) << "its check, and one timing";
  EXPECT_GT(world.trial_runs["narrow"], 4);
  EXPECT_EQ(world.trial_runs["ffma"], 0);
}

TEST_F(Dispatching, AWrongKernelLosesHoweverFast) {
  world.results["half2"] = 1.5;
  start();
  EXPECT_EQ(who_runs(), "split");
  EXPECT_THAT(messages, ElementsAre(HasSubstr("half2 failed its check")));
}

TEST_F(Dispatching, PrecisionLimitsWhoCompetes) {
  start("precision = 'exact'");
  EXPECT_EQ(who_runs(), "split");
  start("precision = 'fast'");
  EXPECT_EQ(who_runs(), "long");
  EXPECT_EQ(who_runs(std::get<GemmCall>(*with_vendor_math(fake_call(), VendorMath::f32_pedantic))), "split");
  EXPECT_EQ(who_runs(fake_call(), Precision::exact), "split");
  start();
  EXPECT_EQ(who_runs(), "half2");
  EXPECT_EQ(who_runs(fake_call(1024, 1 << 25)), "split") << "the error factor has outgrown balanced";
}

TEST_F(Dispatching, TheVendorsF16ModesCompeteOnlyWhenAllowedOrAskedFor) {
  start();
  EXPECT_EQ(who_runs(), "half2");
  EXPECT_EQ(who_runs(std::get<GemmCall>(*with_vendor_math(fake_call(), VendorMath::f16))), "vendor_f16_pedantic");
  start("allow_unguarded = true");
  EXPECT_EQ(who_runs(), "vendor_f16_pedantic");
  EXPECT_EQ(counts()["vendor"], 1);
  GemmCall inexact_alpha = fake_call();
  inexact_alpha.alpha.value = 0.1F;
  EXPECT_EQ(who_runs(inexact_alpha), "half2");
  start("allow_unguarded = true\nprecision = 'exact'");
  EXPECT_EQ(who_runs(), "split");
  start("allow_unguarded = true\nmode = 'frozen'");
  EXPECT_EQ(who_runs(fake_call(4096)), "half2") << "only measurement may choose them";
}

TEST_F(Dispatching, WithoutTuningTheRatesDecideAndNothingIsStored) {
  for (const char* config : {"mode = 'frozen'", "tune_budget = 0"}) {
    device.rates = published_rates(Card::cmp50hx);
    start(config);
    EXPECT_EQ(who_runs(), "half2");
    device.rates = healthy_rates();
    start(config);
    EXPECT_EQ(who_runs(), "vendor");
    EXPECT_EQ(counts()["vendor_reasons"]["predicted"], 1);
  }
  EXPECT_THAT(world.trial_runs, IsEmpty());
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

TEST_F(Dispatching, TheBudgetEndsTuning) {
  start("tune_budget = 1e-9");
  who_runs();
  who_runs(fake_call(4096));
  EXPECT_EQ(counts()["tuned"], 1);
  EXPECT_THAT(messages, ElementsAre(HasSubstr("warning: tuning has spent its budget of 1e-09 s")));
}

TEST_F(Dispatching, AnObstacleGivesAPredictionAndTuningComesLater) {
  std::int64_t m = 1024;
  start();
  for (bool* obstacle : {&world.capturing, &world.ordinary_data, &world.has_memory}) {
    const std::string before = contents(table());
    *obstacle = !*obstacle;
    EXPECT_EQ(who_runs(fake_call(m)), "half2");
    EXPECT_EQ(contents(table()), before);
    *obstacle = !*obstacle;
    who_runs(fake_call(m));
    EXPECT_NE(contents(table()), before);
    m *= 2;
  }
}

TEST_F(Dispatching, DataThatIsAlwaysZeroIsLookedAtEverMoreRarely) {
  world.ordinary_data = false;
  start();
  for (int i = 0; i < 1000; ++i) who_runs();
  EXPECT_EQ(world.scans, 10);
}

TEST_F(Dispatching, RecordNotesEachNewProblemOnceAndTunesNothing) {
  for (int process = 0; process < 2; ++process) {
    start("mode = 'record'");
    who_runs(fake_call(1000));
    who_runs(fake_call(1001));
  }
  const auto noted = nlohmann::json::parse(contents(table().replace_extension(".record")));
  EXPECT_EQ(noted["problem"], "gemm f16 m=1000 n=1024 k=1024 batch=1");
  EXPECT_FALSE(std::filesystem::exists(table()));
  EXPECT_THAT(world.trial_runs, IsEmpty());
}

TEST_F(Dispatching, CustomNeverUsesTheVendorWhereAKernelFitsAndKeepsItsResultApart) {
  world.seconds["vendor"] = 1e-5;
  start("mode = 'custom'");
  EXPECT_EQ(who_runs(), "half2");
  GemmCall other_type = fake_call();
  other_type.problem.input = DType::f32;
  EXPECT_EQ(who_runs(other_type), "vendor");
  EXPECT_EQ(counts()["vendor_reasons"]["no_candidate"], 1);
  start();
  EXPECT_EQ(who_runs(), "vendor");
}

TEST_F(Dispatching, AnAssumedCardDropsWhatItThrottles) {
  device.rates = healthy_rates();
  world.seconds["ffma"] = 1e-5;
  start("mode = 'custom'");
  EXPECT_EQ(who_runs(), "ffma");
  start("mode = 'custom'\nassume_card = '50hx'");
  EXPECT_EQ(who_runs(), "half2");
}

TEST_F(Dispatching, ACardThatWasUnlockedGetsResultsOfItsOwn) {
  start();
  EXPECT_EQ(who_runs(), "half2");
  FakeDevice unlocked;
  unlocked.rates = healthy_rates();
  Dispatcher second(*session, unlocked, {"cublas13.0.0", {Op::gemm}, 1});
  world.seconds["vendor"] = 1e-4;
  complete(second, fake_call());
  EXPECT_EQ(world.real_runs.back(), "vendor");
  EXPECT_EQ(who_runs(), "half2");
}

TEST_F(Dispatching, TheFingerprintFollowsTheLibraryAndTheKernels) {
  start();
  EXPECT_THAT(dispatcher->fingerprint(), testing::StartsWith("sm75-56sm-ffma+tensor-cublas13.0.0+rewritten-"));
  EXPECT_NE(Dispatcher(*session, device, {"cublas12.9.1", {Op::gemm}, 1}).fingerprint(), dispatcher->fingerprint());
  EXPECT_NE(Dispatcher(*session, device, {"cublas13.0.0", {Op::gemm}, 2}).fingerprint(), dispatcher->fingerprint());
}

TEST_F(Dispatching, APinOverridesTheTableAndTheMode) {
  start();
  EXPECT_EQ(who_runs(), "half2");
  start("[[pin]]\nop = 'gemm'\nuse = 'vendor'");
  EXPECT_EQ(who_runs(), "vendor");
  EXPECT_EQ(counts()["vendor_reasons"]["pin"], 1);
  start("mode = 'custom'\n[[pin]]\nuse = 'vendor'");
  EXPECT_EQ(who_runs(), "vendor");
  world.seconds["vendor"] = 1e-5;
  start("tune_effort = 'full'\n[[pin]]\nm = { min = 2000 }\nuse = 'custom'");
  EXPECT_EQ(who_runs(fake_call(2000)), "half2");
  EXPECT_EQ(who_runs(fake_call(1999)), "vendor");
}

TEST_F(Dispatching, TheFirstPinThatMatchesAndCanRunWins) {
  start(R"(pin = [{op = "conv", use = "vendor"}, {dtype = "f32", use = "vendor"}, {device = 1, use = "vendor"},
                  {device = "sm_86", use = "vendor"}, {use = "long"}, {use = "narrow"},
                  {device = "cmp 50HX", k = 1024, use = "split"}, {use = "vendor"}])");
  EXPECT_EQ(who_runs(fake_call(100)), "narrow");
  EXPECT_EQ(who_runs(), "split");
  EXPECT_EQ(who_runs(fake_call(1024, 512)), "vendor");
}

TEST_F(Dispatching, APinForAnEmptyDeviceIsNamedAndIgnored) {
  for (const char* config : {"[[pin]]\ndevice = ''\nuse = 'vendor'", "[[pin]]\ndevice = ' '\nuse = 'vendor'"}) {
    messages.clear();
    start(config);
    EXPECT_EQ(who_runs(), "half2");
    EXPECT_THAT(messages, ElementsAre(HasSubstr("config.toml:2: \"device\": it is empty")));
  }
}

TEST_F(Dispatching, APinOfAnUnknownCandidateIsNamedAndIgnored) {
  start("[[pin]]\nuse = 'warp9'");
  EXPECT_EQ(who_runs(), "half2");
  EXPECT_THAT(messages, ElementsAre(HasSubstr("config.toml:2: \"use\": \"warp9\"")));
}

TEST_F(Dispatching, SupportIsCheckedOnEveryCallThatSharesAKey) {
  world.seconds["narrow"] = 1e-4;
  start();
  EXPECT_EQ(who_runs(fake_call(900)), "narrow");
  EXPECT_EQ(who_runs(fake_call(901)), "half2");
  EXPECT_EQ(counts()["tuned"], 1);
}

TEST_F(Dispatching, AnEditedTableCannotLoosenThePrecision) {
  start();
  who_runs();
  auto line = nlohmann::json::parse(contents(table()));
  for (const char* use : {"long", "vendor_f16_pedantic", "no_such_kernel"}) {
    line["use"] = use;
    write(table(), line.dump() + "\n");
    start();
    EXPECT_EQ(who_runs(), "half2");
  }
}

TEST_F(Dispatching, FourThousandLengthsTuneFewProblems) {
  start();
  int tuned_by_3100 = 0;
  for (int length = 1; length <= 4000; ++length) {
    who_runs(fake_call(8, length));
    if (length == 3100) tuned_by_3100 = counts()["tuned"];
  }
  EXPECT_LE(tuned_by_3100, 48);
  EXPECT_EQ(counts()["tuned"], tuned_by_3100);
  EXPECT_EQ(report()["problems"].size(), tuned_by_3100);
}

TEST_F(Dispatching, AFailedLaunchGoesToTheVendorWithOneWarning) {
  world.errors["half2"] = 7;
  start("mode = 'frozen'");
  EXPECT_EQ(who_runs(), "vendor");
  EXPECT_EQ(who_runs(), "vendor");
  EXPECT_EQ(counts()["vendor_reasons"]["failed"], 2);
  EXPECT_THAT(messages, ElementsAre(HasSubstr("error 7")));
}

TEST_F(Dispatching, ADeviceErrorInTuningGoesToTheVendor) {
  world.broken = true;
  start();
  EXPECT_EQ(who_runs(), "vendor");
  EXPECT_THAT(messages, ElementsAre(HasSubstr("fell off the bus")));
}

TEST_F(Dispatching, ACallThatTheVendorRefusesKeepsItsStatus) {
  world.errors["vendor"] = 15;
  start();
  for (int i = 0; i < 4; ++i) EXPECT_EQ(complete(*dispatcher, fake_call()).status, 15);
  EXPECT_THAT(world.real_runs, IsEmpty());
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

TEST_F(Dispatching, ACallWithAResultAllocatesNothing) {
  world.seconds["vendor"] = 1e-5;
  start("[[pin]]\nm = 1\nuse = 'custom'");
  EXPECT_EQ(who_runs(), "vendor");
  world.recording = false;
  const Call call = fake_call();
  const std::size_t before = bench::allocations();
  complete(*dispatcher, call);
  EXPECT_EQ(bench::allocations(), before);
}

TEST_F(Dispatching, OnlyALastingChoiceOfTheVendorMayPassThrough) {
  const auto offers = [&] { return complete(*dispatcher, fake_call()).left.problem != nullptr; };
  start("mode = 'custom'");
  EXPECT_FALSE(offers());
  device.rates = healthy_rates();
  world.seconds["vendor"] = 1e-5;
  world.capturing = true;
  start();
  EXPECT_FALSE(offers()) << "it is still to be tuned";
  world.capturing = false;
  EXPECT_TRUE(offers());
}

TEST_F(Dispatching, ACallThatTheVendorWouldRefuseRunsNothingOfOursInAnyMode) {
  world.errors["vendor"] = 15;
  for (const char* config : {"", "mode = 'custom'", "mode = 'frozen'", "[[pin]]\nuse = 'half2'"}) {
    start(config);
    EXPECT_EQ(complete(*dispatcher, fake_call(), {}, [] { return false; }).status, 15);
    EXPECT_EQ(counts()["vendor_reasons"]["unknown_call"], 1);
  }
  EXPECT_THAT(world.real_runs, IsEmpty());
  EXPECT_THAT(world.trial_runs, IsEmpty());
}

TEST_F(Dispatching, PastTheLimitOnKeysNewShapesAllocateNothing) {
  start("mode = 'frozen'");
  dispatcher.emplace(*session, device, Library{"cublas13.0.0", {Op::gemm}, 1}, DispatchLimits{.keys = 1});
  who_runs();
  world.recording = false;
  const std::size_t before = bench::allocations();
  for (int length = 1; length <= 10'000; ++length) complete(*dispatcher, fake_call(length, length));
  EXPECT_EQ(bench::allocations(), before);
  EXPECT_EQ(counts()["calls"], 10'001);
}

TEST_F(Dispatching, TheLogLevelSaysHowMuchIsShown) {
  start("log = 'off'\nmode = 'x'");
  who_runs();
  EXPECT_THAT(messages, IsEmpty());
  start("log = 'info'");
  who_runs(fake_call(4096));
  EXPECT_THAT(messages,
              ElementsAre(HasSubstr("fingerprint"), HasSubstr("m=4096 n=1024 k=1024 batch=1: tuned, and uses half2")));
  start("log = 'debug'");
  who_runs();
  EXPECT_EQ(messages.back(), "cmpshim: debug: gemm f16 m=1024 n=1024 k=1024 batch=1: half2 (table)\n");
}

TEST_F(Dispatching, TheReportIsWrittenOnlyAfterACall) {
  start("report = '" + (folder / "run-%p.json").string() + "'");
  const auto path = folder / ("run-" + std::to_string(getpid()) + ".json");
  session->report.write(session->config, session->log);
  EXPECT_FALSE(std::filesystem::exists(path));
  who_runs();
  session->report.write(session->config, session->log);
  EXPECT_EQ(nlohmann::json::parse(contents(path)), report());
}

}  // namespace
}  // namespace cmpshim::test
