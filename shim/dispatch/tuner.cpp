#include "shim/dispatch/tuner.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "shim/dispatch/verify.hpp"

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

struct Trial {
  const Candidate* candidate;
  int repeats = 1;
  std::vector<double> seconds{};
  bool in_contention = true;
  double scale = 1;  ///< from the time of a slice to that of the call

  [[nodiscard]] double median() const {
    std::vector<double> sorted = seconds;
    std::ranges::sort(sorted);
    return scale * sorted[(sorted.size() - 1) / 2];
  }
};

bool passes(const Candidate& candidate, const Call& call, std::span<const Expected> expected,
            std::span<const float> observed) {
  const CallInfo info = info_of(call);
  // The vendor's fp16 modes promise nothing, so they are held only to the loosest level, on this one input.
  const double factor = candidate.is_ours() ? candidate.error_factor(call) : INFINITY;
  const Precision level = candidate.is_ours() ? candidate.precision : Precision::fast;
  return is_right(expected, observed, info.output, factor, candidate.typical_factor * typical_bound(level, info.input));
}

/// Runs a candidate on the trial call, and says whether that worked.
using Runner = std::function<bool(const Candidate*)>;

/// Returns the winner.
const Candidate* benchmark(TuningContext& context, const Runner& runs, std::vector<Trial>& trials,
                           const Overhead& overhead, Thoroughness thoroughness) {
  const auto score = [&](const Trial& trial) { return cost(trial.candidate, trial.median(), overhead); };
  const auto time = [&](const Trial& trial) {
    // A vendor that is reached through an interpreter would otherwise be timed by how fast that launches it.
    const double queueing =
        trial.candidate == nullptr ? 4 * (trial.repeats + 4) * overhead.call : (trial.repeats + 1) * kOurLaunches;
    if (overhead.call > 0) context.hold(std::min(kLongestHold, queueing));
    return context.time([&] {
      for (int i = 0; i < trial.repeats; ++i) {
        if (!runs(trial.candidate)) throw DeviceError("a candidate that had run failed in its trial");
      }
    }) / trial.repeats;
  };
  for (Trial& trial : trials) {
    if (!trial.seconds.empty()) continue;
    const double once = time(trial);
    trial.repeats = static_cast<int>(std::clamp(std::floor(thoroughness.shortest_timing / once), 1.0, kMostRepeats));
    trial.seconds.push_back(trial.repeats == 1 ? once : std::min(once, time(trial)));
  }
  // The first of ours is the one that should win. A stall in its only timing must not decide against it.
  const auto favourite = std::ranges::find_if(trials, is_ours, &Trial::candidate);
  if (favourite != trials.end() &&
      score(*favourite) > thoroughness.clear_loser * score(std::ranges::min(trials, {}, score)))
    favourite->seconds.front() = std::min(favourite->seconds.front(), time(*favourite));
  for (int round = 1; round < thoroughness.rounds; ++round) {
    const double best = score(std::ranges::min(trials, {}, score));
    for (Trial& trial : trials) {
      // One stall must not cost the vendor its call, so it gets a second run unless that would be a long one.
      const bool second_chance = trial.candidate == nullptr && round == 1 && trial.median() < thoroughness.long_run;
      trial.in_contention = trial.in_contention && (second_chance || score(trial) < thoroughness.clear_loser * best);
    }
    if (std::ranges::count(trials, true, &Trial::in_contention) < 2 ||
        (best > thoroughness.long_run && round >= thoroughness.rounds_of_long_runs))
      break;
    for (Trial& trial : trials) {
      if (trial.in_contention) trial.seconds.push_back(time(trial));
    }
  }
  return std::ranges::min(trials, {}, score).candidate;
}

struct Tuner {
  Device& device;
  TuningContext& context;
  const SelectionContext& selection;
  const Request& request;
  Vendor vendor;
  const ShutdownBarrier& shutdown;
  TuningAttempt& tuning;

  [[nodiscard]] bool is_quick() const { return selection.config.tune_effort == Effort::quick; }

  /// On a healthy card trials are short anyway, and a false win over the vendor would slow the program for good.
  [[nodiscard]] bool hurries() const { return is_quick() && !selection.rates.is_healthy(); }

  void tune(const TrialPlanner& planner, bool is_retry) {
    const bool quick = is_quick();
    const TrialPlan first = quick ? planner.shortlist() : planner.full();
    if (!measure(first)) return;
    const auto is_doubtful = [&] { return !tuning.wrong.empty() || planner.strained_the_guard(*tuning.result); };
    if (is_doubtful()) {
      // A second look has more kernels to compare with, and tells slow data from a moment in which the card was busy.
      const TrialPlan second = !quick                 ? first
                               : tuning.wrong.empty() ? planner.with_yardstick(first)
                                                      : planner.longlist();
      if ((!is_retry || second.candidates != first.candidates) && !measure(second)) return;
    }
    if (!is_doubtful()) {
      const std::optional<TrialPlan> rematch = quick ? planner.rematch(*tuning.result) : std::nullopt;
      if (!rematch || !measure(*rematch) || tuning.wrong.empty()) return;
    }
    tuning.obstacle = tuning.wrong.empty() ? "the data makes half2 compute much again" : "a kernel failed its check";
  }

  /// Sets the tuning result, or else the obstacle.
  bool measure(const TrialPlan& plan) {
    tuning.result.reset();
    tuning.obstacle = try_to_measure(plan);
    return tuning.obstacle.empty();
  }

  std::string_view try_to_measure(const TrialPlan& plan) {
    const std::optional<Call> trial_call = context.prepare_trial(plan.part);
    if (!trial_call) return "no memory for a trial output";
    // A kernel that is timed with less scratch than it asks for would get a tuning result that it does not deserve.
    const auto scratch_of = [&](const Candidate* c) {
      return needs_scratch(c) ? c->scratch(plan.part, request.scratch_limit) : 0;
    };
    const std::size_t most = scratch_of(std::ranges::max(plan.candidates, {}, scratch_of));
    const std::shared_ptr<void> scratch = most == 0 ? nullptr : take_scratch(device, vendor, most, request.info.stream);
    if (most > 0 && scratch == nullptr) return "no memory for scratch";
    const auto status_of = [&](const Candidate* c) {
      if (shutdown.is_closed()) throw Exiting();
      ++tuning.runs[std::string(name_of(c))];
      return run(c, *trial_call, vendor, {scratch.get(), scratch_of(c)});
    };
    const Runner runs = [&](const Candidate* c) { return status_of(c) == 0; };

    const std::vector<Expected> expected = context.expected();
    if (!can_verify(expected, request.info.output)) return "the outputs are zero or out of range";

    // The run that is checked is also the warm-up.
    std::vector<Trial> trials;
    for (const Candidate* candidate : plan.candidates) {
      if (candidate == nullptr) {
        // The vendor is first, and goes unobserved: a call that it refuses must leave the output as it was.
        if (const int status = status_of(nullptr); status != 0) {
          tuning.vendor_refused = status != kVendorOutOfMemory;
          return tuning.vendor_refused ? "the vendor refused the call" : "the vendor found no memory";
        }
        trials.push_back({nullptr});
        continue;
      }
      if (std::ranges::count(tuning.wrong, candidate) > 0) continue;
      bool launched = false;
      double seconds = 0;
      const auto observed = context.observe([&] {
        seconds = context.time([&] { launched = runs(candidate); });
        return launched;
      });
      if (!observed && candidate->is_ours()) return "a kernel could not be launched";
      if (!observed) continue;
      if (passes(*candidate, plan.part, expected, *observed)) {
        trials.push_back({.candidate = candidate,
                          .scale = projected_seconds(selection, request.call, candidate) /
                                   projected_seconds(selection, plan.part, candidate)});
        // A long warm-up serves as a timing, unless it may have met new memory or made a plan, and has a rival.
        const bool is_warm = candidate->scratch == nullptr || plan.candidates.size() == 1;
        if (hurries() && candidate->is_ours() && is_warm && seconds > kQuick.long_run)
          trials.back().seconds = {seconds};
      } else if (candidate->is_ours()) {
        tuning.wrong.push_back(candidate);
      }
    }
    tuning.result = result_of(runs, trials);
    return "";
  }

  TuningResult result_of(const Runner& runs, std::vector<Trial>& trials) {
    TuningResult result{.use = "vendor", .quick = is_quick()};
    result.generation = std::ranges::max(selection.candidates, {}, &Candidate::generation).generation;
    if (trials.empty()) return result;
    result.use = name_of(benchmark(context, runs, trials, request.overhead, hurries() ? kQuick : kFull));
    const auto project = [&](const Candidate* c) {
      result.projected[std::string(name_of(c))] = 1e6 * projected_seconds(selection, request.call, c);
    };
    if (request.among != CandidateSet::custom) project(nullptr);
    for (const Trial& trial : trials) {
      result.microseconds[std::string(name_of(trial.candidate))] = 1e6 * trial.median();
      project(trial.candidate);
    }
    return result;
  }
};

}  // namespace

TuningAttempt tune(Device& device, TuningContext& context, const SelectionContext& selection, const Request& request,
                   Calibration calibration, bool is_retry, Vendor vendor, const ShutdownBarrier& shutdown) {
  TuningAttempt tuning;
  const auto start = std::chrono::steady_clock::now();
  try {
    if (context.has_ordinary_data()) {
      Tuner{device, context, selection, request, vendor, shutdown, tuning}.tune(
          {selection, request, std::move(calibration)}, is_retry);
    } else {
      tuning.obstacle = "the data is zero or not finite";
    }
    // Prediction might choose the very kernel that has just been wrong.
    if (!tuning.result && !tuning.wrong.empty()) tuning.result = TuningResult{"vendor", {}};
  } catch (const Exiting&) {
    tuning = {.obstacle = "the process is exiting"};
  }
  tuning.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return tuning;
}

}  // namespace cmpshim
