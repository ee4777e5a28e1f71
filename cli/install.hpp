// Where this install's parts are, and how a program gets to load them.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "interpose/services.hpp"

namespace cmpshim::cli {

using Variables = std::map<std::string, std::string>;

/// The folder of this command, with no symbolic link. The libraries and python/ lie beside it.
std::filesystem::path install_folder();

/// Loads the core library at the first call. Throws if it is missing, or of another build.
const CoreServices& core();

/// What makes the loader preload this install. LD_PRELOAD cannot hold a space, but LD_LIBRARY_PATH can.
Variables preload_variables();

/// The same, in front of what this process's variables already hold, less any other entry for cmpshim.
Variables with_preload();

std::string shell_quoted(const std::string& text);

/// As NAME=value words for a shell.
std::string shell_assignments(const Variables& variables);

}  // namespace cmpshim::cli
