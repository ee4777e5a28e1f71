// Standing beside a program as if we were not there.
#pragma once

#include "cli/child.hpp"

namespace cmpshim::cli {

/// Gives the program each signal that was sent to us alone. Returns its status as waitpid has it, with signals blocked.
int run_with_signals_passed_on(const std::vector<std::string>& command, const Variables& variables);

/// Dies of the signal that `status` names, or else returns its exit status.
int end_as(int status);

}  // namespace cmpshim::cli
