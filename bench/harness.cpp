#include "bench/harness.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "kernels/candidates.hpp"
#include "kernels/device/cuda_device.hpp"
#include "kernels/device/probe.hpp"
#include "kernels/device/runtime.hpp"

namespace cmpshim::bench {
namespace {

double time_runs(const std::function<void()>& function, int runs) {
  static const auto events = [] {
    std::array<cudaEvent_t, 2> made{};
    for (cudaEvent_t& event : made) check(cudaEventCreate(&event));
    return made;
  }();
  function();
  check(cudaEventRecord(events[0]));
  for (int i = 0; i < runs; ++i) function();
  check(cudaEventRecord(events[1]));
  check(cudaEventSynchronize(events[1]));
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
  return milliseconds * 1e-3 / runs;
}

template <class T>
Buffer random_as(std::int64_t count, float deviation) {
  // A prime number of values, repeated, is much quicker to make and lines up with no row.
  constexpr std::int64_t kPeriod = 1'000'003;
  static std::mt19937 random(1);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<T> values(std::min(count, kPeriod));
  for (T& value : values) value = T(normal(random));
  Buffer buffer = device_bytes(count * sizeof(T));
  for (std::int64_t at = 0; at < count; at += kPeriod) {
    check(cudaMemcpy(static_cast<T*>(buffer.get()) + at, values.data(), std::min(kPeriod, count - at) * sizeof(T),
                     cudaMemcpyDefault));
  }
  return buffer;
}

std::vector<Candidate> candidates_that(bool (*keep)(const Candidate&)) {
  std::vector<Candidate> candidates = all_candidates();
  std::erase_if(candidates, std::not_fn(keep));
  return candidates;
}

}  // namespace

Buffer device_bytes(std::size_t bytes) {
  void* data = nullptr;
  check(cudaMalloc(&data, bytes));
  return {data, cudaFree};
}

Buffer random_values(DType type, std::int64_t count, float deviation) {
  if (type == DType::f32) return random_as<float>(count, deviation);
  return type == DType::f16 ? random_as<__half>(count, deviation) : random_as<__nv_bfloat16>(count, deviation);
}

std::vector<double> time_each(const std::vector<std::function<void()>>& functions) {
  constexpr int kRounds = 7;
  std::vector<int> runs;
  runs.reserve(functions.size());
  for (const auto& function : functions)
    runs.push_back(static_cast<int>(std::clamp(2e-3 / time_runs(function, 1), 1.0, 50.0)));
  std::vector<std::array<double, kRounds>> rounds(functions.size());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t f = 0; f < functions.size(); ++f) rounds[f][round] = time_runs(functions[f], runs[f]);
  }
  std::vector<double> medians;
  for (auto& seconds : rounds) {
    std::ranges::sort(seconds);
    medians.push_back(seconds[kRounds / 2]);
  }
  return medians;
}

Peaks measure_peaks(const DeviceInfo& device) {
  const auto rate = [&](Family family) {
    double operations = 0;
    const double seconds =
        time_each({[&] { check(probe::saturate(family, 2 * device.sms, 400, nullptr, operations)); }})[0];
    return operations / seconds;
  };
  constexpr std::size_t kBytes = std::size_t{512} << 20;
  const Buffer from = random_values(DType::f32, kBytes / 4, 1);
  const Buffer to = device_bytes(kBytes);
  const double copy =
      time_each({[&] { check(cudaMemcpyAsync(to.get(), from.get(), kBytes, cudaMemcpyDeviceToDevice)); }})[0];
  const Peaks peaks{4 * std::max(rate(Family::hfma2), rate(Family::hfma2_mma)), rate(Family::fmul_fadd),
                    2 * rate(Family::ffma), 2 * kBytes / copy};
  fmt::print("{}. Peaks in TFLOPS: HFMA2 {:.1f}, FMUL+FADD {:.1f}, FFMA {:.1f}. Copy: {:.0f} GB/s.\n\n", device.name,
             peaks.hfma2 / 1e12, peaks.split / 1e12, peaks.ffma / 1e12, peaks.copy / 1e9);
  return peaks;
}

double sampled_error(Device& device, const Call& call, const std::function<void()>& run) {
  const auto context = device.open_tuning_context(call);
  const std::vector<Expected> expected = context->expected();
  const auto observed = context->observe([&] { return run(), true; }).value_or(std::vector<float>());
  double errors = 0;
  double values = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(observed.at(i) - expected[i].value, 2);
    values += std::pow(expected[i].value, 2);
  }
  return std::sqrt(errors / values);
}

Config custom_on_50hx() {
  Config config;
  config.mode = Mode::custom;
  config.assume_card = Card::cmp50hx;
  config.tune_budget = INFINITY;
  return config;
}

OurKernels::OurKernels(Op op, bool (*keep)(const Candidate&))
    : device_(open_current_device()),
      session_(custom_on_50hx(), candidates_that(keep),
               [](const std::string& line) {
                 if (line.find("no cache folder") == std::string::npos) write_to_stderr(line);
               }),
      dispatcher_(session_, *device_, {"bench", {op}, 0}) {}

bool OurKernels::try_to_run(const Call& call) {
  const auto no_vendor = [](const Call&) { return 1; };
  return dispatcher_.dispatch(call, Vendor(&no_vendor)).has_run();
}

void OurKernels::run(const Call& call) {
  if (!try_to_run(call)) throw std::runtime_error("no kernel of ours took " + describe(call));
}

std::string OurKernels::last_choice() const {
  return nlohmann::json::parse(session_.report.json(session_.config))["problems"].back()["use"];
}

}  // namespace cmpshim::bench
