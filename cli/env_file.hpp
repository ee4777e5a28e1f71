// The variables of a file that a service names in EnvironmentFile=. systemd reads it, and drops in silence, or with a
// line in the journal, what it does not understand. We read it the same way, to name those lines.
#pragma once

#include "shim/config/config.hpp"

namespace cmpshim::cli {

inline constexpr const char* kServiceEnvFile = "/etc/cmpshim/cmpshim.env";

/// Why cmpshim would pass over a variable whose name looks like one of its own; else nothing.
std::optional<std::string> fault_of_variable_name(std::string_view name);

/// The settings that a service gets from this text alone, and its mistakes.
Config parse_env_file(std::string_view text, const std::string& file_name, const std::filesystem::path& home);

}  // namespace cmpshim::cli
