// Messages for the user. They go to stderr: stdout belongs to the application.
#pragma once

#include <fmt/format.h>

#include <functional>
#include <mutex>
#include <set>
#include <string>

#include "shim/types.hpp"

namespace cmpshim {

enum class LogLevel : std::uint8_t { off, warn, info, debug };

template <>
inline constexpr auto kNames<LogLevel> = names("off", "warn", "info", "debug");

void write_to_stderr(const std::string& line);

class Log {
 public:
  using Sink = std::function<void(const std::string& line)>;

  explicit Log(LogLevel level, Sink sink = write_to_stderr) : level_(level), sink_(std::move(sink)) {}

  [[nodiscard]] bool shows(LogLevel level) const { return level <= level_; }

  /// Says each distinct text once, so a text should name a cause and not one call.
  void warn(const std::string& text);

  /// The same for what is no fault, but which the user should see.
  void announce(const std::string& text);

  /// For the last handler before the application's code, where even the warning may find no memory.
  void warn_of(const std::exception& error) noexcept;

  template <class... Args>
  void note(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
    if (shows(level)) write(level, fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  void write(LogLevel level, const std::string& text);
  bool is_new(const std::string& text);

  LogLevel level_;
  Sink sink_;
  std::mutex mutex_;
  std::set<std::string> warned_;
};

}  // namespace cmpshim
