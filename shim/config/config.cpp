#include "shim/config/config.hpp"

#include "shim/config/config_file.hpp"
#include "shim/config/config_limits.hpp"
#include "shim/util/files.hpp"
#include "shim/util/text.hpp"

namespace cmpshim {
namespace {

namespace fs = std::filesystem;

std::string_view value_of(const Environment& environment, const char* name) {
  const char* value = environment(name);
  return value == nullptr ? "" : trimmed(value);
}

/// A relative one would make the working folder's files the user's own.
fs::path home_of(const Environment& environment) {
  const fs::path home = value_of(environment, "HOME");
  return home.is_absolute() ? home : fs::path();
}

/// The XDG rule: a relative path in one of these variables is ignored.
fs::path xdg_folder(const Environment& environment, const char* name, const fs::path& home, const char* in_home) {
  const fs::path given = value_of(environment, name);
  if (given.is_absolute()) return given / "cmpshim";
  return home.empty() ? fs::path() : home / in_home / "cmpshim";
}

fs::path default_cache_dir(const Environment& environment, const fs::path& home) {
  // systemd joins several CacheDirectory= entries with colons.
  const std::string_view systemd = value_of(environment, "CACHE_DIRECTORY");
  if (systemd.starts_with('/')) return systemd.substr(0, systemd.find(':'));
  return xdg_folder(environment, "XDG_CACHE_HOME", home, ".cache");
}

void apply_file(Config& config, const fs::path& path, const fs::path& home, bool must_exist) {
  try {
    if (const auto text = read_file(path, kConfigSizeLimit)) {
      config.files.push_back(path);
      apply_config_text(config, *text, path.string(), {path.parent_path(), home});
    } else if (must_exist) {
      throw FileError("no such file");
    }
  } catch (const FileError& error) {
    config.problems.push_back(fmt::format("{}: {}; the file is ignored", path.string(), error.what()));
  }
}

template <class Apply>
void apply_variable(Config& config, const Environment& environment, const char* name, Apply apply) {
  const std::string_view text = variable_text(value_of(environment, name));
  try {
    if (!text.empty()) apply(text);
  } catch (const BadValue& error) {
    config.problems.push_back(fmt::format("{}: {}; the variable is ignored", name, error.what()));
  }
}

}  // namespace

Config load_config_file(const Environment& environment, const fs::path& file) {
  Config config;
  apply_file(config, file, home_of(environment), true);
  return config;
}

Config load_config(const Environment& environment, const fs::path& system_file) {
  std::error_code no_working_folder;
  const PathBase base{fs::current_path(no_working_folder), home_of(environment)};
  Config config;

  std::vector<fs::path> files{system_file};
  if (const fs::path folder = xdg_folder(environment, "XDG_CONFIG_HOME", base.home, ".config"); !folder.empty()) {
    files.push_back(folder / "config.toml");
  }
  fs::path named;
  apply_variable(config, environment, "CMPSHIM_CONFIG", [&](auto text) { named = resolve_path(text, base); });
  for (const fs::path& file : files) {
    if (file != named) apply_file(config, file, base.home, false);
  }
  if (!named.empty()) apply_file(config, named, base.home, true);

  for (const Setting& setting : settings()) {
    apply_variable(config, environment, setting.variable, [&](auto text) {
      setting.set(config, text, base);
      config.sources[std::string(setting.key)] = setting.variable;
    });
  }
  if (config.cache_dir.empty()) config.cache_dir = default_cache_dir(environment, base.home);
  return config;
}

}  // namespace cmpshim
