#include "shim/dispatch/dispatcher.hpp"

#include <algorithm>
#include <cstring>

#include "shim/util/text.hpp"

namespace cmpshim {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

/// An allocator that refuses less scratch than this has none, and each refusal costs a call to the driver.
constexpr std::size_t kLeastHalved = std::size_t{2} << 20;

/// Under this key, a tuning result keeps a kernel that failed its check from the processes that cannot tune. The fault
/// may have lain in the data, so it is not the key's own tuning result.
std::string after_a_failed_check(const std::string& key) { return key + " check=failed"; }

bool may_tune(const Config& config) { return config.mode != Mode::frozen && config.mode != Mode::record; }

/// FNV-1a. The result is part of file names, so unlike std::hash it must never change.
std::uint32_t stable_hash(std::string_view text) {
  std::uint32_t hash = 2166136261U;
  for (const unsigned char c : text) hash = (hash ^ c) * 16777619U;
  return hash;
}

std::string fingerprint_of(const SelectionContext& selection, const DeviceInfo& device, const Library& library,
                           bool is_rewritten) {
  std::string kernels = std::to_string(library.kernel_revision);
  for (const Candidate& candidate : selection.candidates) {
    if (std::ranges::count(library.ops, candidate.op) == 0 || candidate.generation > 0) continue;
    kernels += " " + candidate.name;
    if (op_traits(candidate.op).uses_scratch_setting && candidate.scratch != nullptr)
      kernels += fmt::format(" in {}", selection.config.scratch_bytes);
  }
  return fmt::format("{}{}{}-{:08x}", card_fingerprint(selection, device), library.version,
                     is_rewritten ? "+rewritten" : "", stable_hash(kernels));
}

}  // namespace

std::vector<std::string> problems_of(const Config& config, std::span<const Candidate> candidates) {
  std::vector<std::string> problems = config.problems;
  std::vector<std::string_view> uses{"vendor", "custom"};
  for (const Candidate& candidate : candidates) uses.emplace_back(candidate.name);
  for (const Pin& pin : config.pins) {
    if (std::ranges::count(uses, pin.use) > 0) continue;
    problems.push_back(
        fmt::format("{}: \"use\": {} is not vendor, custom or a candidate's name ({}); the pin is ignored", pin.source,
                    quote(pin.use), nearest_of(pin.use, uses)));
  }
  return problems;
}

std::string card_fingerprint(const SelectionContext& selection, const DeviceInfo& device) {
  const auto& card = selection.config.assume_card;
  return fmt::format("sm{}-{}sm-{}-", device.compute_capability, device.sms,
                     card ? fmt::format("as_{}", name_of(*card)) : describe_throttle(selection.rates.throttled));
}

std::string table_key(const Request& request) {
  return fmt::format("{} precision={} among={}", key_text(request.call), name_of(request.precision),
                     name_of(request.among));
}

Session::Session(Config loaded, std::vector<Candidate> all, Log::Sink sink)
    : config(std::move(loaded)), candidates(std::move(all)), log(config.log, std::move(sink)), report(candidates) {
  for (const std::string& problem : problems_of(config, candidates)) log.warn(problem);
}

Dispatcher::Dispatcher(Session& session, Device& device, const Library& library, DispatchLimits limits)
    : session_(session),
      device_(device),
      limits_(limits),
      selection_(session.config, session.candidates, device.info(), [&] { return device.measured_rates(); }),
      fingerprint_(fingerprint_of(selection_, device.info(), library, splits_ffma(selection_))),
      table_(session.config.cache_dir, fingerprint_, session.log,
             splits_ffma(selection_) ? fingerprint_of(selection_, device.info(), library, false) : "") {
  session.report.add_device({device.info(), describe_throttle(selection_.rates.throttled), fingerprint_});
  session.log.note(LogLevel::info, "device {} ({}) has the fingerprint {}", device.info().ordinal, device.info().name,
                   fingerprint_);
}

std::size_t Dispatcher::KeyHash::operator()(const Key& key) const {
  std::array<std::uint64_t, sizeof(ProblemKey) / 8> words{};
  std::memcpy(words.data(), key.problem.bytes.data(), sizeof words);
  std::uint64_t hash = std::uint64_t{key.plan} << 16 | index_of(key.precision) << 8 | index_of(key.among);
  for (const std::uint64_t word : words) hash = mixed(hash, word);
  return hash;
}

Dispatcher::Slot& Dispatcher::slot_for(const Request& request) {
  const Key key{key_of(request.call), request.precision, request.among,
                request.among == CandidateSet::custom ? 0 : request.info.plan};
  {
    const std::shared_lock lock(mutex_);
    if (const auto found = slots_.find(key); found != slots_.end()) return found->second;
    if (slots_.size() >= limits_.keys) return overflow_;
  }
  std::string text = table_key(request);
  if (key.plan != 0) text += fmt::format(" plan={}", key.plan);
  const std::optional<TuningResult> result = table_.find(text);
  const std::optional<TuningResult> cautious = result ? std::nullopt : table_.find(after_a_failed_check(text));
  if (!result && session_.config.mode == Mode::record) table_.record(text, describe(request.call));

  const std::lock_guard lock(mutex_);
  if (const auto found = slots_.find(key); found != slots_.end()) return found->second;
  if (slots_.size() >= limits_.keys) return overflow_;
  Report::Problem& problem = session_.report.add_problem(device_.info().ordinal, request.call, std::move(text));
  Slot& slot = slots_[key];
  slot.problem = &problem;
  if (result) adopt(slot, *result, request, standing_of(*result, request));
  if (cautious) adopt(slot, *cautious, request, Standing::after_a_failed_check);
  if (slots_.size() == limits_.keys)
    session_.log.warn(
        fmt::format("this process has met {} kinds of problem; new ones are no longer tuned", limits_.keys));
  return slot;
}

Dispatcher::Standing Dispatcher::standing_of(const TuningResult& stored, const Request& request) const {
  if (!may_tune(session_.config)) return Standing::lasting;
  if (stored.quick && session_.config.tune_effort == Effort::full) return Standing::passing;
  const auto is_newer = [&](const Candidate* c) { return c != nullptr && c->generation > stored.generation; };
  return std::ranges::any_of(contenders(selection_, request), is_newer) ? Standing::passing : Standing::lasting;
}

/// The caller holds the lock.
void Dispatcher::adopt(Slot& slot, const TuningResult& result, const Request& request, Standing standing) {
  Preference preference{ranking_of(result, selection_.candidates, request.overhead), {}, standing};
  // A call that none of the ranking can take would be predicted, and might get the kernel that failed.
  if (standing == Standing::after_a_failed_check) preference.ranking.push_back(nullptr);
  if (slot.is_settled() || preference.ranking.empty()) return;
  const Microseconds& times = result.microseconds;
  const Microseconds& vendors = times.contains("vendor") ? times : result.projected;
  for (const Candidate* candidate : preference.ranking) {
    const auto own = times.find(std::string(name_of(candidate)));
    const bool timed = own != times.end() && vendors.contains("vendor");
    preference.saved_seconds.push_back(timed ? 1e-6 * (vendors.at("vendor") - own->second) : 0);
  }
  session_.report.set_times(*slot.problem, result);
  slot.preference = &slot.storage.emplace_front(std::move(preference));
}

bool Dispatcher::is_due(const Slot& slot) const {
  const Config& config = session_.config;
  return may_tune(config) && &slot != &overflow_ && session_.report.tuning_seconds() < config.tune_budget &&
         slot.retries.is_due(slot.problem->calls.load(kRelaxed));
}

bool Dispatcher::wait_for_stream(TuningContext& context) {
  const double patience = patience_seconds_;
  const bool ready = wait_until([&] { return session_.shutdown.is_closed() || context.has_caught_up(); }, patience);
  patience_seconds_ = ready ? limits_.patience_seconds : std::max(patience / 2, limits_.patience_seconds / 32);
  return ready && !session_.shutdown.is_closed();
}

void Dispatcher::try_to_tune(const Request& request, Slot& slot, Vendor vendor) {
  const std::unique_ptr<TuningContext> context = device_.open_tuning_context(request.call);
  if (context == nullptr || slot.is_settled()) return;

  slot.retries.note_attempt(slot.problem->calls.load(kRelaxed));
  const std::string& key = slot.problem->key;
  TuningAttempt tuning{table_.find(key)};
  if (!tuning.result || standing_of(*tuning.result, request) != Standing::lasting ||
      ranking_of(*tuning.result, selection_.candidates).empty()) {
    tuning = tune_and_tell(*context, request, slot, vendor);
    slot.vendor_refused = tuning.vendor_refused;
    if (!tuning.result) return;
    slot.retries.note_trials();
    if (tuning.is_lasting()) {
      table_.store(key, describe(request.call), *tuning.result);
    } else if (!tuning.wrong.empty() && !table_.find(after_a_failed_check(key))) {
      table_.store(after_a_failed_check(key), describe(request.call), *tuning.result);
    }
  }
  const std::lock_guard lock(mutex_);
  adopt(slot, *tuning.result, request,
        tuning.is_lasting()    ? Standing::lasting
        : tuning.wrong.empty() ? Standing::passing
                               : Standing::after_a_failed_check);
}

TuningAttempt Dispatcher::tune_and_tell(TuningContext& context, const Request& request, const Slot& slot,
                                        Vendor vendor) {
  Report::Problem& problem = *slot.problem;
  const Config& config = session_.config;
  Log& log = session_.log;
  const std::string call = describe(request.call);
  if (config.tune_effort == Effort::quick)
    log.announce("tuning is under way: each new shape pauses briefly, once. `cmpshim tune` does this ahead of time");
  const ProfilerRange range(device_, ("tuning " + call).c_str());
  TuningAttempt tuning = wait_for_stream(context)
                             ? tune(device_, context, selection_, request, table_.calibration_for(problem.key),
                                    slot.ranking() != nullptr, vendor, session_.shutdown)
                             : TuningAttempt{.obstacle = "the stream's earlier work has not ended"};
  session_.report.count_tuning(request.info.op, problem, tuning);

  for (const Candidate* wrong : tuning.wrong)
    log.warn(fmt::format("{} failed its check in tuning, and is not used for such data", wrong->name));
  if (tuning.is_lasting()) {
    log.note(LogLevel::info, "{}: tuned, and uses {}; microseconds: {}", call, tuning.result->use,
             tuning.result->microseconds);
  } else if (tuning.result) {
    log.note(LogLevel::info, "{}: uses {} only for now, as {}", call, tuning.result->use, tuning.obstacle);
  } else {
    log.note(LogLevel::info, "{}: not tuned, as {}", call, tuning.obstacle);
  }
  if (session_.report.tuning_seconds() >= config.tune_budget) {
    log.warn(fmt::format(
        "tuning has spent its budget of {} s, so new shapes now get a predicted kernel; raise tune_budget, or restart",
        config.tune_budget));
  }
  return tuning;
}

/// Runs the choice unless it is the vendor's own routine, and returns who has the call in the end. Where scratch is
/// short, it decides again with half as much, and at last with none.
Choice Dispatcher::launch(Choice choice, const Request& request, const Slot& slot, Vendor vendor) {
  const Candidate* candidate = choice.candidate;
  if (candidate == nullptr) return choice;
  const ProfilerRange range(device_, candidate->name.c_str());
  if (candidate->scratch != nullptr) {
    const std::size_t bytes = candidate->scratch(request.call, request.scratch_limit);
    const std::shared_ptr<void> memory = take_scratch(device_, vendor, bytes, request.info.stream);
    if (memory != nullptr) {
      const int result = candidate->launch(request.call, {memory.get(), bytes});
      if (result == 0) return choice;
      session_.log.warn(fmt::format("{} failed to launch ({}); such calls go on without scratch", candidate->name,
                                    device_.describe_error(result)));
    }
    const std::size_t most = memory == nullptr && bytes >= kLeastHalved ? bytes / 2 : 0;
    const Request smaller = make_request(selection_, request.call, {request.precision, request.overhead, most});
    return launch(decide(selection_, smaller, slot.ranking()), smaller, slot, vendor);
  }
  const int result = run(candidate, request.call, vendor);
  if (result == 0) return choice;
  const std::string cause = candidate->is_ours() ? device_.describe_error(result) : fmt::format("status {}", result);
  session_.log.warn(fmt::format("a launch failed ({}); the vendor takes such calls", cause));
  return {nullptr, Reason::failed};
}

Choice Dispatcher::choose(const Request& request, Slot& slot, Vendor vendor, const Acceptance& accepts) {
  const Ranking* ranking = slot.ranking();
  const Choice choice = decide(selection_, request, ranking);
  const bool untuned = !slot.is_settled() && (choice.reason == Reason::predicted || choice.reason == Reason::table);
  const bool due = untuned && is_due(slot);
  if ((due || choice.candidate != nullptr) && accepts && !accepts()) return {nullptr, Reason::unknown_call};
  if (!untuned) return choice;

  try {
    if (due) try_to_tune(request, slot, vendor);
  } catch (const DeviceError& error) {
    session_.log.warn(fmt::format("tuning failed: {}", error.what()));
    return {nullptr, Reason::failed};
  }
  if (slot.vendor_refused) return {nullptr, Reason::unknown_call};
  return slot.ranking() == ranking ? choice : decide(selection_, request, slot.ranking());
}

Outcome Dispatcher::serve(const Request& request, Slot& slot, Vendor vendor, const Acceptance& accepts) {
  const Choice chosen = choose(request, slot, vendor, accepts);
  Choice choice = launch(chosen, request, slot, vendor);
  if (choice.candidate == nullptr) {
    const bool lasts = (choice.reason == Reason::table && slot.is_settled()) || choice.reason == Reason::pin ||
                       choice.reason == Reason::no_candidate;
    // A call that fell back, for want of scratch or after a failed launch, may be ours the next time.
    if (lasts && chosen.candidate == nullptr && !session_.log.shows(LogLevel::debug))
      return {choice, {slot.problem, choice.reason}};
  } else if (choice.reason == Reason::table) {
    const Preference& preference = *slot.preference.load(std::memory_order_acquire);
    const auto place = std::ranges::find(preference.ranking, choice.candidate);
    if (place != preference.ranking.end())
      choice.saved_seconds = preference.saved_seconds[place - preference.ranking.begin()];
  }
  return {choice, {}};
}

Outcome Dispatcher::dispatch(const Call& call, Vendor vendor, const CallOptions& options, const Acceptance& accepts) {
  Outcome outcome{{nullptr, Reason::failed}, {}};
  const ShutdownBarrier::Guard pass(session_.shutdown);
  if (!pass) return outcome;
  const Request request = make_request(selection_, call, options);
  Slot* slot = &overflow_;
  try {
    slot = &slot_for(request);
    outcome = serve(request, *slot, vendor, accepts);
    // This can throw, so it comes only once the outcome says whether the call has run.
    if (session_.log.shows(LogLevel::debug)) {
      session_.log.note(LogLevel::debug, "{}: {} ({})", describe(call), name_of(outcome.choice.candidate),
                        name_of(outcome.choice.reason));
    }
  } catch (const std::exception& error) {
    session_.log.warn_of(error);
  }
  session_.report.count(request.info.op, outcome.choice, slot->problem);
  return outcome;
}

}  // namespace cmpshim
