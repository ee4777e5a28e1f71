// The calls of one thread that have gone to the vendor for good, by their hashes.
#pragma once

#include <algorithm>
#include <array>

#include "shim/dispatch/dispatcher.hpp"

namespace cmpshim {

class PassthroughCache {
 public:
  /// Null if the hash is new, or others have taken its place. No hash may be 0.
  [[nodiscard]] const LeftToVendor* find(std::uint64_t hash) const {
    for (const Entry& entry : sets_[hash >> kSetShift]) {
      if (entry.hash == hash) return &entry.left;
    }
    return nullptr;
  }

  /// Where its set is full, the oldest goes.
  void add(std::uint64_t hash, LeftToVendor left) {
    auto& set = sets_[hash >> kSetShift];
    std::shift_right(set.begin(), set.end(), 1);
    set.front() = {hash, left};
  }

 private:
  struct Entry {
    std::uint64_t hash = 0;
    LeftToVendor left;
  };

  // A model has dozens of shapes. With one entry to a set, two of them would evict each other in every step.
  static constexpr int kSetShift = 57;
  std::array<std::array<Entry, 4>, 1 << (64 - kSetShift)> sets_{};
};

}  // namespace cmpshim
