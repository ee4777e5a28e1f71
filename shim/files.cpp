#include "shim/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

namespace cmpshim {
namespace {

[[noreturn]] void throw_errno() { throw FileError(std::generic_category().message(errno)); }

class File {
 public:
  File(const std::filesystem::path& path, int flags, mode_t mode = 0)
      : descriptor_(::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, mode)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (is_open()) ::close(descriptor_);
  }

  [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const { return descriptor_; }

  [[nodiscard]] std::size_t regular_size() const {
    struct stat status{};
    if (!is_open() || ::fstat(descriptor_, &status) != 0) throw_errno();
    if (!S_ISREG(status.st_mode)) throw FileError("not a regular file");
    return static_cast<std::size_t>(status.st_size);
  }

  /// Keeps another writer's line from looking cut while it is being written. A stopped process could hold the lock
  /// for ever, so after a short wait we go on without it; that risks only a blank line.
  void try_to_lock() const {
    for (int attempt = 0; attempt < 100; ++attempt) {
      if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

 private:
  int descriptor_;
};

void make_private_folders(const std::filesystem::path& folder) {
  std::filesystem::path so_far;
  for (const auto& part : folder) {
    so_far /= part;
    if (::access(so_far.c_str(), F_OK) != 0 && ::mkdir(so_far.c_str(), 0700) != 0 && errno != EEXIST) throw_errno();
  }
}

}  // namespace

bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(descriptor, text.data(), text.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) text.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

std::optional<std::string> read_file(const std::filesystem::path& path, std::size_t size_limit, std::size_t offset) {
  if (path == "/dev/null") return std::string();
  const File file(path, O_RDONLY);
  if (!file.is_open() && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  const std::size_t size = file.regular_size();
  if (size > size_limit) throw FileError(fmt::format("larger than the limit of {} KiB", size_limit / 1024));

  std::string text(size > offset ? size - offset : 0, '\0');
  std::size_t done = 0;
  while (done < text.size()) {
    const ssize_t got = ::pread(file.descriptor(), &text[done], text.size() - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) throw_errno();
    if (got > 0) done += static_cast<std::size_t>(got);
  }
  text.resize(done);
  return text;
}

void append_line(const std::filesystem::path& path, std::string_view line) {
  make_private_folders(path.parent_path());
  const File file(path, O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW, 0600);
  if (!file.is_open()) throw_errno();
  file.try_to_lock();
  const std::size_t size = file.regular_size();
  char last = '\n';
  if (size > 0 && ::pread(file.descriptor(), &last, 1, static_cast<off_t>(size - 1)) < 0) throw_errno();
  if (!write_all(file.descriptor(), fmt::format("{}{}\n", last == '\n' ? "" : "\n", line))) throw_errno();
}

void replace_contents(const std::filesystem::path& path, std::string_view text) {
  std::error_code ignored;  // opening the file gives the better message
  std::filesystem::create_directories(path.parent_path(), ignored);
  const File file(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
  if (!file.is_open() || !write_all(file.descriptor(), text)) throw_errno();
}

}  // namespace cmpshim
