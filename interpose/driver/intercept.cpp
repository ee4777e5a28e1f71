// The core's entries for the driver.
#include "interpose/driver/loader.hpp"
#include "interpose/process.hpp"

namespace cmpshim::driver {
namespace {

std::atomic<const Api*> known_api;

}  // namespace

// The config is not fixed yet: a program may set variables up to its first load or call. The driver's functions are
// found now, since a look-up inside a load could deadlock with a library's constructor. So could a lock around this.
bool rewrites(void* driver) {
  if (known_api != nullptr) return true;
  LogLevel level = LogLevel::off;
  try {
    const Config config = load_config(secure_getenv);
    if (!config.rewrites()) return false;
    level = config.log;
    auto made = std::make_unique<const Api>(Api{driver});
    if (const Api* none = nullptr; known_api.compare_exchange_strong(none, made.get())) std::ignore = made.release();
    return true;
  } catch (const std::exception& error) {
    Log(level).warn_of(error);
    return false;
  }
}

const Api* hooked_driver() { return known_api; }

int intercept(const InterceptedCall& intercepted, const Load& load) {
  Process* process = Process::get();
  Loader* loader = process == nullptr ? nullptr : process->loader();
  if (loader == nullptr) return intercepted.pass_on();
  const Loader::Outcome outcome = loader->load(intercepted, load);
  process->session().report.count_load(outcome.counts, outcome.seconds);
  if (outcome.counts != RewriteCounts()) process->note_call();
  return outcome.status;
}

}  // namespace cmpshim::driver
