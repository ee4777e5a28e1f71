// Keeps rewritten images on disk, by the keys of their plans. docs/files.md gives the format.
#pragma once

#include <atomic>

#include "rewrite/rewrite.hpp"
#include "shim/util/files.hpp"

namespace cmpshim::rewrite {

inline constexpr const char* kCacheFolder = "kernels";

struct Stored {
  SharedBytes image;  ///< null if no instruction was replaced
  RewriteCounts counts;
};

/// Any number of threads and processes may share a folder. A file appears whole or not at all, and never changes.
class Cache {
 public:
  /// With an empty `folder`, it keeps nothing.
  explicit Cache(std::filesystem::path folder, std::uint64_t size_limit = std::uint64_t{1} << 30)
      : folder_(std::move(folder)), size_limit_(size_limit) {}

  /// A file that is damaged, or that another user could have written, is removed.
  [[nodiscard]] std::optional<Stored> find(const std::string& key) const;

  /// Throws FileError.
  void store(const std::string& key, const Rewritten& rewritten);

 private:
  void remove_least_used() const;

  std::filesystem::path folder_;
  std::uint64_t size_limit_;
  std::atomic<std::uint64_t> unchecked_ = size_limit_;  ///< bytes written since the folder was measured
};

}  // namespace cmpshim::rewrite
