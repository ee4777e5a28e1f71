// Who is timed, on how much of the call, and whether the times can be believed. Everything here is pure.
#pragma once

#include "shim/dispatch/selection.hpp"

namespace cmpshim {

struct TrialPlan {
  Ranking candidates;  ///< the vendor first, if it is one
  Call part;           ///< the call itself, or a slice if only our kernels run
};

class TrialPlanner {
 public:
  TrialPlanner(const SelectionContext& selection, const Request& request, Calibration calibration);

  /// Every contender, on the whole call.
  [[nodiscard]] TrialPlan full() const { return {contenders_, request_.call}; }

  /// Those that could win, going by their projections and by the neighbours.
  [[nodiscard]] TrialPlan shortlist() const;

  /// The plan with our best kernel that has no guard, against which to judge those that have.
  [[nodiscard]] TrialPlan with_yardstick(const TrialPlan& plan) const;

  /// All of our contenders, for when one of the shortlist was wrong.
  [[nodiscard]] TrialPlan longlist() const { return with_vendor(ours_); }

  /// The tuning result's best, and on the whole call, those of the vendor's ways that it has not left far behind.
  /// Nothing if it has timed all of those.
  [[nodiscard]] std::optional<TrialPlan> rematch(const TuningResult& result) const;

  /// Whether the half2 kernels were so slow that their guard must have been computing much of the result again. That
  /// depends on the data, so the tuning result says nothing of other calls.
  [[nodiscard]] bool strained_the_guard(const TuningResult& result) const;

 private:
  [[nodiscard]] double projected(const Candidate* candidate) const;
  [[nodiscard]] const Correction* correction(const Candidate* candidate) const;
  [[nodiscard]] double estimate(const Candidate* candidate) const;
  [[nodiscard]] bool is_hopeless(const Candidate* vendor, double our_seconds) const;
  [[nodiscard]] TrialPlan with_vendor(Ranking ours) const;
  [[nodiscard]] Call slice_for(const Ranking& ours) const;

  const SelectionContext& selection_;
  const Request& request_;
  Calibration calibration_;
  Ranking contenders_;
  Ranking ours_;             ///< of the contenders, by estimated cost
  double usual_factor_ = 1;  ///< for those that no neighbour has timed
};

}  // namespace cmpshim
