// `cmpshim explain`: the dispatcher's own decision, with what it rests on.
#include <dlfcn.h>

#include "cli/gpus.hpp"
#include "cli/replay.hpp"
#include "cli/tables.hpp"
#include "shim/call/problem.hpp"
#include "shim/dispatch/dispatcher.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

/// The FFT and eigh candidates exist only in a process that has a CUDA runtime, beside which they find their libraries.
void load_a_cuda_runtime(const Options& options) {
  std::vector<std::string> folders;
  try {
    replay(options, {}).at("folders").get_to(folders);
  } catch (const std::runtime_error& error) {
    fmt::print(stderr, "cmpshim: warning: {}\n", error.what());
  }
  folders.emplace_back();
  for (const std::filesystem::path folder : folders) {
    for (const char* name : {"libcudart.so.13", "libcudart.so.12"}) {
      if (dlopen((folder / name).c_str(), RTLD_LAZY) != nullptr) return;
    }
  }
}

/// The card at hand; or with none, the one that is assumed, which is a 50HX unless another is named.
Gpu card_to_explain(Config& config, const Options& options) {
  if (!options.card.empty()) config.assume_card = parse_name<Card>(options.card);
  if (std::string cause; count_gpus(cause) > 0) return usable_gpu(options.device);
  config.assume_card = config.assume_card.value_or(Card::cmp50hx);
  const Rates rates = published_rates(*config.assume_card);
  return {{fmt::format("CMP {} (there is no GPU here)", name_of(*config.assume_card)), 0, rates.compute_capability,
           rates.sms},
          rates,
          {}};
}

struct Stored {
  std::filesystem::path file;
  TableLine line;
};

/// From the card's newest table that has the key, against any of the vendor's plans.
std::optional<Stored> find_stored(const SelectionContext& selection, const Request& request, const DeviceInfo& device) {
  const std::string key = table_key(request);
  for (const auto& file :
       table_files(selection.config.cache_dir, kTableExtension, card_fingerprint(selection, device))) {
    for (const auto& [found, line] : read_lines(file)) {
      if (found == key || found.starts_with(key + " plan=")) return Stored{file, line};
    }
  }
  return std::nullopt;
}

std::string rule_in_words(const SelectionContext& selection, const Request& request, Reason reason,
                          const std::optional<Stored>& stored) {
  const Mode mode = selection.config.mode;
  if (reason == Reason::mode) return "the mode is vendor";
  if (reason == Reason::pin) return "the pin at " + request.pin->pin->source;
  if (reason == Reason::table)
    return fmt::format("the table {}, which measured {}", stored->file.string(), stored->line.problem);
  if (reason == Reason::no_candidate) return "none of our kernels may run it";
  if (mode == Mode::frozen || mode == Mode::record)
    return fmt::format("prediction, as the table lacks it and `{}` does not tune", name_of(mode));
  return "prediction, until a call of it is tuned";
}

Json candidate_rows(const SelectionContext& selection, const Request& request, const std::optional<Stored>& stored,
                    const Ranking& ranked) {
  const Ranking timed = contenders(selection, request);
  const bool all_exact = is_too_short_to_gain(selection, request);
  Json rows = Json::array();
  const auto add = [&](const Candidate* candidate) {
    const std::string name(name_of(candidate));
    Json row{{"name", name}};
    if (stored && stored->line.result->microseconds.contains(name))
      row["measured_us"] = stored->line.result->microseconds.at(name);
    const std::string_view against = candidate != nullptr ? rejection_reason(selection, request, *candidate)
                                     : request.among == CandidateSet::custom ? "only our kernels compete"
                                                                             : "";
    if (!against.empty()) {
      row["dropped"] = against;
    } else if (candidate == nullptr || candidate->is_ours()) {
      if (op_traits(request.info.op).has_projection)
        row["projected_us"] = 1e6 * projected_seconds(selection, request.call, candidate);
      if (std::ranges::count(timed, candidate) == 0) {
        row["dropped"] = candidate->precision != Precision::exact && all_exact ? "the call is too short to gain from it"
                                                                               : "projected far behind, so not timed";
      }
      if (row.contains("measured_us") && std::ranges::count(ranked, candidate) == 0)
        row["dropped"] = "saves too little to borrow scratch on this card";
    }
    rows.push_back(row);
  };
  add(nullptr);
  for (const Candidate& candidate : selection.candidates) {
    if (candidate.is_for(request.info)) add(&candidate);
  }
  return rows;
}

void print_explanation(const Json& json) {
  print_columns({{"problem", json["problem"]}, {"key", json["key"]}, {"card", json["card"]}});
  fmt::print("\n");
  Rows rows{{"", "candidate", "measured", "projected", "dropped"}};
  for (const Json& row : json["candidates"]) {
    const auto time = [&](const char* name) { return row.contains(name) ? format_microseconds(row[name]) : "-"; };
    const bool chosen = row["name"] == json["use"];
    rows.push_back({chosen ? "*" : "", chosen ? coloured(Colour::green, row["name"]) : row["name"].get<std::string>(),
                    time("measured_us"), time("projected_us"), row.value("dropped", "")});
  }
  print_columns(rows);
  fmt::print("\nThe choice is {}. The rule: {}.\n", json["use"].get<std::string>(), json["rule"].get<std::string>());
}

}  // namespace

int explain(const Options& options) {
  const auto [call, fields] = parse_problem(fmt::format("{}", fmt::join(options.words, " ")));
  Config config = load_config(std::getenv);
  if (fields.contains("precision"))
    config.precision = parse_name<Precision>(Json::parse(fields.at("precision")).get<std::string>());
  const Gpu gpu = card_to_explain(config, options);
  const std::vector<Candidate> candidates = core().candidates();
  for (const std::string& problem : problems_of(config, candidates))
    fmt::print(stderr, "cmpshim: warning: {}\n", problem);
  const SelectionContext selection(config, candidates, gpu.info, [&] { return gpu.rates; });
  const Op op = info_of(call).op;
  if (op_traits(op).loads_a_library) load_a_cuda_runtime(options);

  const auto overhead = op_traits(op).only_in_pytorch ? std::optional(Overhead()) : std::nullopt;
  const Request request = make_request(selection, call, {.overhead = overhead});
  const std::optional<Stored> stored = find_stored(selection, request, gpu.info);
  const Ranking ranking = stored ? ranking_of(*stored->line.result, candidates, request.overhead) : Ranking();
  const Choice choice =
      config.mode == Mode::vendor ? Choice{nullptr, Reason::mode} : decide(selection, request, &ranking);
  const bool untried = choice.reason == Reason::predicted && op_traits(op).only_in_pytorch &&
                       !may_gain(selection.rates, op) && !may_force_ours(config, op);
  const Json json{{"problem", describe(call)},
                  {"key", table_key(request)},
                  {"card", config.assume_card ? fmt::format("{}, at the published rates of a {}", gpu.info.name,
                                                            name_of(*config.assume_card))
                                              : gpu.info.name},
                  {"candidates", candidate_rows(selection, request, stored, ranking)},
                  {"use", name_of(choice.candidate)},
                  {"reason", name_of(choice.reason)},
                  {"rule", untried ? "this card throttles nothing that PyTorch's kernel needs"
                                   : rule_in_words(selection, request, choice.reason, stored)}};
  if (options.json) return print_json(json);
  print_explanation(json);
  return 0;
}

}  // namespace cmpshim::cli
