// Has the application's own Python make calls under the preload. A verdict holds for one version of a vendor's library,
// so only that Python can make those that the application will find.
#pragma once

#include <functional>

#include "cli/commands.hpp"
#include "cli/install.hpp"
#include "cli/output.hpp"

namespace cmpshim::cli {

/// A row of a preset, for one type.
struct Workload {
  std::string name;
  std::string problem;
};

/// `preset` is a name or a file. A row's types are apart by spaces; "a/b" is a below compute capability 8.0, and else
/// b.
std::vector<Workload> read_preset(const std::string& preset, int compute_capability, const std::string& dtype = "");

/// Takes a problem's number and the answer of cmpshim/_replay/__main__.py. Returns whether to go on.
using Listener = std::function<bool(std::size_t, const Json&)>;

/// Returns what the Python says of itself. Throws if it ends too early.
Json replay(const Options& options, const std::vector<std::string>& problems, Variables variables = {},
            const Listener& listen = {});

}  // namespace cmpshim::cli
