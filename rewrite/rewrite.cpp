#include "rewrite/rewrite.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <atomic>
#include <future>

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

/// Calls f(0) to f(count - 1). Where no thread can be made, this one does it all.
template <class F>
void in_parallel(std::size_t count, std::size_t threads, const F& f) {
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t index = next++; index < count; index = next++) f(index);
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < threads) helpers.push_back(std::async(work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

RewriteCounts rewrite_kernel(KernelStore& store, std::size_t section, const Replacements& needed, std::uint64_t unit) {
  const Kernel kernel = store.read(section);
  const Flow flow = trace_flow(kernel);
  RegisterUse registers(kernel, flow);
  const Splits splits = needed.ffma ? find_splits(kernel, trace_values(kernel, flow, registers)) : Splits();
  Replaced replaced = replace(kernel, flow, registers, splits, needed.dp4a);
  // One throttled DP4A holds its pipe as long as ten replacements would.
  if (replaced.counts.dp4a_kept > 0 && registers.give_up_occupancy()) {
    Replaced roomier = replace(kernel, flow, registers, splits, needed.dp4a);
    if (roomier.counts.dp4a_kept < replaced.counts.dp4a_kept) replaced = std::move(roomier);
  }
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
  // Turing also runs sm_70's code, and most of cuBLAS 12 has no other for it.
  require(is_known_architecture(cubin.architecture()) || cubin.architecture() == 70, Skip::format,
          "it is not for sm_70, sm_75, sm_80, sm_86 or sm_90");
  KernelStore store(cubin);
  std::vector<RewriteCounts> counts(cubin.sections().size());
  std::vector<std::optional<NotUnderstood>> skips(counts.size());
  in_parallel(counts.size(), std::min(rules.threads, 1 + bytes.size() / kBytesForAThread), [&](std::size_t section) {
    if (!cubin.name(section).starts_with(kPrefix)) return;
    const Replacements needed = needed_in(cubin.contents(section), replacements);
    if (!needed.any()) return;
    try {
      require(!is_exempt(cubin.name(section).substr(kPrefix.size()), rules.exempt), Skip::exempt,
              "rewrite_exempt names it");
      counts[section] = rewrite_kernel(store, section, needed, cubin.code_unit());
    } catch (const NotUnderstood& why) {
      skips[section] = why;
    }
  });

  Rewritten result;
  for (std::size_t section = 0; section < counts.size(); ++section) {
    const std::optional<NotUnderstood>& why = skips[section];
    result.counts += why ? RewriteCounts::of_one(why->reason) : counts[section];
    if (why && rules.on_skip) rules.on_skip(cubin.name(section).substr(kPrefix.size()), *why);
  }
  if (result.counts.kernels == 0) return result;
  result.image = cubin.written();
  result.counts.modules = 1;
  return result;
}

}  // namespace cmpshim::rewrite
