#include "shim/util/log.hpp"

#include <unistd.h>

#include "shim/util/files.hpp"

namespace cmpshim {

void write_to_stderr(const std::string& line) { write_all(STDERR_FILENO, line); }

bool Log::is_new(const std::string& text) {
  const std::lock_guard lock(mutex_);
  return warned_.insert(text).second;
}

void Log::warn(const std::string& text) {
  if (shows(LogLevel::warn) && is_new(text)) write(LogLevel::warn, text);
}

void Log::announce(const std::string& text) {
  if (shows(LogLevel::warn) && is_new(text)) sink_(fmt::format("cmpshim: note: {}\n", text));
}

void Log::warn_of(const std::exception& error) noexcept {
  try {
    warn(fmt::format("{}; the vendor takes such calls", error.what()));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is no way left to say it
  }
}

void Log::write(LogLevel level, const std::string& text) {
  sink_(fmt::format("cmpshim: {}: {}\n", level == LogLevel::warn ? "warning" : name_of(level), text));
}

}  // namespace cmpshim
