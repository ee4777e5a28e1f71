// Sends each call on one device, for one vendor library, to the candidate that the decision names.
#pragma once

#include <shared_mutex>
#include <unordered_map>

#include "shim/report.hpp"

namespace cmpshim {

/// The config's own, and its pins that name no candidate.
std::vector<std::string> problems_of(const Config& config, std::span<const Candidate> candidates);

/// How the fingerprints of a card begin.
std::string card_fingerprint(const Rules& rules, const DeviceInfo& device);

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

class Dispatcher {
 public:
  /// Throws DeviceError if the card cannot be probed.
  Dispatcher(Session& session, Device& device, const Library& library);

  /// Runs the call exactly once, and returns the vendor's status, or 0 if our kernel took it. Never throws. It
  /// allocates nothing once the call's key has a verdict. It sets `left` if the same call will always go to the vendor.
  int dispatch(const Call& call, Vendor vendor, Precision loosest = Precision::fast, LeftToVendor* left = nullptr);

  /// For a caller that runs the vendor's routine itself: the same, but `vendor` is used only for trials, and where the
  /// result has no candidate, the call is still to be run. `host_seconds` count against our kernels.
  Choice offer(const Call& call, Vendor vendor, double host_seconds);

  [[nodiscard]] const Rates& rates() const { return rules_.rates; }
  [[nodiscard]] const std::string& fingerprint() const { return fingerprint_; }

 private:
  struct Key {
    ProblemKey problem;
    Precision precision;
    Field field;
    std::uint32_t plan;  ///< a verdict against one of the vendor's plans says nothing of another
    bool operator==(const Key&) const = default;
  };

  struct KeyHash {
    std::size_t operator()(const Key& key) const;
  };

  /// What is known of one key.
  struct Slot {
    Report::Problem* problem = nullptr;
    std::atomic<const Ranking*> ranking = nullptr;
    std::atomic<std::uint64_t> tune_from_call = 0;
    std::atomic<int> failed_tunings = 0;
    std::atomic<bool> vendor_refused = false;
    Ranking storage;
    std::vector<double> saved_seconds;  ///< by each of the ranking
  };

  Slot& slot_for(const Request& request);
  void adopt(Slot& slot, const Verdict& verdict, double host_seconds);
  Choice serve(const Request& request, Vendor vendor, LeftToVendor* left);
  Choice choose(const Request& request, Slot& slot, Vendor vendor);
  Ranking contenders_for(const Request& request);
  Choice launch(Choice choice, const Request& request, const Slot& slot, Vendor vendor);
  void try_to_tune(const Request& request, Slot& slot, Vendor vendor);

  Session& session_;
  Device& device_;
  Rules rules_;
  std::string fingerprint_;
  Table table_;
  std::shared_mutex mutex_;
  std::unordered_map<Key, Slot, KeyHash> slots_;
  std::unordered_map<Key, Ranking, KeyHash> finalists_;  ///< by key without its plan
};

}  // namespace cmpshim
