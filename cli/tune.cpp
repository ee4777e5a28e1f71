// `cmpshim tune`
#include <chrono>

#include "cli/gpus.hpp"
#include "cli/replay.hpp"
#include "cli/tables.hpp"
#include "shim/dispatch/dispatcher.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

/// A key has the traits, and the problem after it the exact sizes.
std::vector<std::string> recorded_problems(const Config& config, const Gpu& gpu) {
  std::vector<std::string> problems;
  for (const auto& file : table_files(config.cache_dir, kRecordExtension, fingerprint_start(config, gpu))) {
    for (const TableLine& line : untuned_lines(file)) {
      const std::vector<std::string> words = split(line.problem, " ");
      if (words.size() > 2)
        problems.push_back(fmt::format("{} {}", line.key, fmt::join(words.begin() + 2, words.end(), " ")));
    }
  }
  return problems;
}

void print_tuning(const Json& result, const std::map<std::string, int>& causes, const Config& config) {
  const auto count = [&](const char* name) { return result[name].get<std::size_t>(); };
  fmt::print("Tuned: {}. Known already: {}. Left to the vendor untimed: {}. The table is in {}.\n", count("tuned"),
             count("known"), count("vendor"), config.cache_dir.string());
  for (const auto& [cause, problems] : causes)
    fmt::print("{}\n", coloured(Colour::yellow, fmt::format("Skipped: {}, as {}.", problems, cause)));
  if (count("left") > 0)
    fmt::print("The budget is spent with {} to go. The same command goes on from here.\n", count("left"));
  if (count("unmatched") > 0) {
    fmt::print(
        "{}\n",
        coloured(
            Colour::yellow,
            fmt::format(
                "Recorded problems that still have no verdict: {}. Give --python or --cublas as the application has "
                "them, and its settings; in `auto` it tunes the rest itself.",
                count("unmatched"))));
  }
}

}  // namespace

int tune_ahead(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  const Config config = load_config(std::getenv);
  if (!options.dtype.empty()) parse_name<DType>(options.dtype);
  for (const std::string& preset : options.words) read_preset(preset, 0);
  if (config.cache_dir.empty()) throw BadValue("there is no cache folder; set CMPSHIM_CACHE_DIR or HOME");
  if (!is_writable(config.cache_dir))
    throw BadValue(config.cache_dir.string() + " cannot be written; set CMPSHIM_CACHE_DIR");
  const Gpu gpu = usable_gpu(options.device);

  const int capability =
      config.assume_card ? published_rates(*config.assume_card).compute_capability : gpu.info.compute_capability;
  std::vector<std::string> problems =
      options.words.empty() ? recorded_problems(config, gpu) : std::vector<std::string>();
  for (const std::string& preset : options.words) {
    for (const Workload& workload : read_preset(preset, capability, options.dtype))
      problems.push_back(workload.problem);
  }
  if (options.words.empty() &&
      table_files(config.cache_dir, kRecordExtension, fingerprint_start(config, gpu)).empty()) {
    throw BadValue(
        "nothing has been recorded for this card. Name a preset (sdxl, anima, flux, wan, llm or lora), or run the "
        "application once with "
        "CMPSHIM_MODE=record");
  }

  Json result{{"tuned", 0},
              {"known", 0},
              {"vendor", 0},
              {"skipped", 0},
              {"left", 0},
              {"unmatched", 0},
              {"problems", Json::array()}};
  std::map<std::string, int> causes;
  const Variables variables{{"CMPSHIM_MODE", config.mode == Mode::custom ? "custom" : "auto"},
                            {"CMPSHIM_TUNE_BUDGET", "1e9"},
                            {"CMPSHIM_TUNE_EFFORT", "full"}};
  const auto listen = [&](std::size_t i, Json answer) {
    const std::string status = answer.at("status");
    result[status] = result[status].get<int>() + 1;
    if (status == "skipped") ++causes[answer.at("cause")];
    answer["problem"] = problems[i];
    result["problems"].push_back(answer);
    // Stopping only after a tuning means that every run gets further.
    return status != "tuned" || std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() <
                                    options.budget.value_or(INFINITY);
  };
  if (!problems.empty()) replay(options, problems, variables, listen);
  result["left"] = problems.size() - result["problems"].size();
  if (options.words.empty() && result["left"] == 0) {
    std::size_t unmatched = 0;
    for (const auto& file : table_files(config.cache_dir, kRecordExtension, fingerprint_start(config, gpu)))
      result["unmatched"] = unmatched += count_unanswered(file);
  }

  const int status = !problems.empty() && result["skipped"] == problems.size() ? 1 : 0;
  if (options.json) return print_json(result, status);
  print_tuning(result, causes, config);
  return status;
}

}  // namespace cmpshim::cli
