// Sends each call on one device, for one vendor library, to the candidate that the decision names.
#pragma once

#include <forward_list>
#include <shared_mutex>
#include <unordered_map>

#include "shim/dispatch/retry_schedule.hpp"
#include "shim/store/report.hpp"
#include "shim/util/shutdown.hpp"

namespace cmpshim {

/// The config's own, and its pins that name no candidate.
std::vector<std::string> problems_of(const Config& config, std::span<const Candidate> candidates);

/// How the fingerprints of a card begin.
std::string card_fingerprint(const SelectionContext& selection, const DeviceInfo& device);

/// Without the vendor's plan.
std::string table_key(const Request& request);

/// What all dispatchers of a process share.
struct Session {
  /// Warns of the config's problems.
  Session(Config config, std::vector<Candidate> candidates, Log::Sink sink = write_to_stderr);

  const Config config;
  const std::vector<Candidate> candidates;
  Log log;
  Report report;
  ShutdownBarrier shutdown;  ///< closed at exit
};

/// The vendor library whose calls a dispatcher takes, and our kernels that compete with it.
struct Library {
  std::string version;  ///< such as "cublas13.1.0"
  std::vector<Op> ops;
  int kernel_revision;  ///< raised when kernels of the same names change enough to need measuring again
};

/// How to count a call that has gone to the vendor for good, when it comes again.
struct LeftToVendor {
  Report::Problem* problem = nullptr;
  Reason reason = Reason::table;
};

/// Whether the vendor's routine would take the call, where only the vendor can say: with this algorithm, and this work
/// space. It queues nothing, and is asked only before we run anything for the call.
using Acceptance = std::function<bool()>;

struct Outcome {
  Choice choice;
  LeftToVendor left;  ///< has a problem if the same call will always go to the vendor

  [[nodiscard]] bool has_run() const { return choice.candidate != nullptr; }
};

struct DispatchLimits {
  /// Further keys are neither tuned nor listed in the report.
  std::size_t keys = 16384;

  /// How long a tuning waits for the stream's earlier work, which may itself be waiting for what this thread does next.
  /// After each timeout it waits half as long, down to a 32nd.
  double patience_seconds = 2;
};

class Dispatcher {
 public:
  /// Throws DeviceError if the card cannot be probed.
  Dispatcher(Session& session, Device& device, const Library& library, DispatchLimits limits = {});

  /// Runs the call once, or leaves it for the caller to give to the vendor. `vendor` serves for trials and for the
  /// vendor's fp16 modes. Never throws, and allocates nothing once the call's key has a tuning result.
  [[nodiscard]] Outcome dispatch(const Call& call, Vendor vendor, const CallOptions& options = {},
                                 const Acceptance& accepts = {});

  [[nodiscard]] const SelectionContext& selection() const { return selection_; }
  [[nodiscard]] const Rates& rates() const { return selection_.rates; }
  [[nodiscard]] const std::string& fingerprint() const { return fingerprint_; }

 private:
  struct Key {
    ProblemKey problem;
    Precision precision;
    CandidateSet among;
    std::uint32_t plan;  ///< a tuning result against one of the vendor's plans says nothing of another
    bool operator==(const Key&) const = default;
  };

  struct KeyHash {
    std::size_t operator()(const Key& key) const;
  };

  /// Any but a lasting tuning result holds only until its key is tuned again.
  enum class Standing : std::uint8_t { lasting, passing, after_a_failed_check };

  /// A tuning result as calls use it. It never changes once it is published, so readers need no lock.
  struct Preference {
    Ranking ranking;
    std::vector<double> saved_seconds;  ///< by each of the ranking
    Standing standing;
  };

  /// What is known of one key.
  struct Slot {
    Report::Problem* problem = nullptr;  ///< null in `overflow_`
    std::atomic<const Preference*> preference = nullptr;
    RetrySchedule retries;
    std::atomic<bool> vendor_refused = false;
    std::forward_list<Preference> storage;

    [[nodiscard]] const Ranking* ranking() const {
      const Preference* known = preference.load(std::memory_order_acquire);
      return known == nullptr ? nullptr : &known->ranking;
    }

    [[nodiscard]] bool is_settled() const {
      const Preference* known = preference.load(std::memory_order_acquire);
      return known != nullptr && known->standing == Standing::lasting;
    }
  };

  Slot& slot_for(const Request& request);
  void adopt(Slot& slot, const TuningResult& result, const Request& request, Standing standing);
  [[nodiscard]] Standing standing_of(const TuningResult& stored, const Request& request) const;
  Outcome serve(const Request& request, Slot& slot, Vendor vendor, const Acceptance& accepts);
  Choice choose(const Request& request, Slot& slot, Vendor vendor, const Acceptance& accepts);
  [[nodiscard]] bool is_due(const Slot& slot) const;
  bool wait_for_stream(TuningContext& context);
  Choice launch(Choice choice, const Request& request, const Slot& slot, Vendor vendor);
  void try_to_tune(const Request& request, Slot& slot, Vendor vendor);
  TuningAttempt tune_and_tell(TuningContext& context, const Request& request, const Slot& slot, Vendor vendor);

  Session& session_;
  Device& device_;
  DispatchLimits limits_;
  std::atomic<double> patience_seconds_ = limits_.patience_seconds;
  SelectionContext selection_;
  std::string fingerprint_;
  Table table_;
  std::shared_mutex mutex_;
  std::unordered_map<Key, Slot, KeyHash> slots_;
  Slot overflow_;  ///< stands for every key past the limit, and never has a ranking
};

}  // namespace cmpshim
