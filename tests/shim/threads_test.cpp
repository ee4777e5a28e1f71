// Many threads in one dispatcher and in cuDNN's descriptor tracker; exit; and what stays bounded. ThreadSanitizer
// watches these.
#include <gmock/gmock.h>

#include <latch>
#include <nlohmann/json.hpp>
#include <random>

#include "interpose/cudnn/descriptor_tracker.hpp"
#include "tests/shim/fakes.hpp"

namespace cmpshim::test {
namespace {

constexpr int kThreads = 8;

void on_every_thread(const std::function<void(int)>& work) {
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int number = 0; number < kThreads; ++number) {
    threads.emplace_back([&, number] {
      start.arrive_and_wait();
      work(number);
    });
  }
}

/// As the real one, it lets one thread tune at a time. Each thread has a world of its own.
class SharedDevice final : public FakeDevice {
 public:
  std::function<void()> on_timing = [] {};

  std::unique_ptr<TuningContext> open_tuning_context(const Call& /*call*/) override {
    return busy_.test_and_set() ? nullptr : std::make_unique<Bench>(*this);
  }

 private:
  struct Bench final : FakeTuningContext {
    explicit Bench(SharedDevice& owner) : device(owner) {}
    ~Bench() override { device.busy_.clear(); }

    double time(const std::function<void()>& run) override {
      device.on_timing();
      return FakeTuningContext::time(run);
    }

    SharedDevice& device;
  };

  std::atomic_flag busy_;
};

class Threads : public FakeTest {
 protected:
  /// One process's parts.
  struct Rank {
    Rank(const Config& config, DispatchLimits limits, Log::Sink sink)
        : session(config, fake_candidates(), std::move(sink)),
          dispatcher(session, device, {"cublas13.0.0", {Op::gemm}, 1}, limits) {}

    std::string who_runs(const GemmCall& call) {
      world.real_runs.clear();
      EXPECT_EQ(complete(dispatcher, call).status, 0);
      EXPECT_EQ(world.real_runs.size(), 1U);
      return world.real_runs.at(0);
    }

    [[nodiscard]] nlohmann::json report() const { return nlohmann::json::parse(session.report.json(session.config)); }
    [[nodiscard]] int count(const char* what) const { return report()["ops"]["gemm"][what]; }

    SharedDevice device;
    Session session;
    Dispatcher dispatcher;
  };

  Rank start(DispatchLimits limits = {}) {
    Config config;
    config.cache_dir = folder;
    return {config, limits, sink()};
  }

  const World fresh = world;
};

TEST_F(Threads, EachCallRunsOnceAndEachKeyIsTunedOnce) {
  Rank rank = start();
  on_every_thread([&](int number) {
    world = fresh;
    for (int round = 0; round < 60; ++round) {
      EXPECT_EQ(rank.who_runs(fake_call(1024 << (round + number) % 12)), "half2");
      if (round % 20 == number) {
        EXPECT_GT(rank.count("calls"), 0);
      }
    }
  });
  for (int shift = 0; shift < 12; ++shift) rank.who_runs(fake_call(1024 << shift));
  EXPECT_EQ(rank.count("custom"), kThreads * 60 + 12);
  EXPECT_EQ(rank.count("tuned"), 12);
  EXPECT_EQ(std::ranges::count(contents(folder / (rank.dispatcher.fingerprint() + ".jsonl")), '\n'), 12);
}

TEST_F(Threads, NoCallWaitsForAnotherThreadsOrRanksTuning) {
  Rank tuning = start();
  Rank other = start();
  bool asked = false;
  tuning.device.on_timing = [&] {
    if (std::exchange(asked, true)) return;
    on_every_thread([&](int number) {
      world = fresh;
      EXPECT_EQ((number % 2 == 0 ? tuning : other).who_runs(fake_call(4096)), "half2");
    });
  };
  tuning.who_runs(fake_call());
  EXPECT_EQ(std::pair(tuning.count("calls"), tuning.count("tuned")), std::pair(5, 1));
  EXPECT_EQ(other.count("tuned"), 1);

  // Each now finds the other's tuning result.
  world.trial_runs.clear();
  other.who_runs(fake_call());
  tuning.who_runs(fake_call(4096));
  EXPECT_THAT(world.trial_runs, testing::IsEmpty());
  EXPECT_EQ(tuning.report()["problems"][1]["reason"], "table");
}

TEST_F(Threads, AStreamThatIsWaitingForThisThreadGetsAPredictionAndTuningComesLater) {
  Rank rank = start({.patience_seconds = 0.01});
  world.stalled = true;
  EXPECT_EQ(rank.who_runs(fake_call()), "half2");
  EXPECT_EQ(world.scans, 0) << "it would wait for ever";
  EXPECT_TRUE(std::filesystem::is_empty(folder));
  world.stalled = false;
  rank.who_runs(fake_call());
  EXPECT_EQ(rank.count("tuned"), 1);
}

TEST_F(Threads, ExitEndsATuningWithNoResultAndWaitsForItsCall) {
  Rank rank = start();
  std::latch tuning(1);
  rank.device.on_timing = [&] {
    tuning.count_down();
    wait_until([&] { return rank.session.shutdown.is_closed(); }, 60);
  };
  const std::jthread caller([&] {
    world = fresh;
    EXPECT_EQ(rank.who_runs(fake_call()), "half2");
  });
  tuning.wait();
  EXPECT_TRUE(rank.session.shutdown.close(60));
  EXPECT_EQ(std::pair(rank.count("custom"), rank.count("tuned")), std::pair(1, 0));
  EXPECT_EQ(rank.who_runs(fake_call()), "vendor");
  EXPECT_TRUE(std::filesystem::is_empty(folder));
  EXPECT_THAT(messages, testing::IsEmpty());
}

TEST_F(Threads, ExitDoesNotWaitForEverForACallThatIsStuck) {
  ShutdownBarrier shutdown;
  const ShutdownBarrier::Guard stuck(shutdown);
  EXPECT_FALSE(shutdown.close(0.01));
}

TEST_F(Threads, EverNewShapesLeaveNothingBehindOnceTheKeysAreUsedUp) {
  Rank rank = start({.keys = 40});
  const auto make_calls = [&](int number) {
    world = fresh;
    world.grows = true;
    std::mt19937 random(number);
    const auto size = [&] { return std::int64_t{256} << random() % 14; };
    for (int i = 0; i < 500; ++i) EXPECT_EQ(rank.who_runs(fake_call(4 * size(), size())), "half2");
  };
  on_every_thread(make_calls);
  EXPECT_EQ(rank.count("custom"), kThreads * 500);
  EXPECT_EQ(rank.report()["problems"].size(), 40U);
  EXPECT_LE(rank.count("tuned"), 40);
  EXPECT_THAT(messages, testing::ElementsAre(testing::HasSubstr("40 kinds of problem")));
}

/// Builds a plan as an application would, but tells only the tracker. Its descriptors are numbers that start at
/// `first`.
class PlanBuilder {
 public:
  PlanBuilder(cudnn::DescriptorTracker& tracker, std::uintptr_t first) : tracker_(tracker), next_(first) {
    functions_.cudnnBackendCreateDescriptor = [](auto, auto) { return CUDNN_STATUS_SUCCESS; };
    functions_.cudnnBackendDestroyDescriptor = [](auto) { return CUDNN_STATUS_SUCCESS; };
    functions_.cudnnBackendGetAttribute = [](auto, auto, auto, auto, auto, auto) { return CUDNN_STATUS_NOT_SUPPORTED; };
  }

  ~PlanBuilder() {
    for (cudnn::Descriptor descriptor : made_) tracker_.follow(functions_, cudnn::Destroy{descriptor});
  }

  cudnn::DescriptorTracker::Execution execute(std::int64_t length) {
    const auto convolution =
        make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, {CUDNN_DATA_FLOAT}},
                                                    {CUDNN_ATTR_CONVOLUTION_CONV_MODE, {CUDNN_CROSS_CORRELATION}},
                                                    {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {0}},
                                                    {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {0}},
                                                    {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {1}},
                                                    {CUDNN_ATTR_CONVOLUTION_DILATIONS, {1}}});
    auto last = make(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, {},
                     {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, convolution},
                      {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensor(1, length)},
                      {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensor(2, 1)},
                      {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, tensor(3, length)}});
    last = make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, {}, {{CUDNN_ATTR_OPERATIONGRAPH_OPS, last}});
    last = make(CUDNN_BACKEND_ENGINE_DESCRIPTOR, {}, {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, last}});
    last = make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, {}, {{CUDNN_ATTR_ENGINECFG_ENGINE, last}});
    last = make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, {}, {{CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, last}});
    return tracker_.decode(
        {nullptr, last,
         make(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {1, 2, 3}},
                                                      {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, {16, 32, 48}}})});
  }

 private:
  template <class Value>
  using Attributes = std::initializer_list<std::pair<cudnnBackendAttributeName_t, Value>>;

  cudnn::Descriptor make(cudnnBackendDescriptorType_t type, Attributes<cudnn::Numbers> numbers,
                         Attributes<cudnn::Descriptor> children = {}) {
    auto made = made_.emplace_back(std::bit_cast<cudnn::Descriptor>(next_++));
    tracker_.follow(functions_, cudnn::Create{type, &made});
    for (const auto& [name, values] : numbers)
      tracker_.follow(functions_, cudnn::SetAttribute{made, name, CUDNN_TYPE_INT64, std::ssize(values), values.data()});
    for (const auto& [name, child] : children)
      tracker_.follow(functions_, cudnn::SetAttribute{made, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                                      static_cast<const void*>(&child)});
    tracker_.follow(functions_, cudnn::Finalize{made});
    return made;
  }

  cudnn::Descriptor tensor(std::int64_t id, std::int64_t length) {
    return make(CUDNN_BACKEND_TENSOR_DESCRIPTOR, {{CUDNN_ATTR_TENSOR_UNIQUE_ID, {id}},
                                                  {CUDNN_ATTR_TENSOR_DIMENSIONS, {1, 1, length}},
                                                  {CUDNN_ATTR_TENSOR_STRIDES, {length, length, 1}}});
  }

  cudnn::DescriptorTracker& tracker_;
  cudnn::Functions functions_{};
  std::uintptr_t next_;
  std::vector<cudnn::Descriptor> made_;
};

TEST(ShadowThreads, EachGetsItsOwnPlansAndNothingOutlivesItsDescriptors) {
  cudnn::DescriptorTracker tracker;
  on_every_thread([&](int number) {
    for (int round = 0; round < 20; ++round) {
      const int length = 1 + 100 * number + round;
      const auto execution = PlanBuilder(tracker, std::uintptr_t{100} * length).execute(length);
      ASSERT_TRUE(execution.call());
      EXPECT_EQ(execution.call()->problem.axis[2].in, length);
      EXPECT_EQ(execution.graph.use_count(), 1);
    }
  });
}

}  // namespace
}  // namespace cmpshim::test
