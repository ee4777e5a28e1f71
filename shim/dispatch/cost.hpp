// What a candidate costs a call. Prediction, tuning, the ranking of stored times and `explain` all compare by `cost`.
#pragma once

#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

/// The seconds that a real call of ours takes beside its kernels. Trials and projections leave them out.
struct Overhead {
  /// Of scratch in the order of a stream, on an H100.
  static constexpr double kAllocation = 1.3e-6;

  double call = 0;               ///< to reach any of our kernels
  double scratch = kAllocation;  ///< for one that needs scratch
  /// Our pool gives its memory back at each wait for the GPU, and mapping it again can take milliseconds. Not every
  /// call pays that, so it does not order our kernels. One that needs scratch must save this much against the vendor.
  double remapping = 0;

  /// Scratch comes from the interpreter too, which takes about as long again.
  static constexpr Overhead through_interpreter(double seconds) { return {seconds, seconds + kAllocation}; }

  /// Remapping counts only on a card that throttles nothing, where a call has little to gain.
  static constexpr Overhead of_pool(bool is_marginal) { return {.remapping = is_marginal ? 5e-3 : 0}; }
};

/// In seconds. The lowest cost wins.
inline double cost(const Candidate* candidate, double gpu_seconds, const Overhead& overhead) {
  // The vendor keeps a call unless a candidate takes less than this share of its time.
  constexpr double kWinningShare = 0.95;
  if (candidate == nullptr) return kWinningShare * gpu_seconds;
  return gpu_seconds + overhead.call + (needs_scratch(candidate) ? overhead.scratch : 0);
}

}  // namespace cmpshim
