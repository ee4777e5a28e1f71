// What a candidate costs a call. Prediction, tuning and the ranking of stored times all compare by `cost`.
#pragma once

#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

/// Where a time on the GPU comes from.
enum class Timing : std::uint8_t { projected, measured };

/// The CPU's time to reach a candidate, where `host_seconds` reach one that needs no scratch. Allocating scratch from
/// the caller about doubles it.
inline double host_overhead(const Candidate* candidate, double host_seconds) {
  return candidate == nullptr ? 0 : candidate->scratch == nullptr ? host_seconds : 2 * host_seconds;
}

/// In seconds. The lowest cost wins.
inline double cost(const Candidate* candidate, double gpu_seconds, Timing timing, double host_seconds) {
  // The vendor keeps a call unless a candidate takes less than this share of its time.
  constexpr double kWinningShare = 0.95;
  // Trials share one piece of scratch, while each real call allocates its own. From our pool, that takes an H100 this
  // long. A projection already has it in the candidate's latency.
  constexpr double kAllocation = 1.3e-6;
  if (candidate == nullptr) return kWinningShare * gpu_seconds;
  const bool lacks_allocation = timing == Timing::measured && candidate->scratch != nullptr;
  return gpu_seconds + host_overhead(candidate, host_seconds) + (lacks_allocation ? kAllocation : 0);
}

}  // namespace cmpshim
