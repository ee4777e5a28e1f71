#include "shim/dispatch/selection.hpp"

#include <algorithm>
#include <limits>

#include "shim/hardware/replacements.hpp"

namespace cmpshim {
namespace {

struct Predicted {
  const Candidate* candidate = nullptr;
  double seconds = std::numeric_limits<double>::infinity();
  double cost = seconds;
  bool exact_only = false;
};

/// A call that is too short to gain from a looser kernel does not pay for one in accuracy. The caller's overhead
/// differs from run to run, so it is left out here: a predicted kernel, and its bits, must repeat.
Predicted best_of_ours(const SelectionContext& selection, const Request& request) {
  Predicted best;
  Predicted exact{.exact_only = true};
  for (const Candidate& candidate : selection.candidates) {
    if (!candidate.is_ours() || !rejection_reason(selection, request, candidate).empty()) continue;
    const double seconds = projected_seconds(selection, request.call, &candidate);
    const double own = cost(&candidate, seconds, Overhead());
    if (own < best.cost) best = {&candidate, seconds, own};
    if (candidate.precision == Precision::exact && own < exact.cost) exact = {&candidate, seconds, own, true};
  }
  const bool vendor_is_short = request.among != CandidateSet::custom &&
                               is_throttled(selection, request.call, nullptr) &&
                               projected_seconds(selection, request.call, nullptr) <= kTooShortToGain;
  return exact.seconds <= kTooShortToGain || vendor_is_short ? exact : best;
}

Choice predict(const SelectionContext& selection, const Request& request) {
  const auto admitted = [&](const Candidate& c) { return rejection_reason(selection, request, c).empty(); };
  if (std::ranges::none_of(selection.candidates, admitted)) return {nullptr, Reason::no_candidate};
  if (request.among == CandidateSet::custom) return {best_of_ours(selection, request).candidate, Reason::predicted};

  // The models are too rough to find a win over an unthrottled vendor. Only measurement may.
  if (!is_throttled(selection, request.call, nullptr)) return {nullptr, Reason::predicted};
  const Predicted ours = best_of_ours(selection, request);
  const double theirs = projected_seconds(selection, request.call, nullptr);
  if (cost(ours.candidate, ours.seconds, request.overhead) >= cost(nullptr, theirs, request.overhead))
    return {nullptr, Reason::predicted};
  return {ours.candidate, Reason::predicted, theirs - ours.seconds};
}

}  // namespace

SelectionContext::SelectionContext(const Config& config, std::span<const Candidate> candidates,
                                   const DeviceInfo& device, const std::function<Rates()>& measured)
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

Work work_of(const SelectionContext& selection, const Call& call, const Candidate* candidate) {
  if (is_ours(candidate)) return candidate->work(call, selection.rates.multiprocessors());
  return vendor_work(candidate == nullptr ? call : with_vendor_math(call, *candidate->vendor_math).value(),
                     selection.rates);
}

bool is_throttled(const SelectionContext& selection, const Call& call, const Candidate* candidate) {
  const Work work = work_of(selection, call, candidate);
  for (std::size_t f = 0; f < kCount<Family>; ++f) {
    if (work.operations.values[f] > 0 && selection.rates.throttled[f]) return true;
  }
  return false;
}

bool splits_ffma(const SelectionContext& selection) {
  return selection.config.rewrites() && replacements_for(selection.rates.throttled, selection.config.precision).ffma;
}

Request make_request(const SelectionContext& selection, const Call& call, const CallOptions& options) {
  const Config& config = selection.config;
  Request request{call, info_of(call), std::min(config.precision, options.loosest), CandidateSet::all, nullptr, 0};
  request.scratch_limit =
      std::min(request.info.scratch != 0 ? request.info.scratch : config.scratch_bytes, options.most_scratch);
  const VendorMath math = request.info.math;
  if (math == VendorMath::f32_pedantic || math == VendorMath::f16_pedantic) request.precision = Precision::exact;
  if (op_traits(request.info.op).is_matrix_product && request.info.input == DType::f16 &&
      request.precision != Precision::exact && (config.allow_unguarded || accumulates_in_f16(math))) {
    request.among = CandidateSet::unguarded;
  }

  const auto pin = std::ranges::find_if(selection.pins, [&](const SelectionContext::ResolvedPin& p) {
    return matches(*p.pin, request.info) && !(p.is_vendor() && options.only_ours) &&
           (p.candidate == nullptr || rejection_reason(selection, request, *p.candidate).empty());
  });
  if (pin != selection.pins.end()) request.pin = &*pin;
  if (options.only_ours || (request.pin != nullptr ? request.pin->custom : config.mode == Mode::custom))
    request.among = CandidateSet::custom;
  request.overhead = options.overhead.value_or(Overhead::of_pool(selection.rates.is_healthy()));
  return request;
}

std::string_view rejection_reason(const SelectionContext& selection, const Request& request,
                                  const Candidate& candidate) {
  if (!candidate.is_for(request.info)) return "another operation or type";
  if (candidate.precision > request.precision) return "not precise enough";
  if (candidate.vendor_math) {
    if (request.among != CandidateSet::unguarded) return "unguarded";
    return with_vendor_math(request.call, *candidate.vendor_math) ? "" : "does not support the call";
  }
  if (selection.config.assume_card && (candidate.needs & selection.rates.throttled).any())
    return "throttled on the assumed card";
  if (!candidate.supports(request.call)) return "does not support the call";
  if (candidate.scratch != nullptr && candidate.scratch(request.call, request.scratch_limit) == 0)
    return "too little scratch";
  // Winograd and FFT promise no worst case, and have a typical bound of their own.
  const bool has_worst_case = op_traits(candidate.op).has_worst_case && candidate.typical_factor == 1;
  if (has_worst_case && request.precision == Precision::balanced && candidate.precision == Precision::balanced &&
      candidate.error_factor(request.call) > kBalancedErrorFactor) {
    return "not precise enough";
  }
  return "";
}

Ranking ranking_of(const TuningResult& result, std::span<const Candidate> candidates, const Overhead& overhead) {
  const Microseconds& times = result.microseconds;
  std::vector<std::pair<double, std::string>> timed{{-std::numeric_limits<double>::infinity(), result.use}};
  for (const auto& [name, time] : times)
    timed.emplace_back(cost(find_candidate(candidates, name), 1e-6 * time, overhead), name);
  std::ranges::sort(timed);
  Ranking ranking;
  for (const auto& [time, name] : timed) {
    const Candidate* candidate = find_candidate(candidates, name);
    const bool remaps = overhead.remapping > 0 && needs_scratch(candidate) && times.contains(name);
    if (remaps && times.contains("vendor") && 1e-6 * (times.at("vendor") - times.at(name)) < overhead.remapping)
      continue;
    if (candidate != nullptr || name == "vendor") ranking.push_back(candidate);
  }
  return ranking;
}

Choice decide(const SelectionContext& selection, const Request& request, const Ranking* ranking) {
  if (request.pin != nullptr && !request.pin->custom) return {request.pin->candidate, Reason::pin};
  if (ranking != nullptr) {
    // The table only states a preference. Calls that share a key can differ in what supports them.
    for (const Candidate* candidate : *ranking) {
      if (candidate == nullptr || rejection_reason(selection, request, *candidate).empty())
        return {candidate, Reason::table};
    }
  }
  return predict(selection, request);
}

bool may_force_ours(const Config& config, Op op) {
  for (const Pin& pin : config.pins) {
    if (pin.op.value_or(op) == op && pin.use != "vendor") return true;
  }
  return config.mode == Mode::custom;
}

bool may_gain(const Rates& rates, Op op) {
  const FamilySet& relied_on = op_traits(op).vendor_relies_on;
  return relied_on.none() || (relied_on & rates.throttled).any();
}

bool is_too_short_to_gain(const SelectionContext& selection, const Request& request) {
  return best_of_ours(selection, request).exact_only;
}

Ranking contenders(const SelectionContext& selection, const Request& request) {
  constexpr double kHopeless = 5;
  const Predicted best = best_of_ours(selection, request);
  // The ranking must also hold a kernel for the calls that can have no scratch.
  Request without_scratch = request;
  without_scratch.scratch_limit = 0;
  const Candidate* stand_in = best_of_ours(selection, without_scratch).candidate;
  Ranking list;
  if (request.among != CandidateSet::custom) list.push_back(nullptr);
  for (const Candidate& candidate : selection.candidates) {
    if (!rejection_reason(selection, request, candidate).empty()) continue;
    if (best.exact_only && candidate.precision != Precision::exact) continue;
    if (!candidate.is_ours() || &candidate == stand_in ||
        projected_seconds(selection, request.call, &candidate) <= kHopeless * best.seconds) {
      list.push_back(&candidate);
    }
  }
  return list;
}

}  // namespace cmpshim
