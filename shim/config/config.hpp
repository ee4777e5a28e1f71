// The settings, from their layers. docs/configuration.md is the reference.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shim/config/pin.hpp"
#include "shim/hardware/cards.hpp"
#include "shim/util/log.hpp"

namespace cmpshim {

enum class Mode : std::uint8_t { automatic, frozen, record, vendor, custom };

template <>
inline constexpr auto kNames<Mode> = names("auto", "frozen", "record", "vendor", "custom");

/// `quick` times few kernels, on a slice of a long call. `full` times every contender on the whole call.
enum class Effort : std::uint8_t { quick, full };

template <>
inline constexpr auto kNames<Effort> = names("quick", "full");

enum class Rewrite : std::uint8_t { automatic, off };

template <>
inline constexpr auto kNames<Rewrite> = names("auto", "off");

struct Config {
  Mode mode = Mode::automatic;
  Precision precision = Precision::balanced;
  std::optional<Card> assume_card;
  bool allow_unguarded = false;
  bool torch_adapter = true;
  double tune_budget = 120;
  Effort tune_effort = Effort::quick;
  std::size_t scratch_bytes = std::size_t{128} << 20;
  std::filesystem::path cache_dir;  ///< empty if there is nowhere to keep a table
  LogLevel log = LogLevel::warn;
  std::filesystem::path report;
  Rewrite rewrite = Rewrite::automatic;
  std::vector<std::string> rewrite_exempt;
  std::vector<Pin> pins;  ///< a later layer's come first

  std::vector<std::filesystem::path> files;    ///< those that were read, in order
  std::map<std::string, std::string> sources;  ///< for each key that was set: file and line, or the variable

  /// What was wrong and has been ignored, each with its place. They wait here because the log level is a setting too.
  std::vector<std::string> problems;

  [[nodiscard]] bool rewrites() const { return rewrite == Rewrite::automatic && mode != Mode::vendor; }
};

/// The value of a variable, or null.
using Environment = std::function<const char*(const char* name)>;

/// One file alone, which must exist.
Config load_config_file(const Environment& environment, const std::filesystem::path& file);

Config load_config(const Environment& environment,
                   const std::filesystem::path& system_file = "/etc/cmpshim/config.toml");

}  // namespace cmpshim
