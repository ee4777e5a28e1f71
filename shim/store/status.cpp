#include "shim/store/status.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>

#include "shim/util/files.hpp"

namespace cmpshim {
namespace {

/// Of processes that were killed, the status files of so many are kept.
constexpr int kKeptEnded = 4;

void remove_old_status_files(const std::filesystem::path& cache_dir) {
  int ended = 0;
  std::error_code ignored;
  for (const std::filesystem::path& file : status_files(cache_dir)) {
    if (!is_running(file) && ++ended > kKeptEnded) std::filesystem::remove(file, ignored);
  }
}

}  // namespace

std::string status_file_name(int process_id) {
  // After the program's name, which may hold anything, come its state and, 19 fields on, the time of its start.
  constexpr int kStartAfterState = 19;
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process_id)), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string state;
  std::string start;
  fields >> state;
  for (int field = 0; field < kStartAfterState; ++field) fields >> start;
  return !fields || state == "Z" ? "" : fmt::format("{}-{}.json", process_id, start);
}

bool is_running(const std::filesystem::path& status_file) {
  const std::string name = status_file.filename();
  return name == status_file_name(static_cast<int>(std::strtol(name.c_str(), nullptr, 10)));
}

std::vector<std::filesystem::path> status_files(const std::filesystem::path& cache_dir) {
  if (cache_dir.empty() || !std::filesystem::exists(cache_dir / kStatusFolder)) return {};
  std::multimap<std::filesystem::file_time_type, std::filesystem::path, std::greater<>> by_time;
  for (const auto& entry : std::filesystem::directory_iterator(cache_dir / kStatusFolder)) {
    std::error_code gone;
    const auto time = entry.last_write_time(gone);
    if (!gone && entry.path().extension() == ".json") by_time.emplace(time, entry.path());
  }
  std::vector<std::filesystem::path> files;
  files.reserve(by_time.size());
  for (const auto& entry : by_time) files.push_back(entry.second);
  return files;
}

void StatusWriter::start() noexcept {
  if (config_.cache_dir.empty() && config_.report.empty()) return;
  const auto run = [](void* self) -> void* {
    using Clock = std::chrono::steady_clock;
    auto& writer = *static_cast<StatusWriter*>(self);
    pthread_setname_np(pthread_self(), "cmpshim status");
    // However long the report grows, it takes no more than a hundredth of a core.
    for (Clock::duration pause = std::chrono::seconds(1); !writer.finished_;) {
      std::this_thread::sleep_for(pause);
      const auto start = Clock::now();
      writer.update();
      pause =
          std::clamp<Clock::duration>(100 * (Clock::now() - start), std::chrono::seconds(2), std::chrono::minutes(1));
    }
    return nullptr;
  };
  // A thread begins with its maker's mask.
  sigset_t all{};
  sigset_t before{};
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  if (pthread_t thread{}; pthread_create(&thread, nullptr, run, this) == 0) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void StatusWriter::write_status() {
  if (config_.cache_dir.empty()) return;
  const bool is_first = file_.empty();
  if (is_first) file_ = config_.cache_dir / kStatusFolder / status_file_name(::getpid());
  replace_private_file(file_, {report_.json(config_, Report::Detail::brief)});
  if (is_first) remove_old_status_files(config_.cache_dir);
}

void StatusWriter::update() {
  const std::lock_guard lock(mutex_);
  if (finished_ || !report_.has_calls()) return;
  const auto attempt = [&](const char* what, const auto& write) {
    try {
      write();
    } catch (const std::runtime_error& error) {
      log_.note(LogLevel::debug, "the {} was not written: {}", what, error.what());
    }
  };
  try {
    std::string summary = report_.json(config_, Report::Detail::summary);
    if (summary == written_) return;
    written_ = std::move(summary);
    attempt("status", [&] { write_status(); });
    // A pipe or a stream gets one report, at the exit.
    if (!config_.report.empty())
      attempt("report", [&] { try_to_replace(report_path(config_), report_.json(config_)); });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): with no memory, the next change tries again
  }
}

void StatusWriter::finish() {
  constexpr double kLongestWait = 2;
  finished_ = true;
  std::unique_lock lock(mutex_, std::defer_lock);
  if (wait_until([&] { return lock.try_lock(); }, kLongestWait) && !file_.empty()) ::unlink(file_.c_str());
}

}  // namespace cmpshim
