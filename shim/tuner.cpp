#include "shim/tuner.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "shim/verify.hpp"

namespace cmpshim {
namespace {

struct Thoroughness {
  int rounds;
  double clear_loser;  ///< one that is this far behind the best is timed no further
  /// Short kernels are timed in a row, as an application runs them. One alone would mostly show the timer's own cost.
  double shortest_timing;
  double long_run;  ///< a run that is this long varies little, and keeps the application waiting
  int rounds_of_long_runs;
};

constexpr Thoroughness kQuick{3, 1.15, 100e-6, 250e-6, 1};
constexpr Thoroughness kFull{5, 1.5, 200e-6, 0.05, 2};

constexpr double kMostRepeats = 16;
constexpr double kLongestHold = 5e-3;
constexpr double kOurLaunches = 20e-6;  ///< at most, for one call

struct Exiting {};

struct Entrant {
  const Candidate* candidate;
  int repeats = 1;
  std::vector<double> seconds{};
  bool racing = true;
  double scale = 1;  ///< from the time of a slice to that of the call

  /// The vendor starts with the lead that a candidate must overcome.
  [[nodiscard]] double score(double host_seconds) const {
    return candidate == nullptr ? kWinningShare * median() : median() + trial_handicap(candidate, host_seconds);
  }

  [[nodiscard]] double median() const {
    std::vector<double> sorted = seconds;
    std::ranges::sort(sorted);
    return scale * sorted[(sorted.size() - 1) / 2];
  }
};

bool passes(const Candidate& candidate, const Call& call, std::span<const Expected> expected,
            std::span<const float> observed) {
  const Facts facts = facts_of(call);
  // The vendor's fp16 modes promise nothing, so they are held only to the loosest level, on this one input.
  const double factor = candidate.is_ours() ? candidate.error_factor(call) : INFINITY;
  const Precision level = candidate.is_ours() ? candidate.precision : Precision::fast;
  return is_right(expected, observed, facts.output, factor,
                  candidate.typical_factor * typical_bound(level, facts.input));
}

/// Runs a candidate on the trial call, and says whether that worked.
using Runner = std::function<bool(const Candidate*)>;

/// Returns the winner.
const Candidate* race(Workbench& workbench, const Runner& runs, std::vector<Entrant>& entrants, double host_seconds,
                      Thoroughness thoroughness) {
  const auto score = [&](const Entrant& entrant) { return entrant.score(host_seconds); };
  const auto time = [&](const Entrant& entrant) {
    // A vendor that is reached through an interpreter would otherwise be timed by how fast that launches it.
    const double queueing =
        entrant.candidate == nullptr ? 4 * (entrant.repeats + 4) * host_seconds : (entrant.repeats + 1) * kOurLaunches;
    if (host_seconds > 0) workbench.hold(std::min(kLongestHold, queueing));
    return workbench.time([&] {
      for (int i = 0; i < entrant.repeats; ++i) {
        if (!runs(entrant.candidate)) throw DeviceError("a candidate that had run failed in its trial");
      }
    }) / entrant.repeats;
  };
  for (Entrant& entrant : entrants) {
    if (!entrant.seconds.empty()) continue;
    const double once = time(entrant);
    entrant.repeats = static_cast<int>(std::clamp(std::floor(thoroughness.shortest_timing / once), 1.0, kMostRepeats));
    entrant.seconds.push_back(entrant.repeats == 1 ? once : std::min(once, time(entrant)));
  }
  // The first of ours is the one that should win. A stall in its only timing must not decide against it.
  const auto favourite = std::ranges::find_if(entrants, is_ours, &Entrant::candidate);
  if (favourite != entrants.end() &&
      score(*favourite) > thoroughness.clear_loser * score(std::ranges::min(entrants, {}, score)))
    favourite->seconds.front() = std::min(favourite->seconds.front(), time(*favourite));
  for (int round = 1; round < thoroughness.rounds; ++round) {
    const double best = score(std::ranges::min(entrants, {}, score));
    for (Entrant& entrant : entrants) {
      // One stall must not cost the vendor its call, so it gets a second run unless that would be a long one.
      const bool second_chance = entrant.candidate == nullptr && round == 1 && entrant.median() < thoroughness.long_run;
      entrant.racing = entrant.racing && (second_chance || score(entrant) < thoroughness.clear_loser * best);
    }
    if (std::ranges::count(entrants, true, &Entrant::racing) < 2 ||
        (best > thoroughness.long_run && round >= thoroughness.rounds_of_long_runs))
      break;
    for (Entrant& entrant : entrants) {
      if (entrant.racing) entrant.seconds.push_back(time(entrant));
    }
  }
  return std::ranges::min(entrants, {}, score).candidate;
}

struct Tuner {
  Device& device;
  Workbench& workbench;
  const Rules& rules;
  const Request& request;
  Vendor vendor;
  const Gate& gate;
  Tuning& tuning;

  [[nodiscard]] bool is_quick() const { return rules.config.tune_effort == Effort::quick; }

  /// On a healthy card trials are short anyway, and a false win over the vendor would slow the program for good.
  [[nodiscard]] bool hurries() const { return is_quick() && rules.rates.throttled.any(); }

  void tune(const TrialPlanner& planner, bool is_retry) {
    const bool quick = is_quick();
    const TrialPlan first = quick ? planner.shortlist() : planner.full();
    if (!measure(first)) return;
    const auto is_doubtful = [&] { return !tuning.wrong.empty() || planner.strained_the_guard(*tuning.verdict); };
    if (is_doubtful()) {
      // A second look has more kernels to compare with, and tells slow data from a moment in which the card was busy.
      const TrialPlan second = !quick                 ? first
                               : tuning.wrong.empty() ? planner.with_yardstick(first)
                                                      : planner.longlist();
      if ((!is_retry || second.entrants != first.entrants) && !measure(second)) return;
    }
    if (!is_doubtful()) {
      const std::optional<TrialPlan> rematch = quick ? planner.rematch(*tuning.verdict) : std::nullopt;
      if (!rematch || !measure(*rematch) || tuning.wrong.empty()) return;
    }
    tuning.obstacle = tuning.wrong.empty() ? "the data makes half2 compute much again" : "a kernel failed its check";
  }

  /// Sets the verdict, or else the obstacle.
  bool measure(const TrialPlan& plan) {
    tuning.verdict.reset();
    tuning.obstacle = try_to_measure(plan);
    return tuning.obstacle.empty();
  }

  std::string_view try_to_measure(const TrialPlan& plan) {
    const std::optional<Call> trial = workbench.prepare_trial(plan.part);
    if (!trial) return "no memory for a trial output";
    // A kernel that is timed with less scratch than it asks for would get a verdict that it does not deserve.
    const auto scratch_of = [&](const Candidate* c) {
      return c == nullptr || c->scratch == nullptr ? 0 : c->scratch(plan.part, request.scratch_limit);
    };
    const std::size_t most = scratch_of(std::ranges::max(plan.entrants, {}, scratch_of));
    const std::shared_ptr<void> scratch =
        most == 0 ? nullptr : take_scratch(device, vendor, most, request.facts.stream);
    if (most > 0 && scratch == nullptr) return "no memory for scratch";
    const auto status_of = [&](const Candidate* c) {
      if (gate.is_closed()) throw Exiting();
      ++tuning.runs[std::string(name_of(c))];
      return run(c, *trial, vendor, {scratch.get(), scratch_of(c)});
    };
    const Runner runs = [&](const Candidate* c) { return status_of(c) == 0; };

    const std::vector<Expected> expected = workbench.expected();
    if (!can_verify(expected, request.facts.output)) return "the outputs are zero or out of range";

    // The run that is checked is also the warm-up.
    std::vector<Entrant> entrants;
    for (const Candidate* candidate : plan.entrants) {
      if (candidate == nullptr) {
        // The vendor is first, and goes unobserved: a call that it refuses must leave the output as it was.
        if (const int status = status_of(nullptr); status != 0) {
          tuning.vendor_refused = status != kVendorOutOfMemory;
          return tuning.vendor_refused ? "the vendor refused the call" : "the vendor found no memory";
        }
        entrants.push_back({nullptr});
        continue;
      }
      if (std::ranges::count(tuning.wrong, candidate) > 0) continue;
      bool launched = false;
      double seconds = 0;
      const auto observed = workbench.observe([&] {
        seconds = workbench.time([&] { launched = runs(candidate); });
        return launched;
      });
      if (!observed && candidate->is_ours()) return "a kernel could not be launched";
      if (!observed) continue;
      if (passes(*candidate, plan.part, expected, *observed)) {
        entrants.push_back({.candidate = candidate,
                            .scale = projected_seconds(rules, request.call, candidate) /
                                     projected_seconds(rules, plan.part, candidate)});
        // A long warm-up serves as a timing, unless it may have met new memory or made a plan, and has a rival.
        const bool is_warm = candidate->scratch == nullptr || plan.entrants.size() == 1;
        if (hurries() && candidate->is_ours() && is_warm && seconds > kQuick.long_run)
          entrants.back().seconds = {seconds};
      } else if (candidate->is_ours()) {
        tuning.wrong.push_back(candidate);
      }
    }
    tuning.verdict = verdict_of(runs, entrants);
    return "";
  }

  Verdict verdict_of(const Runner& runs, std::vector<Entrant>& entrants) {
    Verdict verdict{.use = "vendor", .quick = is_quick()};
    if (entrants.empty()) return verdict;
    verdict.use = name_of(race(workbench, runs, entrants, request.host_seconds, hurries() ? kQuick : kFull));
    const auto project = [&](const Candidate* c) {
      verdict.projected[std::string(name_of(c))] = 1e6 * projected_seconds(rules, request.call, c);
    };
    if (request.field != Field::custom) project(nullptr);
    for (const Entrant& entrant : entrants) {
      verdict.microseconds[std::string(name_of(entrant.candidate))] = 1e6 * entrant.median();
      project(entrant.candidate);
    }
    return verdict;
  }
};

}  // namespace

Tuning tune(Device& device, Workbench& workbench, const Rules& rules, const Request& request, Calibration calibration,
            bool is_retry, Vendor vendor, const Gate& gate) {
  Tuning tuning;
  const auto start = std::chrono::steady_clock::now();
  try {
    if (workbench.has_ordinary_data()) {
      Tuner{device, workbench, rules, request, vendor, gate, tuning}.tune({rules, request, std::move(calibration)},
                                                                          is_retry);
    } else {
      tuning.obstacle = "the data is zero or not finite";
    }
    // Prediction might choose the very kernel that has just been wrong.
    if (!tuning.verdict && !tuning.wrong.empty()) tuning.verdict = Verdict{"vendor", {}};
  } catch (const Exiting&) {
    tuning = {.obstacle = "the process is exiting"};
  }
  tuning.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return tuning;
}

}  // namespace cmpshim
