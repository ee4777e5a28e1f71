// Keeps the process from tearing CUDA down under a thread that is inside one of our calls.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

namespace cmpshim {

/// Asks `done` until it says yes, or the time is up. Returns its last answer.
template <class Done>
bool wait_until(const Done& done, double most_seconds) {
  using Seconds = std::chrono::duration<double>;
  const auto start = std::chrono::steady_clock::now();
  while (!done()) {
    const Seconds waited = std::chrono::steady_clock::now() - start;
    if (waited.count() >= most_seconds) return false;
    std::this_thread::sleep_for(std::min(waited / 8, Seconds(1e-3)));
  }
  return true;
}

class ShutdownBarrier {
 public:
  /// Held for one call. It is false once the barrier is closed.
  class Guard {
   public:
    explicit Guard(ShutdownBarrier& barrier) : barrier_(barrier) { ++barrier.inside_; }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() { --barrier_.inside_; }
    explicit operator bool() const { return !barrier_.is_closed(); }

   private:
    ShutdownBarrier& barrier_;
  };

  [[nodiscard]] bool is_closed() const { return closed_; }

  /// Returns whether all who were inside have left in that time.
  bool close(double most_seconds) {
    closed_ = true;
    return wait_until([&] { return inside_ == 0; }, most_seconds);
  }

 private:
  std::atomic<int> inside_ = 0;
  std::atomic<bool> closed_ = false;
};

}  // namespace cmpshim
