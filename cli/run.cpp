// `cmpshim run`. It stays beside the program only to pass signals on, and to sum up its reports.
#include <sys/wait.h>

#include "cli/advice.hpp"
#include "cli/child.hpp"
#include "cli/commands.hpp"
#include "cli/rewriting.hpp"
#include "cli/signals.hpp"
#include "cli/tables.hpp"
#include "shim/config/config.hpp"
#include "shim/util/files.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

/// A stderr that cannot be written must not stop the program.
template <class... Args>
void remark(fmt::format_string<Args...> format, Args&&... args) {
  write_to_stderr(fmt::format(format, std::forward<Args>(args)...));
}

/// Those of the pattern's files that were written since `start`.
std::vector<Json> reports_since(const std::filesystem::path& pattern, std::filesystem::file_time_type start) {
  const std::string name = pattern.filename();
  const std::size_t mark = name.find("%p");
  std::vector<Json> reports;
  std::error_code unreadable;
  for (const auto& file : std::filesystem::directory_iterator(pattern.parent_path(), unreadable)) {
    const std::string found = file.path().filename();
    const bool named = mark == std::string::npos ? found == name
                                                 : found.starts_with(name.substr(0, mark)) &&
                                                       found.ends_with(name.substr(name.rfind("%p") + 2));
    if (!named || !file.is_regular_file(unreadable) || file.last_write_time(unreadable) < start) continue;
    Json report = Json::parse(read_file(file, kTableSizeLimit).value_or(""), nullptr, false);
    if (report.contains("ops")) reports.push_back(std::move(report));
  }
  return reports;
}

void sum_up(const std::vector<Json>& reports, bool was_killed) {
  std::map<std::string, std::pair<std::uint64_t, std::uint64_t>> calls;
  std::uint64_t tuned = 0;
  double seconds = 0;
  bool healthy = !reports.empty();
  for (const Json& report : reports) {
    for (const auto& [op, counts] : report.at("ops").items()) {
      calls[op].first += counts.value("custom", std::uint64_t{0});
      calls[op].second += counts.value("calls", std::uint64_t{0});
      tuned += counts.value("tuned", std::uint64_t{0});
    }
    seconds += report.value("tuning_seconds", 0.0);
    healthy = healthy && !report.at("devices").empty() &&
              std::ranges::all_of(report.at("devices"), [](const Json& d) { return d.at("throttled") == "healthy"; });
  }
  std::vector<std::string> parts;
  for (const auto& [op, count] : calls) {
    if (count.second > 0) parts.push_back(fmt::format("{} {} of {}", op, count.first, count.second));
  }
  for (const Json& report : reports) {
    if (has_rewriting(report)) remark("cmpshim: rewrote {}\n", rewriting_text(report.at("rewrite")));
    for (const std::string& line : steering_lines(report)) remark("cmpshim: {}\n", line);
  }
  if (parts.empty()) {
    if (std::ranges::none_of(reports, has_rewriting))
      remark("cmpshim: {}\n",
             was_killed ? "the program was killed, so there is no summary" : "no GPU call was reported");
    return;
  }
  remark("cmpshim: calls on our kernels{}: {}\n", was_killed ? ", until shortly before the end" : "",
         fmt::join(parts, ", "));
  if (tuned > 0) remark("cmpshim: tuned {} new problem{} in {:.1f} s\n", tuned, tuned == 1 ? "" : "s", seconds);
  if (healthy) remark("cmpshim: this card is not throttled, so there is little to gain\n");
  for (const Json& report : reports) {
    for (const std::string& line : advice_for_run(report)) remark("cmpshim: {}\n", line);
  }
}

}  // namespace

int run_command(const Options& options) {
  if (options.words.empty()) throw BadValue("name a program, as in: cmpshim run -- python app.py");
  const Config config = load_config(std::getenv);
  const bool talks = config.log != LogLevel::off;
  Variables variables = with_preload();
  std::optional<TemporaryFolder> folder;
  std::filesystem::path report = config.report;
  if (report.empty() && talks) {
    try {
      variables["CMPSHIM_REPORT"] = report = folder.emplace().path / "%p.json";
    } catch (const std::system_error& error) {
      remark("cmpshim: {}; there will be no summary\n", error.what());
    }
  }

  // A file's time is coarser than the clock's.
  const auto start = std::filesystem::file_time_type::clock::now() - std::chrono::milliseconds(20);
  const int status = run_with_signals_passed_on(options.words, variables);
  try {
    const bool started = !WIFEXITED(status) || (WEXITSTATUS(status) != 126 && WEXITSTATUS(status) != 127);
    if (talks && started && !report.empty()) sum_up(reports_since(report, start), WIFSIGNALED(status));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cmpshim: there is no summary: %s\n", error.what());
  }
  folder.reset();
  return end_as(status);
}

}  // namespace cmpshim::cli
