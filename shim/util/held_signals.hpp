// The preload includes this too, so it needs libc alone. On Linux, sigprocmask acts on the calling thread.
#pragma once

#include <cerrno>
#include <csignal>

namespace cmpshim {

/// A write to a closed pipe, or past `ulimit -f`, raises a signal that ends the process. While this lives, such a write
/// of this thread only fails.
class HeldSignals {
 public:
  HeldSignals() {
    sigemptyset(&ours_);
    sigaddset(&ours_, SIGPIPE);
    sigaddset(&ours_, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &ours_, &before_);
    sigpending(&pending_);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

  ~HeldSignals() {
    const int error = errno;
    const int raised = error == EPIPE ? SIGPIPE : SIGXFSZ;
    if ((error == EPIPE || error == EFBIG) && sigismember(&pending_, raised) == 0) {
      sigdelset(&ours_, raised == SIGPIPE ? SIGXFSZ : SIGPIPE);
      const timespec at_once{};
      sigtimedwait(&ours_, nullptr, &at_once);
    }
    sigprocmask(SIG_SETMASK, &before_, nullptr);
    errno = error;
  }

 private:
  sigset_t ours_{};
  sigset_t before_{};
  sigset_t pending_{};  ///< the application's own, which stay
};

}  // namespace cmpshim
