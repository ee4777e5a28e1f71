#include "cli/configuration.hpp"

#include <unistd.h>

#include "cli/commands.hpp"
#include "cli/env_file.hpp"
#include "cli/install.hpp"
#include "cli/output.hpp"
#include "shim/config/config_limits.hpp"
#include "shim/config/settings.hpp"
#include "shim/dispatch/dispatcher.hpp"
#include "shim/util/files.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

std::string describe_pin(const Pin& pin) {
  std::string text;
  if (pin.op) text += fmt::format("op={} ", name_of(*pin.op));
  if (pin.dtype) text += fmt::format("dtype={} ", name_of(*pin.dtype));
  if (!pin.device.empty()) text += fmt::format("device={} ", quote(pin.device));
  for (std::size_t dim = 0; dim < kCount<Dim>; ++dim) {
    const Range& range = pin.sizes[dim];
    if (range.min > Range().min) text += fmt::format("{}>={} ", kNames<Dim>[dim], range.min);
    if (range.max < Range().max) text += fmt::format("{}<={} ", kNames<Dim>[dim], range.max);
  }
  return text + "use=" + pin.use;
}

Config load_env_file(const std::filesystem::path& file) {
  Config config;
  try {
    const char* home = std::getenv("HOME");
    config = parse_env_file(read_named_file(file, kConfigSizeLimit), file, home == nullptr ? "" : home);
    config.files.push_back(file);
  } catch (const FileError& error) {
    config.problems.emplace_back(error.what());
  }
  return config;
}

/// The one file that is named, else every layer. Its problems are complete.
Config config_to_examine(const Options& options) {
  const std::string file = options.words.empty() ? "" : options.words.front();
  Config config = file.empty()                     ? load_config(std::getenv)
                  : folded(file).ends_with(".env") ? load_env_file(file)
                                                   : load_config_file(std::getenv, file);
  config.problems = file.empty() ? all_problems_of(config) : problems_of(config, core().candidates());
  return config;
}

}  // namespace

std::vector<std::string> all_problems_of(const Config& config) {
  std::vector<std::string> problems = problems_of(config, core().candidates());
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "="));
    if (folded(name).find("cmpshim_") == std::string::npos) continue;
    if (const auto fault = fault_of_variable_name(name)) problems.push_back(*fault);
  }
  if (access(kServiceEnvFile, R_OK) == 0)
    std::ranges::copy(load_env_file(kServiceEnvFile).problems, std::back_inserter(problems));
  return problems;
}

int config_check(const Options& options) {
  const Config config = config_to_examine(options);
  const std::vector<std::string>& problems = config.problems;
  const std::vector<std::string> files(config.files.begin(), config.files.end());
  const int status = problems.empty() ? 0 : 1;
  if (options.json) return print_json({{"files", files}, {"problems", problems}}, status);
  for (const std::string& problem : problems) fmt::print("{}\n", coloured(Colour::red, problem));
  if (problems.empty())
    fmt::print("No mistakes in {}.\n", files.empty() ? "the variables, and there is no config file"
                                                     : fmt::format("{}", fmt::join(files, ", ")));
  return status;
}

int config_show(const Options& options) {
  const Config config = config_to_examine(options);
  Json json{{"settings", Json::object()}, {"pins", Json::array()}, {"problems", config.problems}};
  Rows rows;
  for (const Setting& setting : settings()) {
    const std::string key(setting.key);
    const std::string source = config.sources.contains(key) ? config.sources.at(key) : "default";
    const std::string value = setting.get(config);
    json["settings"][key] = {{"value", value}, {"source", source}};
    rows.push_back({key, value.empty() ? "none" : value, source});
  }
  for (const Pin& pin : config.pins) {
    json["pins"].push_back({{"value", describe_pin(pin)}, {"source", pin.source}});
    rows.push_back({"pin", describe_pin(pin), pin.source});
  }
  if (options.json) return print_json(json);
  print_columns(rows);
  for (const std::string problem : json["problems"]) fmt::print(stderr, "cmpshim: warning: {}\n", problem);
  return 0;
}

}  // namespace cmpshim::cli
