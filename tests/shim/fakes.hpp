// A GPU, kernels and a vendor that exist only as numbers.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "shim/dispatch/dispatcher.hpp"

namespace cmpshim::test {

/// What the fakes do and have done. Candidates are plain functions, so each thread has one, which FakeTest resets.
struct World {
  std::map<std::string, double> seconds;  ///< of one run, by candidate
  std::map<std::string, float> results;   ///< 1 is right, and the default
  std::map<std::string, int> errors;
  std::map<std::string, double> stalls;  ///< added to the next run
  bool grows = false;                    ///< `seconds` are for a product of 1024 cubed, and others in proportion
  bool ordinary_data = true;
  bool has_memory = true;
  bool capturing = false;
  bool stalled = false;
  bool broken = false;
  bool recording = true;
  std::size_t free_bytes = SIZE_MAX;

  std::vector<std::string> real_runs;  ///< those that wrote the caller's output
  std::map<std::string, int> trial_runs;
  int scans = 0;
  int scratch_requests = 0;
  double clock = 0;
  double held = 0;
  float last_result = 0;
};

inline thread_local World world;
alignas(16) inline char caller_output;
inline char scratch_output;

inline void*& output_of(Call& call) {
  return call.index() == 0 ? std::get<GemmCall>(call).d : std::get<ConvCall>(call).y;
}

inline int fake_run(const std::string& name, const Call& call) {
  if (!world.recording || world.errors[name] != 0) return world.recording ? world.errors[name] : 0;
  if (Call copy = call; output_of(copy) == &caller_output) {
    world.real_runs.push_back(name);
  } else {
    ++world.trial_runs[name];
  }
  const auto [m, n, k, batch] = info_of(call).sizes;
  world.clock += world.seconds.at(name) * (world.grows ? 0x1p-30 * static_cast<double>(m * n * k * batch) : 1);
  world.clock += std::exchange(world.stalls[name], 0);
  world.last_result = world.results.try_emplace(name, 1).first->second;
  return 0;
}

inline const auto kFakeVendor = [](const Call& call) {
  const VendorMath math = info_of(call).math;
  return fake_run(accumulates_in_f16(math) ? "vendor_" + std::string(name_of(math)) : "vendor", call);
};

class FakeTuningContext : public TuningContext {
 public:
  bool has_caught_up() override { return !world.stalled; }

  bool has_ordinary_data() override {
    if (world.broken) throw DeviceError("the GPU fell off the bus");
    ++world.scans;
    return world.ordinary_data;
  }

  std::optional<Call> prepare_trial(const Call& part) override {
    Call trial = part;
    output_of(trial) = &scratch_output;
    return world.has_memory ? std::optional(trial) : std::nullopt;
  }

  std::vector<Expected> expected() override { return {{1, 1, 1}}; }

  std::optional<std::vector<float>> observe(const std::function<bool()>& run) override {
    return run() ? std::optional(std::vector{world.last_result}) : std::nullopt;
  }

  double time(const std::function<void()>& run) override {
    const double start = world.clock;
    run();
    return world.clock - start;
  }

  void hold(double seconds) override { world.held += seconds; }
};

inline Rates healthy_rates() {
  Rates rates = published_rates(Card::cmp50hx);
  rates.per_sm[Family::ffma] *= 32;
  rates.per_sm[Family::tensor] *= 32;
  rates.throttled.reset();
  return rates;
}

class FakeDevice : public Device {
 public:
  Rates rates = published_rates(Card::cmp50hx);
  DeviceInfo description{"NVIDIA CMP 50HX", 0, 75, 56};

  [[nodiscard]] const DeviceInfo& info() const override { return description; }
  Rates measured_rates() override { return rates; }
  [[nodiscard]] std::string describe_error(int result) const override { return "error " + std::to_string(result); }

  std::shared_ptr<void> take_scratch(std::size_t bytes, Stream /*stream*/) override {
    ++world.scratch_requests;
    return bytes <= world.free_bytes && !world.capturing ? std::make_shared<char>() : nullptr;
  }

  std::unique_ptr<TuningContext> open_tuning_context(const Call& /*call*/) override {
    return world.capturing ? nullptr : std::make_unique<FakeTuningContext>();
  }
};

struct FakeKernel {
  const char* name;
  Precision precision;
  Family family;
  std::int64_t most_rows;
};

inline constexpr std::array<FakeKernel, 5> kFakeKernels{{
    {"half2", Precision::balanced, Family::hfma2, 1 << 30},
    {"split", Precision::exact, Family::fmul_fadd, 1 << 30},
    {"ffma", Precision::exact, Family::ffma, 1 << 30},
    {"long", Precision::fast, Family::hfma2, 1 << 30},
    {"narrow", Precision::balanced, Family::hfma2, 900},
}};

template <std::size_t I>
Candidate fake_candidate() {
  return {kFakeKernels[I].name,
          Op::gemm,
          DType::f16,
          kFakeKernels[I].precision,
          families({kFakeKernels[I].family}),
          [](const Call& call) { return std::get<GemmCall>(call).problem.m <= kFakeKernels[I].most_rows; },
          [](const Call& call) { return std::get<GemmCall>(call).problem.k > 1 << 24 ? 0.1 : 1e-2; },
          [](const Call& call, Sms) {
            const GemmProblem& p = std::get<GemmCall>(call).problem;
            Work work;
            work.operations[kFakeKernels[I].family] = static_cast<double>(p.m * p.n * p.k) * (I == 1 ? 2 : 0.5);
            return work;
          },
          [](const Call& call, Scratch) { return fake_run(kFakeKernels[I].name, call); },
          std::nullopt};
}

inline std::vector<Candidate> fake_candidates() {
  std::vector all{fake_candidate<0>(), fake_candidate<1>(), fake_candidate<2>(), fake_candidate<3>(),
                  fake_candidate<4>()};
  add_vendor_modes(all, Op::gemm);
  return all;
}

inline GemmCall fake_call(std::int64_t m = 1024, std::int64_t k = 1024) {
  GemmCall call = packed_gemm(DType::f16, m, 1024, k);
  call.d = &caller_output;
  return call;
}

/// Has a folder of its own, and a fresh world.
class FakeTest : public testing::Test {
 protected:
  FakeTest() {
    std::string pattern = std::filesystem::temp_directory_path() / "cmpshim-test-XXXXXX";
    folder = mkdtemp(pattern.data());
    world = {};
    world.seconds = {{"vendor", 8e-3}, {"half2", 1e-3},  {"split", 4e-3},      {"ffma", 9e-3},
                     {"long", 0.8e-3}, {"narrow", 2e-3}, {"vendor_f16", 9e-3}, {"vendor_f16_pedantic", 0.5e-3}};
  }

  ~FakeTest() override { std::filesystem::remove_all(folder); }

  std::filesystem::path write(const std::filesystem::path& name, const std::string& text) const {
    std::filesystem::create_directories((folder / name).parent_path());
    std::ofstream(folder / name) << text;
    return folder / name;
  }

  static std::string contents(const std::filesystem::path& path) {
    return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  }

  Log::Sink sink() {
    return [this](const std::string& line) { (line.starts_with("cmpshim: note") ? notes : messages).push_back(line); };
  }

  std::filesystem::path folder;
  std::vector<std::string> messages;
  std::vector<std::string> notes;
};

struct Completed {
  int status;
  LeftToVendor left;
};

/// Dispatches a call, and gives it to the fake vendor if it is still to be run.
inline Completed complete(Dispatcher& dispatcher, const Call& call, CallOptions options = {},
                          const Acceptance& accepts = {}) {
  const Outcome outcome = dispatcher.dispatch(call, Vendor(&kFakeVendor), options, accepts);
  return {outcome.has_run() ? 0 : kFakeVendor(call), outcome.left};
}

}  // namespace cmpshim::test
