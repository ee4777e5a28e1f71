// `cmpshim doctor`
#include <dlfcn.h>
#include <unistd.h>

#include <set>

#include "cli/advice.hpp"
#include "cli/configuration.hpp"
#include "cli/gpus.hpp"
#include "cli/replay.hpp"
#include "cli/rewriting.hpp"
#include "cli/tables.hpp"
#include "shim/dispatch/dispatcher.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

std::vector<std::string> install_faults() {
  std::vector<std::string> faults;
  for (const char* part : {"libcmpshim.so", "libcmpshim_core.so", "python/cmpshim/__init__.py"}) {
    if (access((install_folder() / part).c_str(), R_OK) != 0)
      faults.push_back((install_folder() / part).string() + " is missing");
  }
  try {
    if (faults.empty()) preload_variables();
  } catch (const std::runtime_error& error) {
    faults.emplace_back(error.what());
  }
  return faults;
}

/// Those that a program finds which brings none of its own.
Json system_libraries() {
  Json versions = Json::object();
  for (const std::string name : {"libcublas.so.13", "libcublas.so.12", "libcudnn.so.9"}) {
    void* library = dlopen(name.c_str(), RTLD_LAZY);
    void* getter = library == nullptr
                       ? nullptr
                       : dlsym(library, name.starts_with("libcudnn") ? "cudnnGetProperty" : "cublasGetProperty");
    if (getter == nullptr) continue;
    std::array<int, 3> parts{};
    for (int which = 0; which < 3; ++which) reinterpret_cast<int (*)(int, int*)>(getter)(which, &parts[which]);
    versions[name] = fmt::format("{}", fmt::join(parts, "."));
  }
  return versions;
}

Json describe_cache(const Config& config) {
  Json cache{{"folder", config.cache_dir.string()},
             {"writable", is_writable(config.cache_dir)},
             {"choices", 0},
             {"recorded", 0}};
  try {
    std::size_t choices = 0;
    std::size_t recorded = 0;
    for (const auto& file : table_files(config.cache_dir, kTableExtension))
      cache["choices"] = choices += read_lines(file).size();
    for (const auto& file : table_files(config.cache_dir, kRecordExtension))
      cache["recorded"] = recorded += count_unanswered(file);
  } catch (const std::runtime_error& error) {
    fmt::print(stderr, "cmpshim: warning: {}\n", error.what());
  }
  return cache;
}

struct Finding {
  Colour colour;
  std::string verdict, next;
};

Finding judge(const Json& report, const Config& config, const std::vector<Gpu>& gpus, const std::string& no_gpu) {
  if (!report["install_faults"].empty())
    return {Colour::red, "This install is damaged: " + report["install_faults"][0].get<std::string>() + ".",
            "Install cmpshim again."};
  if (gpus.empty())
    return {Colour::yellow, "No GPU was found: " + no_gpu + ".",
            "Check that `nvidia-smi` lists the card. Until then, cmpshim passes every call through."};
  const auto throttled = std::ranges::find_if(gpus, [](const Gpu& gpu) { return !gpu.rates.is_healthy(); });
  const auto faulty = std::ranges::find_if(gpus, [](const Gpu& gpu) { return !gpu.fault.empty(); });
  if (throttled == gpus.end() && faulty != gpus.end()) {
    return {Colour::red, fmt::format("cmpshim cannot run on GPU {}: {}.", faulty->info.ordinal, faulty->fault),
            faulty->info.compute_capability < 75
                ? "It needs compute capability 7.5 or more."
                : fmt::format("Free the card's memory, or build with CUDA_ARCHS={0} (for pip: -Dcuda-archs={0}).",
                              faulty->info.compute_capability)};
  }
  if (throttled == gpus.end()) {
    return {Colour::yellow, "No GPU here is throttled, so the vendor's kernels will keep nearly every call.",
            "`cmpshim bench` shows whether anything gains; `cmpshim tune` fills the table."};
  }
  const FamilySet& slow = throttled->rates.throttled;
  const bool fp32_gains = slow[index_of(Family::ffma)] && !slow[index_of(Family::fmul_fadd)];
  const std::string verdict = fmt::format("GPU {} is throttled. Expect a gain in {}.", throttled->info.ordinal,
                                          fp32_gains ? "fp16, bf16 and fp32" : "16-bit types, but not in fp32");
  if (!report["config"]["problems"].empty()) return {Colour::green, verdict, "Correct the config's mistakes above."};
  if (config.mode == Mode::vendor)
    return {Colour::green, verdict, "The mode is `vendor`, which turns cmpshim off. Set it to `auto`."};
  if (!report["cache"]["writable"])
    return {Colour::green, verdict,
            "Set CMPSHIM_CACHE_DIR to a folder that you can write, or every run will tune again."};
  const std::string card = fingerprint_start(config, *throttled);
  if (std::ranges::any_of(table_files(config.cache_dir, kRecordExtension, card),
                          [](const auto& file) { return count_unanswered(file) > 0; })) {
    return {Colour::green, verdict,
            fmt::format("`cmpshim tune --device {}` tunes the recorded problems.", throttled->info.ordinal)};
  }
  if (table_files(config.cache_dir, kTableExtension, card).empty()) {
    return {Colour::green, verdict,
            "`cmpshim tune sdxl` (or anima, flux, wan, llm, lora) saves the first run's pauses. Then: cmpshim run -- "
            "python app.py"};
  }
  return {Colour::green, verdict, "cmpshim run -- python app.py"};
}

std::string versions_in(const Json& versions) {
  std::vector<std::string> parts;
  for (const auto& [name, version] : versions.items())
    parts.push_back(fmt::format("{} {}", name, version.get<std::string>()));
  return parts.empty() ? "none" : fmt::format("{}", fmt::join(parts, ", "));
}

void print_gpu(const Json& gpu) {
  fmt::print("\nGPU {}: {}, compute capability {}, {} SMs\n", gpu["device"].dump(), gpu["name"].get<std::string>(),
             gpu["compute_capability"].get<std::string>(), gpu["sms"].dump());
  if (gpu.contains("fault")) return fmt::print("  {}\n", coloured(Colour::red, gpu["fault"]));
  Rows rows;
  for (const auto& [family, rate] : gpu["rates"].items()) {
    rows.push_back({family, fmt::format("{:8.2f} TFLOPS", rate["tflops"].get<double>()),
                    rate["throttled"] ? coloured(Colour::red, "throttled") : "full"});
  }
  print_columns(rows, "  ");
  fmt::print("  Rewriting is {}.\n", gpu["rewriting"].get<std::string>());
}

void print_checkup(const Json& report, const Finding& finding) {
  const Json& cache = report["cache"];
  const std::string driver = report["driver"];
  const std::vector<std::string> files = report["config"]["files"];
  Rows rows{{"cmpshim", fmt::format("{}, built with CUDA {}", CMPSHIM_VERSION, cuda_version())},
            {"preload", report["preload"].empty() ? "unusable" : shell_assignments(report["preload"])},
            {"driver", driver.empty() ? "none" : driver},
            {"system", versions_in(report["libraries"])},
            {"python", report["python"].is_null() ? "none; name the application's with --python"
                                                  : fmt::format("{}: {}", report["python"].get<std::string>(),
                                                                versions_in(report["packages"]))},
            {"config", files.empty() ? "no file" : fmt::format("{}", fmt::join(files, ", "))}};
  for (const Json& problem : report["config"]["problems"]) rows.push_back({"", coloured(Colour::red, problem)});
  rows.push_back({"cache", fmt::format("{}{}; choices: {}", cache["folder"].get<std::string>(),
                                       cache["writable"] ? "" : " (not writable)", cache["choices"].dump())});
  print_columns(rows);
  for (const Json& gpu : report["gpus"]) print_gpu(gpu);
  if (!report["advice"].empty()) fmt::print("\nIf you run ComfyUI:\n");
  for (const Json& line : report["advice"]) fmt::print("  {}\n", line.get<std::string>());
  fmt::print("\n{}\nNext: {}\n", coloured(finding.colour, finding.verdict), finding.next);
}

}  // namespace

int doctor(const Options& options) {
  const Config config = load_config(std::getenv);
  std::vector<std::string> faults = install_faults();
  bool has_core = false;
  try {
    core();
    has_core = true;
  } catch (const std::runtime_error& error) {
    if (faults.empty()) faults.emplace_back(error.what());
  }
  Json report{{"version", CMPSHIM_VERSION},
              {"cuda", cuda_version()},
              {"driver", has_core ? driver_version() : ""},
              {"install_faults", faults},
              {"preload", faults.empty() ? preload_variables() : Variables()},
              {"libraries", system_libraries()},
              {"python", nullptr},
              {"packages", Json::object()},
              {"config",
               {{"files", std::vector<std::string>(config.files.begin(), config.files.end())},
                {"problems", has_core ? all_problems_of(config) : config.problems}}},
              {"cache", describe_cache(config)},
              {"gpus", Json::array()}};
  try {
    const Json about = faults.empty() ? replay(options, {}) : Json{{"python", nullptr}, {"packages", Json::object()}};
    report["python"] = about.at("python");
    report["packages"] = about.at("packages");
  } catch (const std::runtime_error& error) {
    fmt::print(stderr, "cmpshim: warning: {}\n", error.what());
  }

  std::string no_gpu;
  std::vector<Gpu> gpus(has_core ? count_gpus(no_gpu) : 0);
  for (int ordinal = 0; ordinal < std::ssize(gpus); ++ordinal) {
    Json& gpu = report["gpus"].emplace_back(describe_gpu(gpus[ordinal] = core().probe(ordinal)));
    const SelfTest found = core().repeat_self_test(config, ordinal);
    gpu["self_test"] = name_of(found.result);
    gpu["rewriting"] = fmt::format("{}; {}", config.rewrites() ? "on" : "off", self_test_text(found, config.precision));
  }
  std::set<std::string> advice;
  for (const Gpu& gpu : gpus) {
    for (const std::string& line : advice_for_card(gpu.info, !gpu.rates.is_healthy())) advice.insert(line);
  }
  report["advice"] = advice;
  const Finding finding = judge(report, config, gpus, no_gpu);
  report["verdict"] = finding.verdict;
  report["next"] = finding.next;
  const int status = finding.colour == Colour::red ? 1 : 0;
  if (options.json) return print_json(report, status);
  print_checkup(report, finding);
  return status;
}

}  // namespace cmpshim::cli
