// Rewrites the kernels of a cubin. It needs no GPU, and docs/architecture.md describes its passes.
#pragma once

#include <functional>
#include <optional>

#include "rewrite/bytes.hpp"
#include "shim/hardware/replacements.hpp"

namespace cmpshim::rewrite {

/// Raise it with any change to what is written. Caches and self-tests of other revisions are then not used.
inline constexpr int kRevision = 7;

/// Of a cubin. Less would not pay for starting one.
inline constexpr std::size_t kBytesForAThread = 100'000;

struct Rules {
  std::vector<std::string> exempt;  ///< patterns for `is_exempt`

  /// Is told of each kernel that is skipped, and with no name, of each image.
  std::function<void(std::string_view kernel, const NotUnderstood& why)> on_skip{};

  std::size_t threads = 1;  ///< at most, with the caller's
};

struct Rewritten {
  std::optional<std::string> image;  ///< nothing if no instruction was replaced
  RewriteCounts counts;
};

bool is_known_architecture(int architecture);

/// Whether part of the name matches one of the patterns, which are a shell's.
bool is_exempt(std::string_view name, const std::vector<std::string>& patterns);

/// Throws NotUnderstood if the cubin as a whole cannot be read.
Rewritten rewrite_cubin(Bytes bytes, const Replacements& replacements, const Rules& rules);

}  // namespace cmpshim::rewrite
