#include "shim/store/report.hpp"

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "shim/util/files.hpp"

namespace cmpshim {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const Report::Problem& p) {
  return {{"device", p.device},
          {"problem", p.first_call},
          {"key", p.key},
          {"calls", p.calls.load()},
          {"use", name_of(p.last_candidate.load())},
          {"reason", name_of(p.last_reason.load())},
          {"us", p.result.microseconds},
          {"projected_us", p.result.projected},
          {"tuning_seconds", p.tuning_seconds},
          {"trial_runs", p.trial_runs}};
}

Json json_of(const SteeringCounts& counts) {
  Json parts;
  for (std::size_t part = 0; counts.is_loaded && part < kCount<GgmlPart>; ++part) {
    Json reasons = json_by_name<Json, Steering>(counts.calls[part]);
    reasons.erase(std::string(name_of(Steering::ours)));
    parts[std::string(kNames<GgmlPart>[part])] = {{"known", counts.is_known[part].load()},
                                                  {"custom", counts.calls[part][index_of(Steering::ours)].load()},
                                                  {"vendor_reasons", reasons}};
  }
  return parts;
}

Json product_gigaflop(const std::deque<Report::Problem>& problems) {
  std::array<double, kCount<DType>> flop{};
  for (const Report::Problem& p : problems) flop[index_of(p.type)] += p.product_flop * static_cast<double>(p.calls);
  Json by_type = Json::object();
  for (std::size_t type = 0; type < flop.size(); ++type) {
    if (flop[type] > 0) by_type[std::string(kNames<DType>[type])] = 1e-9 * flop[type];
  }
  return by_type;
}

/// Those that the vendor has had most often.
std::vector<const Report::Problem*> vendors_most_frequent(const std::vector<const Report::Problem*>& problems) {
  constexpr std::size_t kMost = 5;
  std::multimap<std::uint64_t, const Report::Problem*, std::greater<>> by_calls;
  for (const Report::Problem* p : problems) {
    if (p->calls > 0 && !is_ours(p->last_candidate)) by_calls.emplace(p->calls, p);
  }
  std::vector<const Report::Problem*> few;
  for (auto at = by_calls.begin(); at != by_calls.end() && few.size() < kMost; ++at) few.push_back(at->second);
  return few;
}

}  // namespace

std::filesystem::path report_path(const Config& config) {
  std::string path = config.report;
  const std::string id = std::to_string(::getpid());
  for (std::size_t at = path.find("%p"); at != std::string::npos; at = path.find("%p", at)) path.replace(at, 2, id);
  return path;
}

[[gnu::hot]] void Report::count(Op op, Choice choice, Problem* problem) {
  if (problem != nullptr) {
    problem->calls.fetch_add(1, std::memory_order_relaxed);
    problem->last_candidate.store(choice.candidate, std::memory_order_relaxed);
    problem->last_reason.store(choice.reason, std::memory_order_relaxed);
  }
  if (choice.candidate != nullptr) {
    by_candidate_[static_cast<std::size_t>(choice.candidate - candidates_.data())].fetch_add(1,
                                                                                             std::memory_order_relaxed);
  }
  if (!is_ours(choice.candidate)) {
    ops_[index_of(op)].vendor[index_of(choice.reason)].fetch_add(1, std::memory_order_relaxed);
  }
}

void Report::count_load(const RewriteCounts& more, double seconds) {
  const std::lock_guard lock(mutex_);
  rewritten_ += more;
  rewriting_seconds_ += seconds;
}

void Report::count_tuning(Op op, Problem& problem, const TuningAttempt& tuning) {
  ops_[index_of(op)].tuned += tuning.is_lasting() ? 1 : 0;
  tuning_seconds_ += tuning.seconds;
  const std::lock_guard lock(mutex_);
  longest_tuning_ = std::max(longest_tuning_, tuning.seconds);
  problem.tuning_seconds += tuning.seconds;
  for (const auto& [name, runs] : tuning.runs) problem.trial_runs[name] += runs;
}

void Report::add_device(DeviceEntry device) {
  const std::lock_guard lock(mutex_);
  devices_.push_back(std::move(device));
}

Report::Problem& Report::add_problem(int device, const Call& first_call, std::string key) {
  const CallInfo info = info_of(first_call);
  const std::lock_guard lock(mutex_);
  Problem& problem = problems_.emplace_back();
  problem.device = device;
  problem.first_call = describe(first_call);
  problem.type = info.input;
  if (op_traits(info.op).is_matrix_product) {
    problem.product_flop = 2;
    for (const std::int64_t size : info.sizes) problem.product_flop *= static_cast<double>(size);
  }
  problem.key = std::move(key);
  return problem;
}

void Report::set_times(Problem& problem, const TuningResult& result) {
  const std::lock_guard lock(mutex_);
  problem.result = result;
}

std::string Report::json(const Config& config, Detail detail) const {
  const char* application = application_;
  Json root{{"format", 1},
            {"pid", ::getpid()},
            {"program", program_invocation_short_name},
            {"application", application == nullptr ? Json() : Json(application)},
            {"mode", name_of(config.mode)},
            {"precision", name_of(config.precision)},
            {"assume_card", config.assume_card ? Json(name_of(*config.assume_card)) : Json()},
            {"tune_budget", config.tune_budget},
            {"tuning_seconds", tuning_seconds()},
            {"longest_tuning_seconds", 0},
            {"ops", Json::object()},
            {"devices", Json::array()}};

  for (std::size_t op = 0; op < kCount<Op>; ++op) {
    const auto of_this_op = [&](const Candidate& c) { return index_of(c.op) == op; };
    if (std::ranges::none_of(candidates_, of_this_op)) continue;
    Json by_name = Json::object();
    const Json reasons = json_by_name<Json, Reason>(ops_[op].vendor);
    std::uint64_t custom = 0;
    std::uint64_t vendor = 0;
    for (std::size_t i = 0; i < candidates_.size(); ++i) {
      const std::uint64_t calls = by_candidate_[i];
      if (calls == 0 || !of_this_op(candidates_[i])) continue;
      by_name[candidates_[i].name] = calls;
      custom += candidates_[i].is_ours() ? calls : 0;
    }
    for (const Json& calls : reasons) vendor += calls.get<std::uint64_t>();
    root["ops"][std::string(kNames<Op>[op])] = {{"calls", custom + vendor}, {"custom", custom},
                                                {"vendor", vendor},         {"tuned", ops_[op].tuned.load()},
                                                {"candidates", by_name},    {"vendor_reasons", reasons}};
  }

  // A new problem waits for this lock, so it is never held for long.
  std::unique_lock lock(mutex_);
  root["longest_tuning_seconds"] = longest_tuning_;
  for (const DeviceEntry& d : devices_) {
    root["devices"].push_back({{"device", d.info.ordinal},
                               {"name", d.info.name},
                               {"compute_capability", d.info.compute_capability},
                               {"sms", d.info.sms},
                               {"throttled", d.throttled},
                               {"fingerprint", d.fingerprint}});
  }
  root["rewrite"] = json_of_counts<Json>(rewritten_);
  root["rewriting_seconds"] = rewriting_seconds_;
  root["ggml"] = json_of(ggml);
  root["product_gflop"] = product_gigaflop(problems_);
  std::vector<const Problem*> listed;
  if (detail != Detail::summary)
    std::ranges::transform(problems_, std::back_inserter(listed), [](const Problem& p) { return &p; });
  lock.unlock();

  if (detail != Detail::summary) root["problems"] = Json::array();
  for (const Problem* problem : detail == Detail::brief ? vendors_most_frequent(listed) : listed) {
    const std::lock_guard for_one(mutex_);
    root["problems"].push_back(json_of(*problem));
  }
  return root.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

bool Report::has_calls() const {
  const auto counted = [](const Counter& counter) { return counter > 0; };
  const auto any_counted = [&](const auto& counters) { return std::ranges::any_of(counters, counted); };
  if (any_counted(by_candidate_) || std::ranges::any_of(ops_, any_counted, &OpCounts::vendor) ||
      std::ranges::any_of(ggml.calls, any_counted))
    return true;
  const std::lock_guard lock(mutex_);
  return rewritten_ != RewriteCounts();
}

void Report::write(const Config& config, Log& log) const {
  if (config.report.empty() || !has_calls()) return;
  const std::string path = report_path(config);
  try {
    replace_contents(path, json(config));
  } catch (const FileError& error) {
    log.warn(fmt::format("{}: {}; the report was not written", path, error.what()));
  }
}

}  // namespace cmpshim
