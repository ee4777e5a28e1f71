#include "tests/files/fuzz_targets.hpp"

#include <cmath>
#include <fstream>

#include "cli/child.hpp"
#include "cli/env_file.hpp"
#include "cli/import.hpp"
#include "rewrite/image.hpp"
#include "shim/call/problem.hpp"
#include "shim/config/config_file.hpp"
#include "shim/config/preset.hpp"
#include "shim/store/self_test.hpp"
#include "shim/store/table.hpp"
#include "shim/util/files.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::test {
namespace {

void demand(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

bool check_config(const Config& config) {
  for (const std::string& problem : config.problems)
    demand(problem.find('\n') == std::string::npos, "a message has several lines");
  demand(config.tune_budget >= 0, "the budget is no number of seconds");
  for (const auto& path : {config.cache_dir, config.report})
    demand(path.empty() || path.is_absolute(), "a path depends on the working folder");
  for (const Pin& pin : config.pins) {
    demand(!pin.use.empty(), "a pin has no use");
    for (const Range& range : pin.sizes) demand(0 <= range.min && range.min <= range.max, "a range is empty");
    matches(pin, DeviceInfo{"NVIDIA CMP 50HX", 0, 75, 56});
  }
  return config.problems.empty();
}

bool fuzz_config(std::string_view text) {
  Config config;
  apply_config_text(config, std::string(text), "a.toml", {"/folder", "/home"});
  return check_config(config);
}

/// The text is the value of every variable.
bool fuzz_settings(std::string_view text) {
  const std::string value(text);
  const auto environment = [&](std::string_view name) {
    return name.starts_with("CMPSHIM_") && name != "CMPSHIM_CONFIG" ? value.c_str() : nullptr;
  };
  const Config config = load_config(environment, "/dev/null");
  check_config(config);
  for (const Setting& setting : settings()) {
    if (setting.key == "cache_dir" || setting.key == "report") continue;
    Config again;
    setting.set(again, setting.get(config), {});
    demand(setting.get(again) == setting.get(config), "a value does not read back");
  }
  return config.sources.size() > 2;
}

bool fuzz_env_file(std::string_view text) { return check_config(cli::parse_env_file(text, "a.env", "/home")); }

void check_entry(const TableLine& line) {
  std::string text;
  try {
    text = format_table_line(line);
  } catch (const BadValue&) {
    return;  // near the limit of a line
  }
  const TableLine again = parse_table_line(text);
  demand(text.find('\n') == std::string::npos && again.key == line.key && again.problem == line.problem,
         "a line does not read back");
  if (!line.result) return;
  for (const auto& [name, time] : line.result->microseconds)
    demand(std::abs(again.result->microseconds.at(name) - time) <= 0.006 + 1e-15 * std::abs(time),
           "a time does not read back");
}

/// The text is what a table's file holds before a tuning result is stored in it.
bool fuzz_table(std::string_view text) {
  static const cli::TemporaryFolder folder;
  const std::filesystem::path file = folder.path / "card.jsonl";
  std::ofstream(file) << text;
  int warnings = 0;
  Log log(LogLevel::warn, [&](const std::string&) { ++warnings; });
  Journal journal(file, log);
  journal.read_new_lines(check_entry);
  const bool stored = Table(folder.path, "card", log).store("next", "problem", {"vendor"});
  demand(stored != journal.holds_newer_format(), "only a newer format may keep a verdict out");
  demand(!stored || Table(folder.path, "card", log).find("next"), "a whole line was lost behind another");
  demand(read_named_file(file, kTableSizeLimit).starts_with(text), "the file's old bytes have changed");
  return warnings == 0;
}

template <class Parse>
bool is_accepted(Parse parse) try {
  parse();
  return true;
} catch (const BadValue&) {
  return false;
}

bool fuzz_import(std::string_view text) {
  return is_accepted([&] {
    for (const auto& [fingerprint, lines] : cli::parse_import(text, "-")) {
      demand(fingerprint.find_first_of({"/\0", 2}) == std::string::npos, "a table would be outside the folder");
      for (const auto& [key, line] : lines) check_entry(line);
    }
  });
}

bool fuzz_problem(std::string_view text) {
  return is_accepted([&] {
    const Call call = parse_problem(text).call;
    for (const std::int64_t size : info_of(call).sizes) demand(size > 0, "a size is not positive");
    demand(!key_text(call).empty() && !describe(call).empty(), "a problem has no words");
  });
}

bool fuzz_preset(std::string_view text) {
  return is_accepted([&] { parse_preset(text, "a.csv", text.size() % 2 == 0 ? 75 : 86); });
}

/// What has been written must also be readable.
bool fuzz_image(std::string_view bytes) {
  using enum Replacements::Dp4a;
  const rewrite::Target targets[] = {{75, {true, by_dp2a}}, {90, {true, by_imad}}};
  const auto refuse = [](const std::string&, int) -> std::string {
    throw rewrite::NotUnderstood(Skip::ptx, "no driver");
  };
  rewrite::Rewritten result;
  try {
    result = rewrite::ImagePlan(bytes, targets).carry_out({}, refuse);
  } catch (const rewrite::NotUnderstood&) {
    return false;
  }
  if (!result.image) return false;
  const rewrite::Rewritten again = rewrite::ImagePlan(*result.image, targets).carry_out({}, refuse);
  demand(again.counts.dp4a <= result.counts.dp4a_kept, "a DP4A was counted as replaced, and is there");
  return true;
}

bool fuzz_self_test(std::string_view text) { return SelfTest::parse(text).result != SelfTest::Result::not_run; }

/// A fat binary, and two of its cubins. The tests' build has compiled it.
std::vector<std::string> images_in(const std::string& file) {
  std::vector<std::string> images{read_named_file(file, rewrite::kLargestFile)};
  const std::string whole = images.front();
  for (const rewrite::FatEntry& entry : rewrite::entries_of(whole)) {
    if (entry.architecture == 75 || entry.architecture == 90) images.push_back(entry.unpacked());
  }
  return images;
}

}  // namespace

std::vector<FuzzTarget> fuzz_targets() {
  const std::vector<std::string> exported =
      split(read_named_file("tests/data/format_1/export.jsonl", kTableSizeLimit), "\n");
  std::vector<std::string> problems;
  problems.reserve(exported.size());
  for (const std::string& line : exported) problems.push_back(parse_table_line(line).problem);
  return {
      {"config", fuzz_config, {"mode = 'frozen' # why\ntune_budget = 1.5\r\n", "report = \"\"\"~/a\\u00e9\"\"\"\n"}},
      {"pins",
       fuzz_config,
       {"[[pin]]\nop = 'gemm'\nm = { min = 1, max = 9 }\ndevice = 0\nuse = 'custom'\n",
        "pin = [{ use = 'vendor', dtype = 'f16', k.min = 3 }]"}},
      {"settings", fuzz_settings, {"frozen", "1.5", "'64'", "50HX", " on"}},
      {"env_file", fuzz_env_file, {"# why\nCMPSHIM_MODE='frozen'\r\n", "CMPSHIM_REPORT=\"~/a\\\"b\"\nOTHER=1"}},
      {"table", fuzz_table, exported},
      {"import", fuzz_import, {exported.front() + "\r\n" + exported.back()}},
      {"problem", fuzz_problem, problems},
      {"preset", fuzz_preset, {"op,name,dtypes,problem\ngemm,a,f16/bf16 f32,m=1 n=2 k=3\n"}},
      {"image", fuzz_image, images_in("build/cli/self_test.fatbin")},
      {"other_image", fuzz_image, images_in("build/tests/rewriting/patterns.fatbin")},
      {"self_test",
       fuzz_self_test,
       {R"({"self_test":"failed","cause":"a longer text, which a change may hit","throttled":["ffma"]})"}},
  };
}

}  // namespace cmpshim::test
