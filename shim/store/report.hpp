// Counts what this process did, and writes it as JSON. docs/files.md lists the fields.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "shim/dispatch/tuner.hpp"
#include "shim/store/rewrite_counts.hpp"
#include "shim/store/steering_counts.hpp"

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
    DType type = DType::f32;
    double product_flop = 0;  ///< of one call, if it is a matrix product

    // Under the report's lock
    TuningResult result;
    double tuning_seconds = 0;
    std::map<std::string, int> trial_runs;
  };

  struct DeviceEntry {
    DeviceInfo info;
    std::string throttled;
    std::string fingerprint;
  };

  explicit Report(std::span<const Candidate> candidates) : candidates_(candidates), by_candidate_(candidates.size()) {}

  /// Takes no lock and allocates nothing.
  void count(Op op, Choice choice, Problem* problem = nullptr);

  void count_load(const RewriteCounts& more, double seconds);
  void count_tuning(Op op, Problem& problem, const TuningAttempt& tuning);
  [[nodiscard]] double tuning_seconds() const { return tuning_seconds_.load(std::memory_order_relaxed); }

  void add_device(DeviceEntry device);
  Problem& add_problem(int device, const Call& first_call, std::string key);
  void set_times(Problem& problem, const TuningResult& result);

  /// The application, where we know it and have advice for it. The text must last.
  void set_application(const char* name) { application_ = name; }

  /// `brief` lists only the problems that the vendor has had most often. `summary` lists none.
  enum class Detail : std::uint8_t { summary, brief, full };
  [[nodiscard]] std::string json(const Config& config, Detail detail = Detail::full) const;

  /// A module that was rewritten or skipped counts as one.
  [[nodiscard]] bool has_calls() const;

  /// Writes to the configured file, if there is one and any call was counted.
  void write(const Config& config, Log& log) const;

  SteeringCounts ggml;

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
  std::atomic<const char*> application_ = nullptr;

  mutable std::mutex mutex_;
  double longest_tuning_ = 0;
  RewriteCounts rewritten_;
  double rewriting_seconds_ = 0;
  std::vector<DeviceEntry> devices_;
  std::deque<Problem> problems_;
};

/// The configured file, with this process's id in it. Empty if there is none.
std::filesystem::path report_path(const Config& config);

}  // namespace cmpshim
