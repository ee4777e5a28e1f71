#include "shim/decision.hpp"

#include <algorithm>
#include <limits>

namespace cmpshim {
namespace {

/// A program takes about this long to make its next call, so a shorter one leaves the GPU idle.
constexpr double kTooShortToGain = 10e-6;

struct Predicted {
  const Candidate* candidate = nullptr;
  double seconds = std::numeric_limits<double>::infinity();
  bool exact_only = false;
};

/// A call that is too short to gain from a looser kernel does not pay for one in accuracy.
Predicted best_of_ours(const Rules& rules, const Request& request) {
  Predicted best;
  Predicted exact{.exact_only = true};
  for (const Candidate& candidate : rules.candidates) {
    if (!candidate.is_ours() || !objection(rules, request, candidate).empty()) continue;
    const double seconds = projected_seconds(rules, request.call, &candidate);
    if (seconds < best.seconds) best = {&candidate, seconds};
    if (candidate.precision == Precision::exact && seconds < exact.seconds) exact = {&candidate, seconds, true};
  }
  const bool vendor_is_short = request.field != Field::custom && is_throttled(rules, request.call, nullptr) &&
                               projected_seconds(rules, request.call, nullptr) <= kTooShortToGain;
  return exact.seconds <= kTooShortToGain || vendor_is_short ? exact : best;
}

Choice predict(const Rules& rules, const Request& request) {
  const auto admitted = [&](const Candidate& c) { return objection(rules, request, c).empty(); };
  if (std::ranges::none_of(rules.candidates, admitted)) return {nullptr, Reason::no_candidate};
  if (request.field == Field::custom) return {best_of_ours(rules, request).candidate, Reason::predicted};

  // The models are too rough to find a win over an unthrottled vendor. Only measurement may.
  if (!is_throttled(rules, request.call, nullptr)) return {nullptr, Reason::predicted};
  const Predicted ours = best_of_ours(rules, request);
  const double theirs = projected_seconds(rules, request.call, nullptr);
  if (ours.seconds + host_handicap(ours.candidate, request.host_seconds) >= kWinningShare * theirs)
    return {nullptr, Reason::predicted};
  return {ours.candidate, Reason::predicted, theirs - ours.seconds};
}

}  // namespace

Rules::Rules(const Config& config, std::span<const Candidate> candidates, const DeviceInfo& device,
             const std::function<Rates()>& measured)
    : config(config),
      candidates(candidates),
      rates(config.assume_card ? published_rates(*config.assume_card) : measured()) {
  rates.sms = device.sms;
  for (const Pin& pin : config.pins) {
    const ResolvedPin resolved{&pin, find_candidate(candidates, pin.use), pin.use == "custom"};
    if (matches(pin, device) && (resolved.candidate != nullptr || resolved.custom || pin.use == "vendor")) {
      pins.push_back(resolved);
    }
  }
}

Work work_of(const Rules& rules, const Call& call, const Candidate* candidate) {
  if (candidate != nullptr && candidate->is_ours()) return candidate->work(call, rules.rates.sms);
  return vendor_work(candidate == nullptr ? call : with_vendor_math(call, *candidate->vendor_math), rules.rates);
}

bool is_throttled(const Rules& rules, const Call& call, const Candidate* candidate) {
  const Work work = work_of(rules, call, candidate);
  for (std::size_t f = 0; f < kCount<Family>; ++f) {
    if (work.operations.values[f] > 0 && rules.rates.throttled[f]) return true;
  }
  return false;
}

Request make_request(const Rules& rules, const Call& call, Precision loosest, std::size_t most_scratch) {
  const Config& config = rules.config;
  Request request{call, facts_of(call), std::min(config.precision, loosest), Field::all, nullptr, 0};
  request.scratch_limit =
      std::min(request.facts.scratch != 0 ? request.facts.scratch : config.scratch_bytes, most_scratch);
  const VendorMath math = request.facts.math;
  if (math == VendorMath::f32_pedantic || math == VendorMath::f16_pedantic) request.precision = Precision::exact;
  if (request.facts.op == Op::gemm && request.facts.input == DType::f16 && request.precision != Precision::exact &&
      (config.allow_unguarded || accumulates_in_f16(math))) {
    request.field = Field::unguarded;
  }

  const auto pin = std::ranges::find_if(rules.pins, [&](const Rules::ResolvedPin& p) {
    return matches(*p.pin, request.facts) &&
           (p.candidate == nullptr || objection(rules, request, *p.candidate).empty());
  });
  if (pin != rules.pins.end()) request.pin = &*pin;
  if (request.pin != nullptr ? request.pin->custom : config.mode == Mode::custom) request.field = Field::custom;
  return request;
}

std::string_view objection(const Rules& rules, const Request& request, const Candidate& candidate) {
  if (candidate.op != request.facts.op || candidate.dtype != request.facts.input) return "another operation or type";
  if (candidate.precision > request.precision) return "not precise enough";
  if (candidate.vendor_math) {
    if (request.field != Field::unguarded) return "unguarded";
    return allows_vendor_math(request.call, *candidate.vendor_math) ? "" : "does not support the call";
  }
  if (rules.config.assume_card && (candidate.needs & rules.rates.throttled).any())
    return "throttled on the assumed card";
  if (!candidate.supports(request.call)) return "does not support the call";
  if (candidate.scratch != nullptr && candidate.scratch(request.call, request.scratch_limit) == 0)
    return "too little scratch";
  // Winograd and FFT promise no worst case, and have a typical bound of their own.
  const bool has_worst_case = candidate.op == Op::gemm || (candidate.op == Op::conv && candidate.typical_factor == 1);
  if (has_worst_case && request.precision == Precision::balanced && candidate.precision == Precision::balanced &&
      candidate.error_factor(request.call) > kBalancedErrorFactor) {
    return "not precise enough";
  }
  return "";
}

Ranking ranking_of(const Verdict& verdict, std::span<const Candidate> candidates, double host_seconds) {
  std::vector<std::pair<double, std::string>> timed{{-std::numeric_limits<double>::infinity(), verdict.use}};
  for (const auto& [name, time] : verdict.microseconds) {
    const double handicap = 1e6 * trial_handicap(find_candidate(candidates, name), host_seconds);
    timed.emplace_back(name == "vendor" ? kWinningShare * time : time + handicap, name);
  }
  std::ranges::sort(timed);
  Ranking ranking;
  for (const auto& [time, name] : timed) {
    const Candidate* candidate = find_candidate(candidates, name);
    if (candidate != nullptr || name == "vendor") ranking.push_back(candidate);
  }
  return ranking;
}

Ranking ranking_for(const Rules& rules, const Request& request, const Verdict& verdict) {
  constexpr double kRemappingMicroseconds = 5000;
  Ranking ranking = ranking_of(verdict, rules.candidates, request.host_seconds);
  const auto& times = verdict.microseconds;
  const bool from_pool = request.host_seconds == 0 && (request.facts.op == Op::gemm || request.facts.op == Op::conv);
  if (!from_pool || rules.rates.throttled.any() || !times.contains("vendor")) return ranking;
  std::erase_if(ranking, [&](const Candidate* c) {
    return c != nullptr && c->scratch != nullptr && times.contains(c->name) &&
           times.at("vendor") - times.at(c->name) < kRemappingMicroseconds;
  });
  return ranking;
}

Choice decide(const Rules& rules, const Request& request, const Ranking* ranking) {
  if (request.pin != nullptr && !request.pin->custom) return {request.pin->candidate, Reason::pin};
  if (ranking != nullptr) {
    // The table only states a preference. Calls that share a key can differ in what supports them.
    for (const Candidate* candidate : *ranking) {
      if (candidate == nullptr || objection(rules, request, *candidate).empty()) return {candidate, Reason::table};
    }
  }
  return predict(rules, request);
}

bool may_force_ours(const Config& config, Op op) {
  for (const Pin& pin : config.pins) {
    if (pin.op.value_or(op) == op && pin.use != "vendor") return true;
  }
  return config.mode == Mode::custom;
}

bool may_gain(const Rates& rates, Op op) {
  if (op == Op::eigh) return true;
  return rates.throttled[index_of(Family::ffma)] || (op == Op::attention && rates.throttled[index_of(Family::tensor)]);
}

bool is_too_short_to_gain(const Rules& rules, const Request& request) {
  return best_of_ours(rules, request).exact_only;
}

Ranking contenders(const Rules& rules, const Request& request) {
  constexpr double kHopeless = 5;
  const Predicted best = best_of_ours(rules, request);
  // The ranking must also hold a kernel for the calls that can have no scratch.
  Request without_scratch = request;
  without_scratch.scratch_limit = 0;
  const Candidate* stand_in = best_of_ours(rules, without_scratch).candidate;
  Ranking list;
  if (request.field != Field::custom) list.push_back(nullptr);
  for (const Candidate& candidate : rules.candidates) {
    if (!objection(rules, request, candidate).empty()) continue;
    if (best.exact_only && candidate.precision != Precision::exact && &candidate != stand_in) continue;
    if (!candidate.is_ours() || &candidate == stand_in ||
        projected_seconds(rules, request.call, &candidate) <= kHopeless * best.seconds) {
      list.push_back(&candidate);
    }
  }
  return list;
}

}  // namespace cmpshim
