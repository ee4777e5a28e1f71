// Finds what to replace on each card. A module may load before there is a context to probe in, and a faulty kernel
// would ruin the application's. So the probe and the self-test run in a child process, whose answer is kept on disk.
#pragma once

#include <map>
#include <mutex>

#include "interpose/driver/api.hpp"
#include "rewrite/image.hpp"
#include "shim/config/config.hpp"
#include "shim/store/self_test.hpp"

namespace cmpshim::driver {

enum class Repeat : bool { no, yes };

/// Throws DeviceError if the driver does not know the card.
SelfTest self_test_of(const Api& api, const Config& config, CUdevice device, Repeat repeat = Repeat::no);

class Cards {
 public:
  struct Card {
    rewrite::Target target;
    bool lacks_self_test;
  };

  Cards(const Api& api, const Config& config, Log& log) : api_(api), config_(config), log_(log) {}

  /// All, or that of the current context. None if the driver will refuse a load.
  std::vector<Card> in_use(bool all);

 private:
  Card examine(CUdevice device);

  const Api& api_;
  const Config& config_;
  Log& log_;
  std::mutex mutex_;
  std::map<CUdevice, Card> known_;
};

}  // namespace cmpshim::driver
