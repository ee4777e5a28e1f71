// Runs a program from inside someone else's process, which may have threads, and may reap any child.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace cmpshim {

/// As exec takes them, with a null at the end.
std::vector<char*> pointers_to(const std::vector<std::string>& words);

/// What it writes to stdout, with `changes` to our variables. Nothing if it was killed for taking too long. Throws
/// std::system_error if it cannot be started.
std::optional<std::string> output_of(const std::vector<std::string>& command,
                                     const std::map<std::string, std::string>& changes, double most_seconds);

}  // namespace cmpshim
