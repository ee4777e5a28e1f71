// One TOML layer of the config.
#pragma once

#include "shim/config/settings.hpp"

namespace cmpshim {

/// Applies what is right in `text`, and adds what is wrong to `config.problems`.
void apply_config_text(Config& config, const std::string& text, const std::string& file_name, const PathBase& base);

}  // namespace cmpshim
