#include "shim/dispatch/trial_plan.hpp"

#include <algorithm>
#include <cmath>

namespace cmpshim {
namespace {

/// A call is cut until our best kernel is projected to take less than this.
constexpr double kLongestTrial = 2e-3;

/// A vendor that is projected below this is cheap to time, and the model is at its roughest there.
constexpr double kCheapVendor = 1e-3;

/// The vendor goes untimed only if its least time is this many times ours.
constexpr double kSafeLead = 1.25;

/// Of the kernels that neighbours have timed, no more than this many are timed again.
constexpr std::size_t kMostBacked = 3;

/// A neighbour within so many doublings can by itself show the vendor hopeless.
constexpr double kNear = 2;

/// By what factor an estimate from a neighbour may be off.
double doubt(const Correction& correction) { return 1.03 + 0.04 * correction.distance; }

/// Whatever algorithm the vendor chooses: it may prefer FFMA to its tensor cores. Rewriting is left out. A split FFMA
/// has the same limit as our own kernels, so its trial would often take a second, and seldom gain.
double least_vendor_seconds(const SelectionContext& selection, const Call& call, const Candidate* vendor) {
  Work work = work_of(selection, call, vendor);
  for (double& count : work.operations.values) count *= least_vendor_share(call);
  Work on_ffma = work;
  on_ffma.operations[Family::ffma] += std::exchange(on_ffma.operations[Family::tensor], 0);
  return std::min(predicted_seconds(work, selection.rates), predicted_seconds(on_ffma, selection.rates));
}

template <class Test>
const Candidate* first_of(const Ranking& ranking, Test test) {
  const auto found = std::ranges::find_if(ranking, [&](const Candidate* c) { return is_ours(c) && test(*c); });
  return found == ranking.end() ? nullptr : *found;
}

/// Whether its speed is the same on any data. Only the half2 kernels have a guard.
bool is_steady(const Candidate& candidate) {
  return (candidate.needs & families({Family::hfma2, Family::hfma2_mma})).none();
}

bool needs_no_scratch(const Candidate& candidate) { return candidate.scratch == nullptr; }

void include(Ranking& list, const Candidate* ours) {
  if (ours != nullptr && std::ranges::count(list, ours) == 0) list.push_back(ours);
}

}  // namespace

TrialPlanner::TrialPlanner(const SelectionContext& selection, const Request& request, Calibration calibration)
    : selection_(selection),
      request_(request),
      calibration_(std::move(calibration)),
      contenders_(contenders(selection, request)) {
  std::ranges::copy_if(contenders_, std::back_inserter(ours_), is_ours);
  std::ranges::stable_sort(ours_, {}, [&](const Candidate* c) { return cost(c, projected(c), Overhead()); });
  if (const Candidate* known = first_of(ours_, [&](const Candidate& c) { return correction(&c) != nullptr; }))
    usual_factor_ = correction(known)->factor;
  std::ranges::stable_sort(ours_, {}, [&](const Candidate* c) { return cost(c, estimate(c), Overhead()); });
}

double TrialPlanner::projected(const Candidate* candidate) const {
  return projected_seconds(selection_, request_.call, candidate);
}

const Correction* TrialPlanner::correction(const Candidate* candidate) const {
  // The vendor's measured times are not those of an assumed card.
  if (!is_ours(candidate) && selection_.config.assume_card) return nullptr;
  const Neighbour* neighbour = nearest_with(calibration_, {name_of(candidate)});
  return neighbour == nullptr ? nullptr : &neighbour->find(name_of(candidate))->second;
}

double TrialPlanner::estimate(const Candidate* candidate) const {
  const Correction* known = correction(candidate);
  return projected(candidate) * (known != nullptr ? known->factor : usual_factor_);
}

bool TrialPlanner::is_hopeless(const Candidate* vendor, double our_seconds) const {
  if (!is_throttled(selection_, request_.call, vendor)) return false;
  const double needed = kSafeLead * (our_seconds + request_.overhead.call + request_.overhead.scratch);
  if (const Correction* known = correction(vendor)) {
    // What a neighbour took beyond its projection may be a fixed cost, which a longer call would not feel.
    if (std::min(known->factor, 1.0) * projected(vendor) / doubt(*known) < needed) return false;
    if (known->distance <= kNear) return true;
  }
  // The probe times the tensor cores in fp16 alone.
  if (request_.info.input != DType::f16 && work_of(selection_, request_.call, vendor).operations[Family::tensor] > 0)
    return false;
  if (projected(vendor) > kCheapVendor) return least_vendor_seconds(selection_, request_.call, vendor) >= needed;
  // A trial that would first have a large module rewritten is not cheap.
  return splits_ffma(selection_) && op_traits(request_.info.op).has_large_modules &&
         (projected(vendor) >= needed || our_seconds + request_.overhead.call <= kTooShortToGain);
}

TrialPlan TrialPlanner::shortlist() const {
  if (ours_.empty()) return full();
  // An estimate that no neighbour backs is rough, and must not keep out one that a neighbour does.
  const Candidate* best_backed = first_of(ours_, [&](const Candidate& c) { return correction(&c) != nullptr; });
  const double rough = (best_backed == nullptr ? 2 : 1.5) * estimate(ours_.front());
  Ranking few;
  std::size_t backed = 0;
  std::ranges::copy_if(ours_, std::back_inserter(few), [&](const Candidate* c) {
    const Correction* known = correction(c);
    return known == nullptr ? estimate(c) <= rough
                            : estimate(c) <= doubt(*known) * estimate(best_backed) && ++backed <= kMostBacked;
  });
  // Estimates from different neighbours compare badly, so the nearest one's best always runs.
  if (!calibration_.empty())
    include(few, first_of(ours_, [&](const Candidate& c) { return calibration_.front().contains(c.name); }));
  // With no neighbour, only a steady kernel can show that the data strains the guard.
  if (correction(few.front()) == nullptr && !selection_.rates.is_healthy()) include(few, first_of(ours_, is_steady));
  // Scratch can cost a short call more than the kernel that needs none loses.
  if (estimate(few.front()) < 20 * request_.overhead.call) include(few, first_of(ours_, needs_no_scratch));
  return with_vendor(std::move(few));
}

TrialPlan TrialPlanner::with_vendor(Ranking ours) const {
  if (ours.empty()) return full();
  Ranking candidates;
  std::ranges::copy_if(contenders_, std::back_inserter(candidates),
                       [&](const Candidate* c) { return !is_ours(c) && !is_hopeless(c, estimate(ours.front())); });
  if (candidates.empty()) return {ours, slice_for(ours)};
  // A call that finds no scratch goes to the next in the ranking, and that should not be the vendor by default.
  include(ours, first_of(ours_, needs_no_scratch));
  candidates.insert(candidates.end(), ours.begin(), ours.end());
  return {candidates, request_.call};
}

Call TrialPlanner::slice_for(const Ranking& ours) const {
  Call part = request_.call;
  for (double seconds = projected(ours.front()); seconds > kLongestTrial;) {
    const std::optional<Call> half = half_of(part);
    if (!half) break;
    const bool suits_all = std::ranges::all_of(ours, [&](const Candidate* c) {
      return c->supports(*half) && (c->scratch == nullptr || c->scratch(*half, request_.scratch_limit) > 0);
    });
    if (!suits_all) break;
    // A slice that no longer fills the card would favour other kernels than the call does.
    const double shorter = projected_seconds(selection_, *half, ours.front());
    if (shorter > 0.7 * seconds) break;
    part = *half;
    seconds = shorter;
  }
  return part;
}

std::optional<TrialPlan> TrialPlanner::rematch(const TuningResult& result) const {
  const Ranking ranking = ranking_of(result, selection_.candidates);
  const Candidate* best = first_of(ranking, [](const Candidate&) { return true; });
  if (best == nullptr) return std::nullopt;
  const double our_seconds = 1e-6 * result.microseconds.at(best->name);
  const auto was_timed = [&](const Candidate* c) { return result.microseconds.contains(std::string(name_of(c))); };
  Ranking candidates;
  std::ranges::copy_if(contenders_, std::back_inserter(candidates), [&](const Candidate* c) {
    return !is_ours(c) && (was_timed(c) || !is_hopeless(c, our_seconds));
  });
  if (std::ranges::all_of(candidates, was_timed)) return std::nullopt;
  include(candidates, best);
  include(candidates, first_of(best->scratch == nullptr ? ranking : ours_, needs_no_scratch));
  return TrialPlan{candidates, request_.call};
}

TrialPlan TrialPlanner::with_yardstick(const TrialPlan& plan) const {
  Ranking ours;
  std::ranges::copy_if(plan.candidates, std::back_inserter(ours), is_ours);
  include(ours, first_of(ours_, is_steady));
  return with_vendor(std::move(ours));
}

bool TrialPlanner::strained_the_guard(const TuningResult& result) const {
  constexpr double kMostlyLatency = 30e-6;
  const auto was_timed = [&](const Candidate& c) { return result.microseconds.contains(c.name); };
  const Candidate* guarded = first_of(ours_, [&](const Candidate& c) { return was_timed(c) && !is_steady(c); });
  const Candidate* steady = first_of(ours_, [&](const Candidate& c) { return was_timed(c) && is_steady(c); });
  if (guarded == nullptr || selection_.rates.is_healthy() || projected(guarded) < kMostlyLatency) return false;
  // Strain cannot have decided where the steady kernel is projected to win on any data, as it is for one row.
  if (steady != nullptr && projected(steady) <= projected(guarded)) return false;
  const auto factor = [&](const Candidate* c) { return 1e-6 * result.microseconds.at(c->name) / projected(c); };

  // A tile that is computed again takes three or four times as long. A neighbour shows less than that.
  if (factor(guarded) > (steady != nullptr ? 2.5 * factor(steady) : 5)) return true;
  // Shapes suit kernels more or less, so the two are compared on one neighbour.
  const Neighbour* neighbour =
      nearest_with(calibration_, {guarded->name, (steady != nullptr ? steady : guarded)->name});
  if (neighbour == nullptr) return false;
  const Correction& known = neighbour->at(guarded->name);
  const double due_to_the_shape =
      steady == nullptr ? doubt(known) : factor(steady) / neighbour->at(steady->name).factor;
  return factor(guarded) > 1.6 * known.factor * due_to_the_shape;
}

}  // namespace cmpshim
