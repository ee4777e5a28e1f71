// The core's entries for the driver.
#include "interpose/driver/loader.hpp"
#include "interpose/process.hpp"

namespace cmpshim::driver {

bool rewrites(void* driver) {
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
