#include "shim/report.hpp"

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "shim/files.hpp"

namespace cmpshim {
namespace {

using Json = nlohmann::ordered_json;

std::string with_process_id(std::string path) {
  const std::string id = std::to_string(::getpid());
  for (std::size_t at = path.find("%p"); at != std::string::npos; at = path.find("%p", at)) path.replace(at, 2, id);
  return path;
}

}  // namespace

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
  if (choice.candidate == nullptr || !choice.candidate->is_ours()) {
    ops_[index_of(op)].vendor[index_of(choice.reason)].fetch_add(1, std::memory_order_relaxed);
  }
}

void Report::count_tuning(Op op, bool gave_verdict, double seconds) {
  ops_[index_of(op)].tuned += gave_verdict ? 1 : 0;
  tuning_seconds_ += seconds;
}

void Report::add_device(DeviceEntry device) {
  const std::lock_guard lock(mutex_);
  devices_.push_back(std::move(device));
}

Report::Problem& Report::add_problem(int device, std::string first_call, std::string key) {
  const std::lock_guard lock(mutex_);
  Problem& problem = problems_.emplace_back();
  problem.device = device;
  problem.first_call = std::move(first_call);
  problem.key = std::move(key);
  return problem;
}

void Report::set_times(Problem& problem, const Verdict& verdict) {
  const std::lock_guard lock(mutex_);
  problem.microseconds = verdict.microseconds;
}

std::string Report::json(const Config& config, bool problems) const {
  Json root{{"format", 1},
            {"pid", ::getpid()},
            {"mode", name_of(config.mode)},
            {"precision", name_of(config.precision)},
            {"assume_card", config.assume_card ? Json(name_of(*config.assume_card)) : Json()},
            {"tuning_seconds", tuning_seconds()},
            {"ops", Json::object()},
            {"devices", Json::array()}};

  for (std::size_t op = 0; op < kCount<Op>; ++op) {
    const auto of_this_op = [&](const Candidate& c) { return index_of(c.op) == op; };
    if (std::ranges::none_of(candidates_, of_this_op)) continue;
    Json by_name = Json::object();
    Json reasons = Json::object();
    std::uint64_t custom = 0;
    std::uint64_t vendor = 0;
    for (std::size_t i = 0; i < candidates_.size(); ++i) {
      const std::uint64_t calls = by_candidate_[i];
      if (calls == 0 || !of_this_op(candidates_[i])) continue;
      by_name[candidates_[i].name] = calls;
      custom += candidates_[i].is_ours() ? calls : 0;
    }
    for (std::size_t reason = 0; reason < kCount<Reason>; ++reason) {
      const std::uint64_t calls = ops_[op].vendor[reason];
      if (calls > 0) reasons[std::string(kNames<Reason>[reason])] = calls;
      vendor += calls;
    }
    root["ops"][std::string(kNames<Op>[op])] = {{"calls", custom + vendor}, {"custom", custom},
                                                {"vendor", vendor},         {"tuned", ops_[op].tuned.load()},
                                                {"candidates", by_name},    {"vendor_reasons", reasons}};
  }

  const std::lock_guard lock(mutex_);
  for (const DeviceEntry& d : devices_) {
    root["devices"].push_back({{"device", d.info.ordinal},
                               {"name", d.info.name},
                               {"throttled", d.throttled},
                               {"fingerprint", d.fingerprint}});
  }
  if (problems) {
    root["problems"] = Json::array();
    for (const Problem& p : problems_) {
      root["problems"].push_back({{"device", p.device},
                                  {"problem", p.first_call},
                                  {"key", p.key},
                                  {"calls", p.calls.load()},
                                  {"use", name_of(p.last_candidate.load())},
                                  {"reason", name_of(p.last_reason.load())},
                                  {"us", p.microseconds}});
    }
  }
  return root.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

void Report::write(const Config& config, Log& log) const {
  const auto counted = [](const Counter& counter) { return counter > 0; };
  const bool any = std::ranges::any_of(by_candidate_, counted) || std::ranges::any_of(ops_, [&](const OpCounts& op) {
                     return std::ranges::any_of(op.vendor, counted);
                   });
  if (config.report.empty() || !any) return;
  const std::string path = with_process_id(config.report.string());
  try {
    replace_contents(path, json(config));
  } catch (const FileError& error) {
    log.warn(fmt::format("{}: {}; the report was not written", path, error.what()));
  }
}

}  // namespace cmpshim
