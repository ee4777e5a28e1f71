// Which candidate gets a call. Everything here is pure.
#pragma once

#include <span>
#include <vector>

#include "shim/config/config.hpp"
#include "shim/dispatch/cost.hpp"
#include "shim/store/table.hpp"

namespace cmpshim {

/// A program takes about this long to make its next call, so a shorter one leaves the GPU idle.
inline constexpr double kTooShortToGain = 10e-6;

enum class Reason : std::uint8_t {
  unknown_call,   ///< invalid, empty, or with a type or option that we do not handle
  vendor_inside,  ///< made by the vendor's library itself
  mode,
  no_device,
  no_candidate,
  pin,
  table,
  predicted,
  failed,  ///< the chosen candidate could not be launched
  dropout,
  second_derivative,
  as_before,  ///< it needs gradients, and the first such call of its shape went to the vendor
};

template <>
inline constexpr auto kNames<Reason> =
    names("unknown_call", "vendor_inside", "mode", "no_device", "no_candidate", "pin", "table", "predicted", "failed",
          "dropout", "second_derivative", "as_before");

/// Who competes. Each set has tuning results of its own.
enum class CandidateSet : std::uint8_t { all, unguarded, custom };

template <>
inline constexpr auto kNames<CandidateSet> = names("all", "unguarded", "custom");

/// What holds for every call on one device.
struct SelectionContext {
  /// `measured` is used only if the config assumes no card.
  SelectionContext(const Config& config, std::span<const Candidate> candidates, const DeviceInfo& device,
                   const std::function<Rates()>& measured);

  struct ResolvedPin {
    const Pin* pin;
    const Candidate* candidate;
    bool custom;

    [[nodiscard]] bool is_vendor() const { return candidate == nullptr && !custom; }
  };

  const Config& config;
  std::span<const Candidate> candidates;
  Rates rates;
  std::vector<ResolvedPin> pins;
};

/// The candidate may be the vendor's routine, in any of its modes.
Work work_of(const SelectionContext& selection, const Call& call, const Candidate* candidate);

inline double projected_seconds(const SelectionContext& selection, const Call& call, const Candidate* candidate) {
  return predicted_seconds(work_of(selection, call, candidate), selection.rates);
}

/// Whether the candidate uses an instruction that the card throttles.
bool is_throttled(const SelectionContext& selection, const Call& call, const Candidate* candidate);

/// Whether the vendor's kernels are rewritten in a way that changes their times. Projections leave that out: a kernel
/// may have been skipped, and counting on it would then cost 16 times what it could gain.
bool splits_ffma(const SelectionContext& selection);

/// One call, with what the config says about it.
struct Request {
  const Call& call;
  CallInfo info;
  Precision precision;
  CandidateSet among;
  const SelectionContext::ResolvedPin* pin;  ///< the first that matches and can run the call
  std::size_t scratch_limit;
  Overhead overhead;
};

/// What the caller adds to the config for one call.
struct CallOptions {
  Precision loosest = Precision::fast;  ///< caps the configured precision
  std::optional<Overhead> overhead{};   ///< set by a caller whose own allocator gives the scratch, in place of our pool
  std::size_t most_scratch = SIZE_MAX;
  bool only_ours = false;  ///< the vendor has no routine for the call in this form
};

Request make_request(const SelectionContext& selection, const Call& call, const CallOptions& options = {});

/// Why the candidate may not run the request; empty if it may.
std::string_view rejection_reason(const SelectionContext& selection, const Request& request,
                                  const Candidate& candidate);

/// A tuning result's candidates, best first. A name that this build does not have is left out.
using Ranking = std::vector<const Candidate*>;
Ranking ranking_of(const TuningResult& result, std::span<const Candidate> candidates, const Overhead& overhead = {});

struct Choice {
  const Candidate* candidate;
  Reason reason;
  double saved_seconds = 0;  ///< of the GPU's time, against the vendor; 0 if that is not known
};

/// Pin, then the table's ranking (null if there is none), then prediction. A caller that can tune does so when the
/// reason is `predicted` and there was no ranking, and then decides again.
Choice decide(const SelectionContext& selection, const Request& request, const Ranking* ranking);

/// Whether the config may send calls of `op` to our kernels, however slow they are.
bool may_force_ours(const Config& config, Op op);

/// False for an operation of PyTorch's whose own kernels lean on nothing that this card throttles.
bool may_gain(const Rates& rates, Op op);

/// Whether only exact kernels are considered for the call, whatever its precision admits.
bool is_too_short_to_gain(const SelectionContext& selection, const Request& request);

/// Who is worth timing: the vendor if it competes, and each admitted candidate that is not predicted far behind.
Ranking contenders(const SelectionContext& selection, const Request& request);

}  // namespace cmpshim
