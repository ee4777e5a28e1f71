// Hands the driver a rewritten image in the place of the application's.
#pragma once

#include "interpose/driver/cards.hpp"
#include "interpose/driver/decoders.hpp"
#include "rewrite/cache.hpp"

namespace cmpshim::driver {

/// Null until the preload has asked whether we rewrite, and we have agreed.
const Api* hooked_driver();

class Loader {
 public:
  /// Throws DeviceError if this driver cannot be given rewritten code.
  Loader(const Api& api, const Config& config, Log& log);

  struct Outcome {
    int status = 0;  ///< the driver's
    RewriteCounts counts;
    double seconds = 0;  ///< before the driver was called
  };

  /// Whatever fails, the call is made.
  Outcome load(const InterceptedCall& intercepted, const Load& load) noexcept;

  /// Whether the current context's card is throttled, and has passed the self-test.
  bool rewrites_for_current_card() {
    return std::ranges::any_of(cards_.in_use(false), [](const auto& card) { return card.target.replacements.any(); });
  }

 private:
  /// What to pass as the image. It has no bytes if the application's must do.
  struct Substitute {
    SharedBytes bytes;
    const void* pointer = nullptr;
    RewriteCounts counts{};
  };

  Substitute substitute_for(const InterceptedCall& intercepted, const Load& load, RewriteCounts& skipped);
  rewrite::Stored rewritten(const rewrite::ImagePlan& plan, const Load& load);
  [[nodiscard]] std::string compile(const std::string& ptx, int architecture) const;
  void keep(Substitute& substitute, const void* original);

  const Config& config_;
  Log& log_;
  const Api api_;
  Cards cards_{api_, config_, log_};
  rewrite::Cache cache_;
  const rewrite::Rules rules_;
  std::mutex mutex_;
  std::multimap<const void*, Substitute> lasting_;  ///< by the application's image
};

}  // namespace cmpshim::driver
