// Rewrites what a program hands to the driver: a fat binary, a cubin or PTX.
#pragma once

#include <span>

#include "rewrite/fat_binary.hpp"
#include "rewrite/rewrite.hpp"

namespace cmpshim::rewrite {

inline constexpr std::size_t kLargestFile = std::size_t{2} << 30;

/// A card that may run the image.
struct Target {
  int architecture;
  Replacements replacements;
};

/// Turns PTX into a cubin, or throws NotUnderstood.
using Compile = std::function<std::string(const std::string& ptx, int architecture)>;

/// What becomes of each part of an image. The image's bytes must outlast it.
class ImagePlan {
 public:
  /// For a process with these cards. Code that several of them share gets only what suits them all, and cubins that
  /// none of them runs are left out.
  ImagePlan(Bytes image, std::span<const Target> targets);

  /// For any card with these replacements. Nothing is left out, and no PTX is compiled.
  ImagePlan(Bytes image, const Replacements& replacements);

  [[nodiscard]] bool has_work() const;
  [[nodiscard]] bool compiles() const;

  /// What the plan itself has had to skip.
  [[nodiscard]] const RewriteCounts& skipped() const { return skipped_; }

  /// It differs wherever the result may. `compiler` stands for the version of what compiles PTX.
  [[nodiscard]] std::string key(const Rules& rules, int compiler) const;

  /// Throws NotUnderstood if the image must stay as it is.
  [[nodiscard]] Rewritten carry_out(const Rules& rules, const Compile& compile) const;

 private:
  struct Part {
    FatEntry entry;
    int cubin_for = 0;  ///< the architecture of the cubin that it is, or that its PTX becomes
    std::optional<Replacements> replacements{};

    [[nodiscard]] bool is_compiled() const { return entry.kind == FatEntry::Kind::ptx && cubin_for != 0; }
  };

  void read_parts(Bytes image);
  void add_compiled_part(const Target& target);
  [[nodiscard]] int best_cubin_for(int architecture) const;

  bool is_fat_;
  std::vector<Part> parts_;
  RewriteCounts skipped_;
};

}  // namespace cmpshim::rewrite
