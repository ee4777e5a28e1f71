#include "cli/configuration.hpp"

#include <unistd.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "kernels/candidates.hpp"
#include "shim/dispatcher.hpp"
#include "shim/settings.hpp"
#include "shim/text.hpp"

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

}  // namespace

std::vector<std::string> all_problems_of(const Config& config) {
  std::vector<std::string> problems = problems_of(config, all_candidates());
  std::vector<std::string_view> known{"CMPSHIM_CONFIG", "CMPSHIM_PYTHON"};
  for (const Setting& setting : settings()) known.emplace_back(setting.variable);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "="));
    if (name.starts_with("CMPSHIM_") && std::ranges::count(known, name) == 0) {
      problems.push_back(fmt::format("{}: unknown variable ({})", name, nearest_of(name, known)));
    }
  }
  return problems;
}

int config_check(const Options& options) {
  const bool one_file = !options.words.empty();
  const Config config = one_file ? load_config_file(std::getenv, options.words.front()) : load_config(std::getenv);
  const std::vector<std::string> problems = one_file ? problems_of(config, all_candidates()) : all_problems_of(config);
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
  const Config config = load_config(std::getenv);
  Json json{{"settings", Json::object()}, {"pins", Json::array()}, {"problems", all_problems_of(config)}};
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
