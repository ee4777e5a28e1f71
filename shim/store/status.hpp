// Keeps a process's report on disk while it runs: for `cmpshim status`, and for when a signal ends it. The signals are
// the application's, so a thread does this ahead of time. docs/files.md describes the files.
#pragma once

#include "shim/store/report.hpp"

namespace cmpshim {

inline constexpr const char* kStatusFolder = "status";

/// The name of a running process's status file, which no later process of that id shares. Empty if there is none.
std::string status_file_name(int process_id);

/// Whether the process that wrote this status file is running.
bool is_running(const std::filesystem::path& status_file);

/// Newest first. Throws std::filesystem::filesystem_error if the folder exists, and cannot be read.
std::vector<std::filesystem::path> status_files(const std::filesystem::path& cache_dir);

class StatusWriter {
 public:
  StatusWriter(const Config& config, const Report& report, Log& log) : config_(config), report_(report), log_(log) {}

  /// Starts the thread, which takes no signal and is never joined: this object must last as long as the process.
  void start() noexcept;

  /// Writes, if anything has changed.
  void update();

  /// For a normal exit. It removes the status file, and nothing is written afterwards.
  void finish();

 private:
  void write_status();

  const Config& config_;
  const Report& report_;
  Log& log_;
  std::atomic<bool> finished_ = false;
  std::mutex mutex_;
  std::string written_;
  std::filesystem::path file_;  ///< empty until it is first written
};

}  // namespace cmpshim
