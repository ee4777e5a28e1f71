#include "rewrite/rewrite.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "rewrite/cancellation.hpp"
#include "rewrite/metadata.hpp"
#include "rewrite/replace.hpp"

namespace cmpshim::rewrite {
namespace {

/// What a section of code holds of the instructions that we would replace.
Replacements needed_in(Bytes code, const Replacements& replacements) {
  Replacements needed;
  for (std::size_t at = 0; at < code.size(); at += kInstructionSize) {
    const auto instruction = read_at<Instruction>(code, at);
    if (instruction.opcode() == Opcode::ffma) needed.ffma = replacements.ffma;
    if (instruction.is_dp4a()) needed.dp4a = replacements.dp4a;
  }
  return needed;
}

RewriteCounts rewrite_kernel(KernelStore& store, std::size_t section, const Replacements& needed, std::uint64_t unit) {
  const Kernel kernel = store.read(section);
  const Flow flow = trace_flow(kernel);
  const RegisterUse registers(kernel, flow);
  const std::vector<bool> splittable =
      needed.ffma ? find_splittable(kernel, trace_values(kernel, flow, registers)) : std::vector<bool>();
  Replaced replaced = replace(kernel, flow, registers, splittable, needed.dp4a);
  if (replaced.counts.ffma + replaced.counts.dp4a == 0) return replaced.counts;
  link(replaced.layout, kernel, flow, unit);
  store.write(section, kernel, replaced.layout, replaced.registers);
  replaced.counts.kernels = 1;
  return replaced.counts;
}

}  // namespace

bool is_known_architecture(int architecture) {
  return architecture == 75 || architecture == 80 || architecture == 86 || architecture == 90;
}

bool is_exempt(std::string_view name, const std::vector<std::string>& patterns) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return fnmatch(("*" + pattern + "*").c_str(), std::string(name).c_str(), 0) == 0;
  });
}

Rewritten rewrite_cubin(Bytes bytes, const Replacements& replacements, const Rules& rules) {
  constexpr std::string_view kPrefix = ".text.";
  Cubin cubin(bytes);
  require(is_known_architecture(cubin.architecture()), Skip::format, "it is not for sm_75, sm_80, sm_86 or sm_90");
  KernelStore store(cubin);
  Rewritten result;
  for (std::size_t section = 0; section < cubin.sections().size(); ++section) {
    if (!cubin.name(section).starts_with(kPrefix)) continue;
    const Replacements needed = needed_in(cubin.contents(section), replacements);
    if (!needed.any()) continue;
    const std::string_view name = cubin.name(section).substr(kPrefix.size());
    try {
      require(!is_exempt(name, rules.exempt), Skip::exempt, "rewrite_exempt names it");
      result.counts += rewrite_kernel(store, section, needed, cubin.code_unit());
    } catch (const NotUnderstood& why) {
      result.counts += RewriteCounts::of_one(why.reason);
      if (rules.on_skip) rules.on_skip(name, why);
    }
  }
  if (result.counts.kernels == 0) return result;
  result.image = cubin.written();
  result.counts.modules = 1;
  return result;
}

}  // namespace cmpshim::rewrite
