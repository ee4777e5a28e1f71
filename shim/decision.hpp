// Which candidate gets a call. Everything here is pure.
#pragma once

#include <span>
#include <vector>

#include "shim/candidate.hpp"
#include "shim/config.hpp"
#include "shim/table.hpp"

namespace cmpshim {

/// The vendor keeps a call unless a candidate takes less than this share of its time.
inline constexpr double kWinningShare = 0.95;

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
};

template <>
inline constexpr auto kNames<Reason> =
    names("unknown_call", "vendor_inside", "mode", "no_device", "no_candidate", "pin", "table", "predicted", "failed");

/// Who competes. Each field has verdicts of its own.
enum class Field : std::uint8_t { all, unguarded, custom };

template <>
inline constexpr auto kNames<Field> = names("all", "unguarded", "custom");

/// What holds for every call on one device.
struct Rules {
  /// `measured` is used only if the config assumes no card.
  Rules(const Config& config, std::span<const Candidate> candidates, const DeviceInfo& device,
        const std::function<Rates()>& measured);

  struct ResolvedPin {
    const Pin* pin;
    const Candidate* candidate;
    bool custom;
  };

  const Config& config;
  std::span<const Candidate> candidates;
  Rates rates;
  std::vector<ResolvedPin> pins;
};

/// The candidate may be the vendor's routine, in any of its modes.
Work work_of(const Rules& rules, const Call& call, const Candidate* candidate);

inline double projected_seconds(const Rules& rules, const Call& call, const Candidate* candidate) {
  return predicted_seconds(work_of(rules, call, candidate), rules.rates);
}

/// Whether the candidate uses an instruction that the card throttles.
bool is_throttled(const Rules& rules, const Call& call, const Candidate* candidate);

/// One call, with what the config says about it.
struct Request {
  const Call& call;
  Facts facts;
  Precision precision;
  Field field;
  const Rules::ResolvedPin* pin;  ///< the first that matches and can run the call
  std::size_t scratch_limit;
  double host_seconds = 0;  ///< what reaching our kernel costs the CPU, where that is enough to count against it
};

/// `loosest` caps the configured precision, and `most_scratch` the configured scratch.
Request make_request(const Rules& rules, const Call& call, Precision loosest = Precision::fast,
                     std::size_t most_scratch = SIZE_MAX);

/// Why the candidate may not run the request; empty if it may.
std::string_view objection(const Rules& rules, const Request& request, const Candidate& candidate);

inline bool is_ours(const Candidate* candidate) { return candidate != nullptr && candidate->is_ours(); }

/// What the CPU's time counts against a candidate. Borrowing scratch from the caller about doubles it.
inline double host_handicap(const Candidate* candidate, double host_seconds) {
  return candidate == nullptr ? 0 : candidate->scratch == nullptr ? host_seconds : 2 * host_seconds;
}

/// What a candidate costs beyond its time in a trial. Trials share one piece of scratch, while each real call borrows
/// its own. From our pool, that takes an H100 this long. Prediction has it in the candidate's latency.
inline double trial_handicap(const Candidate* candidate, double host_seconds) {
  constexpr double kBorrowing = 1.3e-6;
  return host_handicap(candidate, host_seconds) +
         (candidate != nullptr && candidate->scratch != nullptr ? kBorrowing : 0);
}

/// A verdict's candidates, best first. A name that this build does not have is left out.
using Ranking = std::vector<const Candidate*>;
Ranking ranking_of(const Verdict& verdict, std::span<const Candidate> candidates, double host_seconds = 0);

/// The same for a request. Our pool gives its memory back at each wait for the GPU, and mapping it again can take
/// milliseconds. So on a card that throttles nothing, a kernel that borrows from it must save that much in one call.
Ranking ranking_for(const Rules& rules, const Request& request, const Verdict& verdict);

struct Choice {
  const Candidate* candidate;
  Reason reason;
  double saved_seconds = 0;  ///< of the GPU's time, against the vendor; 0 if that is not known
};

/// Pin, then the table's ranking (null if there is none), then prediction. A caller that can tune does so when the
/// reason is `predicted` and there was no ranking, and then decides again.
Choice decide(const Rules& rules, const Request& request, const Ranking* ranking);

/// Whether the config may send calls of `op` to our kernels, however slow they are.
bool may_force_ours(const Config& config, Op op);

/// False for an operation of PyTorch's whose own kernels lean on nothing that this card throttles.
bool may_gain(const Rates& rates, Op op);

/// Whether only exact kernels are considered for the call, whatever its precision admits.
bool is_too_short_to_gain(const Rules& rules, const Request& request);

/// Who is worth timing: the vendor if it competes, and each admitted candidate that is not predicted far behind.
Ranking contenders(const Rules& rules, const Request& request);

}  // namespace cmpshim
