#include "rewrite/image.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "rewrite/cubin.hpp"
#include "rewrite/hash.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::rewrite {
namespace {

using Kind = FatEntry::Kind;

bool runs_on(const FatEntry& entry, int built_for, int architecture) {
  return entry.is_for_one_chip ? built_for == architecture : built_for <= architecture;
}

Replacements common_to(const Replacements& first, const Replacements& second) {
  const bool keeps_dp4a = std::min(first.dp4a, second.dp4a) == Replacements::Dp4a::kept;
  return {first.ffma && second.ffma, keeps_dp4a ? Replacements::Dp4a::kept : std::max(first.dp4a, second.dp4a)};
}

bool changes_no_code(std::string_view options) {
  return std::ranges::all_of(split(options, " "),
                             [](const std::string& word) { return word == "-v" || word == "--generate-line-info"; });
}

/// Compiling is slow, so it is spared where it can bring nothing.
bool may_need(Bytes ptx, const Replacements& replacements) {
  return (replacements.ffma && ptx.find(".f32") != Bytes::npos) ||
         (replacements.dp4a != Replacements::Dp4a::kept && ptx.find("dp4a.") != Bytes::npos);
}

}  // namespace

ImagePlan::ImagePlan(Bytes image, std::span<const Target> targets) : is_fat_(is_fat_binary(image)) {
  read_parts(image);
  for (const Target& target : targets) {
    if (target.replacements.any() && best_cubin_for(target.architecture) == 0) add_compiled_part(target);
  }
  bool is_mixed = false;
  for (const Target& target : targets) {
    const int best = best_cubin_for(target.architecture);
    for (Part& part : parts_) {
      if (best == 0 || part.cubin_for != best) continue;
      is_mixed = is_mixed || part.replacements.value_or(target.replacements) != target.replacements;
      part.replacements = common_to(part.replacements.value_or(target.replacements), target.replacements);
    }
  }
  std::erase_if(parts_, [](const Part& part) { return part.cubin_for != 0 && !part.replacements; });
  if (!is_fat_ && parts_.size() > 1) {
    // One cubin takes the place of the text, so it must serve every card.
    const auto takes_it = [&](const Target& target) {
      return best_cubin_for(target.architecture) == parts_.back().cubin_for;
    };
    const bool serves_all = std::ranges::all_of(targets, takes_it);
    parts_.erase(parts_.begin(), serves_all ? parts_.end() - 1 : parts_.end());
    is_mixed = is_mixed || !serves_all;
  }
  if (is_mixed) skipped_ = RewriteCounts::of_one(Skip::mixed_cards);
}

ImagePlan::ImagePlan(Bytes image, const Replacements& replacements) : is_fat_(is_fat_binary(image)) {
  read_parts(image);
  require(!is_fat_ || fat_binary_size(image) == image.size(), Skip::format, "more follows the fat binary");
  for (Part& part : parts_) {
    if (part.entry.kind == Kind::ptx) skipped_ += RewriteCounts::of_one(Skip::ptx);
    if (part.entry.kind == Kind::cubin) part.replacements = replacements;
  }
}

void ImagePlan::read_parts(Bytes image) {
  if (is_fat_) {
    for (const FatEntry& entry : entries_of(image))
      parts_.push_back({entry, entry.kind == Kind::cubin ? entry.architecture : 0});
  } else if (is_cubin(image)) {
    parts_.push_back({{Kind::cubin, cubin_architecture(image), false, image}, cubin_architecture(image)});
  } else {
    require(image.find(".target") != Bytes::npos, Skip::format, "neither a fat binary, a cubin nor PTX");
    parts_.push_back({{Kind::ptx, 0, false, image}});
  }
}

/// The driver takes the newest cubin of the card's generation. Returns 0 if there is none.
int ImagePlan::best_cubin_for(int architecture) const {
  int best = 0;
  for (const Part& part : parts_) {
    if (part.cubin_for / 10 == architecture / 10 && runs_on(part.entry, part.cubin_for, architecture))
      best = std::max(best, part.cubin_for);
  }
  return best;
}

/// Without a cubin, it compiles the newest PTX that the card can run.
void ImagePlan::add_compiled_part(const Target& target) {
  std::optional<FatEntry> newest;
  for (const Part& part : parts_) {
    const FatEntry& entry = part.entry;
    if (entry.kind == Kind::ptx && runs_on(entry, entry.architecture, target.architecture) &&
        (!newest || entry.architecture > newest->architecture))
      newest = entry;
  }
  if (newest) parts_.push_back({*newest, target.architecture});
}

bool ImagePlan::has_work() const {
  return std::ranges::any_of(parts_, [](const Part& part) { return part.replacements && part.replacements->any(); });
}

bool ImagePlan::compiles() const { return std::ranges::any_of(parts_, &Part::is_compiled); }

std::string ImagePlan::key(const Rules& rules, int compiler) const {
  std::string all = fmt::format("{} {} {}", kRevision, is_fat_, fmt::join(rules.exempt, "\n"));
  for (const Part& part : parts_) {
    const Replacements replacements = part.replacements.value_or(Replacements());
    all += fmt::format("\n{} {} {} {} {}", hash_of(part.entry.whole), part.cubin_for, part.is_compiled() ? compiler : 0,
                       replacements.ffma, index_of(replacements.dp4a));
  }
  return hash_of(all);
}

Rewritten ImagePlan::carry_out(const Rules& rules, const Compile& compile) const {
  RewriteCounts counts;
  FatWriter fat;
  for (const Part& part : parts_) {
    const Replacements replacements = part.replacements.value_or(Replacements());
    std::string cubin;
    Rewritten result;
    if (part.is_compiled()) {
      const std::string ptx = is_fat_ ? part.entry.unpacked() : std::string(part.entry.whole);
      const auto needs_it = [&](const Part& any) { return any.replacements && may_need(ptx, *any.replacements); };
      if (std::ranges::none_of(parts_, needs_it)) continue;
      require(!is_fat_ || changes_no_code(part.entry.options()), Skip::ptx,
              "its PTX comes with options for the compiler");
      cubin = compile(ptx, part.cubin_for);
    }
    try {
      if (replacements.any()) {
        if (is_fat_ && !part.is_compiled()) cubin = part.entry.unpacked();
        result = rewrite_cubin(is_fat_ || part.is_compiled() ? cubin : part.entry.whole, replacements, rules);
      }
    } catch (const NotUnderstood& why) {
      if (!is_fat_) throw;
      result.counts = RewriteCounts::of_one(why.reason);
      if (rules.on_skip) rules.on_skip("", why);
    }
    counts += result.counts;
    if (!is_fat_) return result;
    if (part.is_compiled()) {
      fat.add_compiled(part.cubin_for, result.image ? *result.image : cubin);
    } else if (result.image) {
      fat.add(part.entry, *result.image);
    } else {
      fat.add(part.entry);
    }
  }
  counts.modules = counts.kernels > 0 ? 1 : 0;
  return {counts.kernels > 0 ? std::optional(std::move(fat).written()) : std::nullopt, counts};
}

}  // namespace cmpshim::rewrite
