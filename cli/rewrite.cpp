// `cmpshim rewrite`
#include <thread>

#include "cli/commands.hpp"
#include "cli/rewriting.hpp"
#include "rewrite/image.hpp"
#include "shim/config/config.hpp"
#include "shim/util/files.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {

int rewrite_file(const Options& options) {
  const Config config = load_config(std::getenv);
  for (const std::string& problem : config.problems) fmt::print(stderr, "cmpshim: warning: {}\n", problem);
  const std::string& input = options.words.front();
  const Replacements replacements =
      replacements_for(published_rates(parse_name<Card>(options.card)).throttled, config.precision);
  const std::string image = read_named_file(input, rewrite::kLargestFile);

  Json skips = Json::array();
  const rewrite::Rules rules{
      config.rewrite_exempt,
      [&](std::string_view kernel, const rewrite::NotUnderstood& why) {
        skips.push_back(
            {{"kernel", printable(std::string(kernel))}, {"reason", name_of(why.reason)}, {"cause", why.what()}});
      },
      std::thread::hardware_concurrency()};
  rewrite::Rewritten result;
  try {
    const rewrite::ImagePlan plan(image, replacements);
    result = plan.carry_out(rules, nullptr);
    result.counts += plan.skipped();
  } catch (const rewrite::NotUnderstood& why) {
    throw BadValue(fmt::format("{} cannot be rewritten: {}", input, why.what()));
  }
  try {
    replace_contents(options.output, result.image ? *result.image : image);
  } catch (const FileError& error) {
    throw BadValue(fmt::format("{}: {}", options.output, error.what()));
  }

  const Json counts = json_of_counts<Json>(result.counts);
  if (options.json) return print_json({{"rewrite", counts}, {"skips", skips}});
  for (const Json& skip : skips) {
    const auto kernel = skip["kernel"].get<std::string>();
    fmt::print("Skipped {}: {}.\n", kernel.empty() ? "a cubin" : kernel, skip["cause"].get<std::string>());
  }
  fmt::print("Rewriting: {}.\n", rewriting_text(counts));
  return 0;
}

}  // namespace cmpshim::cli
