#include "cli/rewriting.hpp"

#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

/// As in "; skipped: 2 (ptx), 1 (exempt)". Empty if there are none.
std::string reasons_clause(std::string_view label, const Json& counts) {
  std::vector<std::string> reasons;
  for (const auto& [reason, count] : counts.items())
    reasons.push_back(fmt::format("{} ({})", count.get<std::uint64_t>(), printable(reason)));
  return reasons.empty() ? "" : fmt::format("; {}: {}", label, fmt::join(reasons, ", "));
}

}  // namespace

bool has_rewriting(const Json& report) {
  return report.contains("rewrite") &&
         std::ranges::any_of(report.at("rewrite"), [](const Json& figure) { return figure != 0 && !figure.empty(); });
}

std::string rewriting_text(const Json& counts) {
  const auto figure = [&](const char* name) { return counts.at(name).get<std::uint64_t>(); };
  const auto some = [&](const char* name, const char* one) {
    return fmt::format("{} {}", figure(name), figure(name) == 1 ? one : name);
  };
  std::string text =
      fmt::format("{} in {}; FFMA: {} replaced, {} kept; DP4A: {} replaced, {} kept", some("kernels", "kernel"),
                  some("modules", "module"), figure("ffma"), figure("ffma_kept"), figure("dp4a"), figure("dp4a_kept"));
  return text + reasons_clause("skipped", counts.at("skipped"));
}

std::vector<std::string> steering_lines(const Json& report) {
  std::vector<std::string> lines;
  const Json parts = report.value("ggml", Json());
  for (const auto& [name, part] : parts.items()) {
    const auto ours = part.at("custom").get<std::uint64_t>();
    std::uint64_t calls = ours;
    const Json& left = part.at("vendor_reasons");
    for (const Json& count : left) calls += count.get<std::uint64_t>();
    if (part.at("known") == false) {
      lines.push_back(
          fmt::format("ggml's {}: this version is unknown, so its kernels are only rewritten", printable(name)));
    } else if (calls > 0) {
      lines.push_back(fmt::format("ggml's {}: {} of {} on our kernels{}", printable(name), ours, calls,
                                  reasons_clause("left to ggml", left)));
    }
  }
  return lines;
}

std::string self_test_text(const SelfTest& found, Precision precision) {
  if (found.stands_in_the_way())
    return fmt::format("the self-test {}: {}", found.result == SelfTest::Result::failed ? "failed" : "could not run",
                       found.cause);
  const Replacements replacements = replacements_for(found.throttled, precision);
  if (found.result == SelfTest::Result::not_needed || !replacements.any()) return "this card needs none";
  std::vector<std::string> parts;
  if (replacements.ffma) parts.emplace_back("FFMA by FMUL and FADD");
  if (replacements.dp4a != Replacements::Dp4a::kept)
    parts.emplace_back(replacements.dp4a == Replacements::Dp4a::by_dp2a ? "DP4A by DP2A" : "DP4A by IMAD");
  return fmt::format("the self-test passed, replacing {}", fmt::join(parts, ", and "));
}

}  // namespace cmpshim::cli
