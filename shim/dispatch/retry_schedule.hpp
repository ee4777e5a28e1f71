// When a key that has no lasting tuning result is tuned again, counted in its calls.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace cmpshim {

class RetrySchedule {
 public:
  [[nodiscard]] bool is_due(std::uint64_t calls) const { return calls >= next_.load(std::memory_order_relaxed); }

  /// The next attempts come after 1, 2, 4, ... calls.
  void note_attempt(std::uint64_t calls) { next_ = calls + (std::uint64_t{1} << std::min(doublings_++, 40)); }

  /// Attempts that get as far as trials cost more, and come after 1, 8, 64, ... calls.
  void note_trials() { doublings_ += 2; }

 private:
  std::atomic<std::uint64_t> next_ = 0;
  std::atomic<int> doublings_ = 0;
};

}  // namespace cmpshim
