// Counts what this process did, and writes it as JSON. docs/files.md lists the fields.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "shim/decision.hpp"

namespace cmpshim {

class Report {
 public:
  /// One table key on one device.
  struct Problem {
    int device = 0;
    std::string first_call;
    std::string key;
    std::atomic<std::uint64_t> calls = 0;
    std::atomic<const Candidate*> last_candidate = nullptr;
    std::atomic<Reason> last_reason = Reason::predicted;
    std::map<std::string, double> microseconds;  ///< set through `set_times`
  };

  struct DeviceEntry {
    DeviceInfo info;
    std::string throttled;
    std::string fingerprint;
  };

  explicit Report(std::span<const Candidate> candidates) : candidates_(candidates), by_candidate_(candidates.size()) {}

  /// Takes no lock and allocates nothing.
  void count(Op op, Choice choice, Problem* problem = nullptr);

  void count_tuning(Op op, bool gave_verdict, double seconds);
  [[nodiscard]] double tuning_seconds() const { return tuning_seconds_.load(std::memory_order_relaxed); }

  void add_device(DeviceEntry device);
  Problem& add_problem(int device, std::string first_call, std::string key);
  void set_times(Problem& problem, const Verdict& verdict);

  /// Without `problems`, that list is left out, and the time does not grow with it.
  [[nodiscard]] std::string json(const Config& config, bool problems = true) const;

  /// Writes to the configured file, if there is one and any call was counted.
  void write(const Config& config, Log& log) const;

 private:
  using Counter = std::atomic<std::uint64_t>;

  struct OpCounts {
    std::array<Counter, kCount<Reason>> vendor{};
    Counter tuned = 0;
  };

  std::span<const Candidate> candidates_;
  std::vector<Counter> by_candidate_;
  std::array<OpCounts, kCount<Op>> ops_{};
  std::atomic<double> tuning_seconds_ = 0;

  mutable std::mutex mutex_;
  std::vector<DeviceEntry> devices_;
  std::deque<Problem> problems_;
};

}  // namespace cmpshim
