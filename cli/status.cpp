// `cmpshim status`
#include "shim/store/status.hpp"

#include <fstream>
#include <set>

#include "cli/advice.hpp"
#include "cli/commands.hpp"
#include "cli/rewriting.hpp"
#include "shim/util/files.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

/// Where the drop-in of `cmpshim service` has them.
constexpr const char* kServiceCache = "/var/cache/cmpshim";

/// Ours, the services', and that of each process under the preload whose variables we may read.
std::set<std::filesystem::path> cache_folders() {
  std::set<std::filesystem::path> folders;
  const auto add = [&](const std::filesystem::path& folder) {
    std::error_code unreadable;
    const std::filesystem::path real = std::filesystem::canonical(folder, unreadable);
    folders.insert(unreadable ? folder : real);
  };
  add(load_config(std::getenv).cache_dir);
  add(kServiceCache);
  std::error_code no_proc;
  for (const auto& process : std::filesystem::directory_iterator("/proc", no_proc)) {
    std::map<std::string, std::string> variables;
    std::ifstream environment(process.path() / "environ");
    for (std::string entry; std::getline(environment, entry, '\0');)
      variables.emplace(entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
    if (variables["LD_PRELOAD"].find("libcmpshim") == std::string::npos) continue;
    add(load_config([&](const char* name) {
          return variables.contains(name) ? variables[name].c_str() : nullptr;
        }).cache_dir);
  }
  return folders;
}

Json read_status(const std::filesystem::path& file) {
  constexpr std::size_t kLargest = std::size_t{64} << 10;
  constexpr int kDeepest = 8;
  Json status = Json::parse(read_named_file(file, kLargest),
                            [](int depth, Json::parse_event_t, const Json&) { return depth <= kDeepest; });
  const auto age = std::filesystem::file_time_type::clock::now() - std::filesystem::last_write_time(file);
  status["running"] = is_running(file);
  status["idle_seconds"] = std::max<std::int64_t>(std::chrono::duration_cast<std::chrono::seconds>(age).count(), 0);
  status["advice"] = advice_for_run(status);
  return status;
}

std::string in_words(const std::string& reason) {
  static const std::map<std::string, std::string> kWords{{"unknown_call", "of a kind that cmpshim does not take"},
                                                         {"vendor_inside", "made by the vendor's own library"},
                                                         {"mode", "the mode is vendor"},
                                                         {"no_device", "our kernels cannot run on the GPU"},
                                                         {"no_candidate", "no kernel of ours supports it"},
                                                         {"pin", "pinned"},
                                                         {"table", "measured faster"},
                                                         {"predicted", "predicted faster"},
                                                         {"failed", "our kernel failed"},
                                                         {"dropout", "it has dropout"},
                                                         {"second_derivative", "a second derivative needs it"},
                                                         {"as_before", "the first of its shape went to the vendor"}};
  return kWords.contains(reason) ? kWords.at(reason) : printable(reason);
}

std::string duration_text(std::int64_t seconds) {
  if (seconds < 120) return fmt::format("{} s", seconds);
  return seconds < 7200 ? fmt::format("{} min", seconds / 60) : fmt::format("{} h", seconds / 3600);
}

Rows operation_rows(const Json& status) {
  Rows rows{{"operation", "calls", "ours", "left to the vendor"}};
  for (const auto& [op, counts] : status.at("ops").items()) {
    const auto calls = counts.at("calls").get<double>();
    if (calls == 0) continue;
    std::vector<std::string> reasons;
    for (const auto& [reason, count] : counts.at("vendor_reasons").items())
      reasons.push_back(fmt::format("{} ({})", count.get<std::uint64_t>(), in_words(reason)));
    rows.push_back({printable(op), fmt::format("{:.0f}", calls),
                    fmt::format("{:.1f}%", 100 * counts.at("custom").get<double>() / calls),
                    fmt::format("{}", fmt::join(reasons, ", "))});
  }
  return rows;
}

std::string tuning_text(const Json& status) {
  const std::string mode = printable(status.at("mode"));
  if (mode != "auto" && mode != "custom") return fmt::format("none, as the mode is {}", mode);
  std::uint64_t tuned = 0;
  for (const Json& counts : status.at("ops")) tuned += counts.at("tuned").get<std::uint64_t>();
  const auto seconds = status.at("tuning_seconds").get<double>();
  const double budget = status.at("tune_budget").is_null() ? INFINITY : status.at("tune_budget").get<double>();
  return fmt::format("{} problem{} in {:.1f} s, the longest pause {:.2f} s; the budget of {} s {}", tuned,
                     tuned == 1 ? "" : "s", seconds, status.at("longest_tuning_seconds").get<double>(), budget,
                     seconds < budget ? "is not spent" : "is spent, so new shapes are predicted");
}

void print_status(const Json& status) {
  const Rows operations = operation_rows(status);
  fmt::print("Process {} ({}) {}. Its last GPU call was about {} ago.\n", status.at("pid").get<int>(),
             printable(status.at(status.at("application").is_null() ? "program" : "application")),
             status.at("running") ? "is running" : "was stopped", duration_text(status.at("idle_seconds")));
  std::set<std::string> cards;
  for (const Json& device : status.at("devices")) {
    const std::string throttled = printable(device.at("throttled"));
    cards.insert(fmt::format("GPU {}: {}, {}\n", device.at("device").get<int>(), printable(device.at("name")),
                             throttled == "healthy" ? "not throttled" : "which throttles " + throttled));
  }
  fmt::print("{}\n", fmt::join(cards, ""));
  if (operations.size() > 1) print_columns(operations, "  ");
  Rows problems;
  for (const Json& problem : status.at("problems")) {
    problems.push_back({std::to_string(problem.at("calls").get<std::uint64_t>()), printable(problem.at("problem")),
                        in_words(problem.at("reason"))});
  }
  if (!problems.empty()) fmt::print("\nThe vendor's most frequent problems, by calls:\n");
  print_columns(problems, "  ");
  fmt::print("\nTuning: {}.\n", tuning_text(status));
  if (has_rewriting(status)) fmt::print("Rewriting: {}.\n", rewriting_text(status.at("rewrite")));
  for (const std::string& line : steering_lines(status)) fmt::print("{}.\n", line);
  for (const Json& line : status.at("advice")) fmt::print("{}\n", coloured(Colour::yellow, line));
}

}  // namespace

int show_status(const Options& options) {
  const auto warn = [](const std::filesystem::path& path, const std::string& what) {
    fmt::print(stderr, "cmpshim: warning: {}: {}\n", printable(path), printable(what));
  };
  Json running = Json::array();
  Json stopped = Json::array();
  for (const std::filesystem::path& folder : cache_folders()) {
    std::vector<std::filesystem::path> files;
    try {
      files = status_files(folder);
    } catch (const std::filesystem::filesystem_error& error) {
      warn(folder, error.code().message() + "; run this as the folder's owner, or with sudo");
    }
    for (const std::filesystem::path& file : files) {
      try {
        const Json status = read_status(file);
        if (options.process && status.at("pid") != *options.process) continue;
        (status.at("running") ? running : stopped).push_back(status);
      } catch (const std::exception& error) {
        warn(file, error.what());
      }
    }
  }
  if (running.empty() && !stopped.empty())
    running.push_back(*std::min_element(stopped.begin(), stopped.end(), [](const Json& a, const Json& b) {
      return a.at("idle_seconds") < b.at("idle_seconds");
    }));
  if (running.empty() && options.process)
    throw BadValue(
        fmt::format("process {} has made no GPU call under cmpshim, or is another user's", *options.process));
  if (options.json) return print_json({{"processes", running}});
  if (running.empty()) fmt::print("No process has made a GPU call under cmpshim. For another user's, use sudo.\n");
  for (const Json& status : running) {
    if (&status != &running.front()) fmt::print("\n");
    print_status(status);
  }
  return 0;
}

}  // namespace cmpshim::cli
