// The core's entries for the driver.
#include "interpose/driver/loader.hpp"
#include "interpose/process.hpp"

namespace cmpshim::driver {

bool rewrites(void* driver) {
  // Otherwise the config is not fixed yet: a program may set variables up to its first call.
  try {
    static std::atomic<bool> is_on;
    is_on = is_on || load_config(secure_getenv).rewrites();
    if (!is_on) return false;
  } catch (const std::exception&) {
    return false;
  }
  Process* process = Process::get();
  return process != nullptr && process->loader(driver) != nullptr;
}

int intercept(const InterceptedCall& intercepted, const Load& load) {
  Process* process = Process::get();
  Loader* loader = process == nullptr ? nullptr : process->loader(intercepted.library);
  if (loader == nullptr) return intercepted.pass_on();
  const Loader::Outcome outcome = loader->load(intercepted, load);
  process->session().report.count_load(outcome.counts, outcome.seconds);
  if (outcome.counts != RewriteCounts()) process->note_call();
  return outcome.status;
}

}  // namespace cmpshim::driver
