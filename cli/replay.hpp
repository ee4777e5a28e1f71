// Has the application's own Python make calls under the preload. A tuning result holds for one version of a vendor's
// library, so only that Python can make those that the application will find.
#pragma once

#include <functional>

#include "cli/commands.hpp"
#include "cli/install.hpp"
#include "cli/output.hpp"
#include "shim/config/preset.hpp"

namespace cmpshim::cli {

/// `preset` is a name or a file.
std::vector<Workload> read_preset(const std::string& preset, int compute_capability, const std::string& dtype = "");

/// Takes a problem's number and the answer of cmpshim/_tune/__main__.py. Returns whether to go on.
using Listener = std::function<bool(std::size_t, const Json&)>;

/// Returns what the Python says of itself. Throws if it ends too early.
Json replay(const Options& options, const std::vector<std::string>& problems, Variables variables = {},
            const Listener& listen = {});

}  // namespace cmpshim::cli
