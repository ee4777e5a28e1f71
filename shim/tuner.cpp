#include "shim/tuner.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "shim/verify.hpp"

namespace cmpshim {
namespace {

constexpr int kRounds = 5;
constexpr double kClearLoser = 1.5;

// Short kernels are timed in a row, as an application runs them. One alone would mostly show the timer's own cost.
constexpr double kShortestTiming = 200e-6;
constexpr double kMostRepeats = 16;
constexpr double kLongestHold = 5e-3;

// A run that is this long varies little, and keeps the application waiting.
constexpr double kLongRun = 0.05;

struct Exiting {};

struct Entrant {
  const Candidate* candidate;
  int repeats = 1;
  std::vector<double> seconds{};
  bool racing = true;

  /// The vendor starts with the lead that a candidate must overcome.
  [[nodiscard]] double score(double host_seconds) const {
    return candidate == nullptr ? kWinningShare * median() : median() + trial_handicap(candidate, host_seconds);
  }

  [[nodiscard]] double median() const {
    std::vector<double> sorted = seconds;
    std::ranges::sort(sorted);
    return sorted[(sorted.size() - 1) / 2];
  }
};

bool passes(const Candidate& candidate, const Request& request, std::span<const Expected> expected,
            std::span<const float> observed) {
  const Facts& facts = request.facts;
  // The vendor's fp16 modes promise nothing, so they are held only to the loosest level, on this one input.
  const double factor = candidate.is_ours() ? candidate.error_factor(request.call) : INFINITY;
  const Precision level = candidate.is_ours() ? candidate.precision : Precision::fast;
  return is_right(expected, observed, facts.output, factor,
                  candidate.typical_factor * typical_bound(level, facts.input));
}

/// Runs a candidate on the trial call, and says whether that worked.
using Runner = std::function<bool(const Candidate*)>;

/// Returns the winner.
const Candidate* race(Workbench& workbench, const Runner& runs, std::vector<Entrant>& entrants, double host_seconds) {
  const auto score = [&](const Entrant& entrant) { return entrant.score(host_seconds); };
  const auto time = [&](const Entrant& entrant) {
    // A vendor that is reached through an interpreter would otherwise be timed by how fast that launches it.
    if (host_seconds > 0) workbench.hold(std::min(kLongestHold, 4 * (entrant.repeats + 4) * host_seconds));
    return workbench.time([&] {
      for (int i = 0; i < entrant.repeats; ++i) {
        if (!runs(entrant.candidate)) throw DeviceError("a candidate that had run failed in its trial");
      }
    }) / entrant.repeats;
  };
  for (Entrant& entrant : entrants) {
    const double once = time(entrant);
    entrant.repeats = static_cast<int>(std::clamp(std::floor(kShortestTiming / once), 1.0, kMostRepeats));
    entrant.seconds.push_back(entrant.repeats == 1 ? once : std::min(once, time(entrant)));
  }
  for (int round = 1; round < kRounds; ++round) {
    const double best = score(std::ranges::min(entrants, {}, score));
    for (Entrant& entrant : entrants) {
      // One stall must not cost the vendor its call, so it gets a second run unless that would be a long one.
      const bool second_chance = entrant.candidate == nullptr && round == 1 && entrant.median() < kLongRun;
      entrant.racing = entrant.racing && (second_chance || score(entrant) < kClearLoser * best);
    }
    if (std::ranges::count(entrants, true, &Entrant::racing) < 2 || (best > kLongRun && round > 1)) break;
    for (Entrant& entrant : entrants) {
      if (entrant.racing) entrant.seconds.push_back(time(entrant));
    }
  }
  return std::ranges::min(entrants, {}, score).candidate;
}

void tune_on_ordinary_data(Device& device, Workbench& workbench, const Request& request, const Ranking& contenders,
                           Vendor vendor, const Gate& gate, Tuning& tuning) {
  const std::optional<Call> trial = workbench.prepare_trial();
  if (!trial) {
    tuning.obstacle = "no memory for a trial output";
    return;
  }
  // A kernel that is timed with less scratch than it asks for would get a verdict that it does not deserve.
  const auto scratch_of = [&](const Candidate* c) {
    return c == nullptr || c->scratch == nullptr ? 0 : c->scratch(request.call, request.scratch_limit);
  };
  const std::size_t most = scratch_of(std::ranges::max(contenders, {}, scratch_of));
  const std::shared_ptr<void> scratch = most == 0 ? nullptr : take_scratch(device, vendor, most, request.facts.stream);
  if (most > 0 && scratch == nullptr) {
    tuning.obstacle = "no memory for scratch";
    return;
  }
  const Runner runs = [&](const Candidate* c) {
    if (gate.is_closed()) throw Exiting();
    return run(c, *trial, vendor, {scratch.get(), scratch_of(c)}) == 0;
  };

  const std::vector<Expected> expected = workbench.expected();
  if (!can_verify(expected, request.facts.output)) {
    tuning.obstacle = "the outputs are zero or out of range";
    return;
  }

  // The run that is checked is also the warm-up.
  std::vector<Entrant> entrants;
  for (const Candidate* candidate : contenders) {
    if (candidate == nullptr) {
      // The vendor is first, and goes unobserved: a call that it refuses must leave the output as it was.
      if (const int status = vendor(*trial); status != 0) {
        tuning.vendor_refused = status != kVendorOutOfMemory;
        tuning.obstacle = tuning.vendor_refused ? "the vendor refused the call" : "the vendor found no memory";
        return;
      }
      entrants.push_back({nullptr});
      continue;
    }
    const auto observed = workbench.observe([&] { return runs(candidate); });
    if (!observed && candidate->is_ours()) {
      tuning.obstacle = "a kernel could not be launched";
      return;
    }
    if (!observed) continue;
    if (passes(*candidate, request, expected, *observed)) {
      entrants.push_back({candidate});
    } else if (candidate->is_ours()) {
      tuning.wrong.push_back(candidate);
    }
  }

  tuning.verdict = Verdict{"vendor", {}};
  if (entrants.empty()) return;
  tuning.verdict->use = name_of(race(workbench, runs, entrants, request.host_seconds));
  for (const Entrant& entrant : entrants) {
    tuning.verdict->microseconds[std::string(name_of(entrant.candidate))] = entrant.median() * 1e6;
  }
}

}  // namespace

Tuning tune(Device& device, Workbench& workbench, const Request& request, const Ranking& contenders, Vendor vendor,
            const Gate& gate) {
  Tuning tuning;
  if (!workbench.has_ordinary_data()) {
    tuning.obstacle = "the data is zero or not finite";
    return tuning;
  }
  const auto start = std::chrono::steady_clock::now();
  try {
    tune_on_ordinary_data(device, workbench, request, contenders, vendor, gate, tuning);
  } catch (const Exiting&) {
    tuning = {.obstacle = "the process is exiting"};
  }
  tuning.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return tuning;
}

}  // namespace cmpshim
