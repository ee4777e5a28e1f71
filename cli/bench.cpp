// `cmpshim bench`: tunes the benchmark's shapes into a table of its own, and shows the times.
#include <set>

#include "cli/child.hpp"
#include "cli/gpus.hpp"
#include "cli/replay.hpp"
#include "shim/config/config.hpp"
#include "shim/util/files.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

/// The vendor's time and our best.
Json timed_shape(const Workload& workload, const Json& answer) {
  const std::vector<std::string> words = split(workload.problem, " ");
  Json shape{{"op", words[0]}, {"name", workload.name}, {"dtype", words[1]}};
  const Json times = answer.value("us", Json::object());
  for (const auto& [name, time] : times.items()) {
    if (name.starts_with("vendor") || (shape.contains("our_us") && shape["our_us"] <= time)) continue;
    shape["kernel"] = name;
    shape["our_us"] = time;
  }
  if (times.contains("vendor") && shape.contains("our_us")) {
    shape["vendor_us"] = times["vendor"];
    shape["speed_up"] = times["vendor"].get<double>() / shape["our_us"].get<double>();
  }
  return shape;
}

void print_chart(const Json& shapes) {
  constexpr int kWidth = 30;
  Rows rows;
  for (const Json& shape : shapes) {
    if (!shape.contains("speed_up")) continue;
    const double ours = shape["our_us"];
    const double theirs = shape["vendor_us"];
    const auto bar = [&](double time) {
      return repeated("█", std::max(1, static_cast<int>(std::lround(kWidth * time / std::max(ours, theirs)))));
    };
    const Colour colour = ours < theirs ? Colour::green : Colour::yellow;
    rows.push_back({fmt::format("{} {}", shape["op"].get<std::string>(), shape["name"].get<std::string>()), "vendor",
                    bar(theirs), format_microseconds(theirs)});
    rows.push_back({"  " + shape["dtype"].get<std::string>(), "cmpshim", coloured(colour, bar(ours)),
                    fmt::format("{} ({:.2f}x)", format_microseconds(ours), theirs / ours)});
  }
  fmt::print("Shorter is faster. In `auto`, each shape gets the faster of the two.\n\n");
  print_columns(rows);
  fmt::print("\nTo paste into a report:\n\n");
}

void print_markdown(const Json& report) {
  const auto text = [](const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); };
  const Json& gpu = report["gpu"];
  fmt::print("### cmpshim {} on {}\n\n", text(report["version"]), text(gpu["name"]));
  fmt::print("- Compute capability {}, {} SMs; throttled: {}\n", text(gpu["compute_capability"]), text(gpu["sms"]),
             gpu["throttled"] == "healthy" ? "nothing" : text(gpu["throttled"]));
  std::vector<std::string> rates;
  for (const auto& [family, rate] : gpu["rates"].items())
    rates.push_back(fmt::format("{} {}", family, text(rate["tflops"])));
  fmt::print("- TFLOPS: {}\n- Driver {}; built with CUDA {}", fmt::join(rates, ", "), text(report["driver"]),
             text(report["cuda"]));
  for (const auto& [name, version] : report["packages"].items()) fmt::print("; {} {}", name, text(version));
  fmt::print("\n- Precision {}; assumed card: {}\n\n", text(report["precision"]), text(report["assume_card"]));
  fmt::print("| operation | shape | type | vendor | cmpshim | speed-up | kernel |\n|---|---|---|---|---|---|---|\n");
  for (const Json& shape : report["shapes"]) {
    fmt::print("| {} | {} | {} | ", text(shape["op"]), text(shape["name"]), text(shape["dtype"]));
    if (!shape.contains("speed_up")) {
      fmt::print("- | - | - | not measured |\n");
      continue;
    }
    fmt::print("{} | {} | {:.2f} | {} |\n", format_microseconds(shape["vendor_us"]),
               format_microseconds(shape["our_us"]), shape["speed_up"].get<double>(), text(shape["kernel"]));
  }
}

}  // namespace

int bench(const Options& options) {
  const Config config = load_config(std::getenv);
  const Gpu gpu = usable_gpu(options.device);
  const std::vector<Workload> workloads = read_preset("benchmark", gpu.info.compute_capability);
  std::vector<std::string> problems;
  std::ranges::transform(workloads, std::back_inserter(problems), &Workload::problem);

  // The pin matches no call. It keeps the adapter measuring on a card where it cannot win.
  const TemporaryFolder folder;
  replace_contents(folder.path / "config.toml", "torch_adapter = true\n[[pin]]\nbatch = 0\nuse = 'custom'\n");
  const std::string card(config.assume_card ? name_of(*config.assume_card) : "none");
  const Variables variables{{"CMPSHIM_MODE", "auto"},
                            {"CMPSHIM_REWRITE", "off"},  // the vendor's time is stock's
                            {"CMPSHIM_TUNE_BUDGET", "1e9"},
                            {"CMPSHIM_TUNE_EFFORT", "full"},
                            {"CMPSHIM_CACHE_DIR", folder.path},
                            {"XDG_CONFIG_HOME", folder.path},
                            {"CMPSHIM_CONFIG", folder.path / "config.toml"},
                            {"CMPSHIM_PRECISION", std::string(name_of(config.precision))},
                            {"CMPSHIM_ASSUME_CARD", card}};

  Json shapes = Json::array();
  std::set<std::string> causes;
  const Json about = replay(options, problems, variables, [&](std::size_t i, const Json& answer) {
    shapes.push_back(timed_shape(workloads[i], answer));
    if (answer.contains("cause")) causes.insert(answer["cause"].get<std::string>());
    return true;
  });
  // A cause may name a path, so it stays out of the report.
  for (const std::string& cause : causes) fmt::print(stderr, "cmpshim: some shapes were not measured, as {}\n", cause);
  if (std::ranges::none_of(shapes, [](const Json& shape) { return shape.contains("speed_up"); }))
    throw std::runtime_error("no shape could be measured");

  const Json report{{"version", CMPSHIM_VERSION},
                    {"gpu", describe_gpu(gpu)},
                    {"driver", driver_version()},
                    {"cuda", cuda_version()},
                    {"packages", about.at("packages")},
                    {"precision", name_of(config.precision)},
                    {"assume_card", card},
                    {"shapes", shapes}};
  if (options.json) return print_json(report);
  if (!options.markdown) print_chart(shapes);
  print_markdown(report);
  return 0;
}

}  // namespace cmpshim::cli
