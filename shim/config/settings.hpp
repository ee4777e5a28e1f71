// The plain keys of the config. Files and variables both set them from text, so they accept the same values.
#pragma once

#include <span>

#include "shim/config/config.hpp"

namespace cmpshim {

/// What a path in a setting is relative to.
struct PathBase {
  std::filesystem::path folder;
  std::filesystem::path home;
};

struct Setting {
  std::string_view key;
  const char* variable;
  void (*set)(Config& config, std::string_view text, const PathBase& base);  ///< throws BadValue
  std::string (*get)(const Config& config);                                  ///< as `set` takes it
  bool is_list = false;  ///< a file may give an array, and `set` takes its items with commas between them
};

std::span<const Setting> settings();

/// Without the spaces, the carriage return or the quotes that a shell or Docker has kept from an env file.
std::string_view variable_text(std::string_view value);

/// An absolute path, with a leading "~" expanded. Empty text gives an empty path. Throws BadValue.
std::filesystem::path resolve_path(std::string_view text, const PathBase& base);

}  // namespace cmpshim
