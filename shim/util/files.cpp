#include "shim/util/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "shim/util/held_signals.hpp"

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
    if (!is_open()) return;
    // A child that another thread has forked meanwhile would hold the lock for as long as it lives.
    ::flock(descriptor_, LOCK_UN);
    ::close(descriptor_);
  }

  [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const { return descriptor_; }

  [[nodiscard]] std::size_t regular_size() const {
    struct stat status{};
    if (!is_open() || ::fstat(descriptor_, &status) != 0) throw_errno();
    if (!S_ISREG(status.st_mode)) throw FileError("not a regular file");
    return static_cast<std::size_t>(status.st_size);
  }

  /// Whether a line that starts at `offset` is one of its own.
  [[nodiscard]] bool starts_line(off_t offset) const {
    char before = '\n';
    if (offset > 0 && ::pread(descriptor_, &before, 1, offset - 1) < 0) throw_errno();
    return before == '\n';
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

/// The application's stdout or stderr, if `path` leads to it. Opening that afresh would overwrite their own output.
std::optional<int> own_stream_at(const std::filesystem::path& path) {
  struct stat named{};
  struct stat stream{};
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    if (::stat(path.c_str(), &named) == 0 && ::fstat(descriptor, &stream) == 0 && named.st_dev == stream.st_dev &&
        named.st_ino == stream.st_ino)
      return descriptor;
  }
  return std::nullopt;
}

/// Returns false, having changed nothing, where a new file cannot stand for the old one.
bool replace_by_renaming(const std::filesystem::path& path, Pieces pieces, mode_t new_mode = 0666) {
  struct stat old{};
  const bool exists = ::lstat(path.c_str(), &old) == 0;
  // An empty file has nothing to lose, and whoever made it may be holding it open.
  if (exists && (!S_ISREG(old.st_mode) || old.st_size == 0 || old.st_nlink > 1 || old.st_uid != ::geteuid() ||
                 ::access(path.c_str(), W_OK) != 0))
    return false;
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  const std::filesystem::path draft = path.parent_path() / fmt::format(".cmpshim-{}-{}.tmp", ::getpid(), now);
  const File file(draft, O_WRONLY | O_CREAT | O_EXCL, exists ? 0600 : new_mode);
  if (!file.is_open()) {
    if (errno == ENOSPC || errno == EDQUOT) throw_errno();
    return false;
  }
  if (exists) ::fchmod(file.descriptor(), old.st_mode & 0777);
  const bool written =
      std::ranges::all_of(pieces, [&](std::string_view text) { return write_all(file.descriptor(), text); });
  const int error = errno;
  if (written && ::rename(draft.c_str(), path.c_str()) == 0) return true;
  ::unlink(draft.c_str());
  errno = error;
  if (!written) throw_errno();
  return false;
}

}  // namespace

std::string size_text(std::size_t bytes) {
  return bytes % (1U << 20) == 0 ? fmt::format("{} MiB", bytes >> 20) : fmt::format("{} KiB", bytes >> 10);
}

bool write_all(int descriptor, std::string_view text, int patience_ms) {
  const HeldSignals held;
  while (!text.empty()) {
    errno = 0;
    const ssize_t written = ::write(descriptor, text.data(), text.size());
    if (written > 0) {
      text.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno != EINTR) {
      pollfd room{descriptor, POLLOUT, 0};
      if (errno != EAGAIN || ::poll(&room, 1, patience_ms) == 0) return false;
    }
  }
  return true;
}

std::optional<std::string> read_file(const std::filesystem::path& path, std::size_t size_limit, std::size_t offset) {
  if (path == "/dev/null") return std::string();
  const File file(path, O_RDONLY);
  if (!file.is_open() && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  const std::size_t size = file.regular_size();
  if (size > size_limit) throw FileError("larger than the limit of " + size_text(size_limit));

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

std::string read_named_file(const std::filesystem::path& path, std::size_t size_limit) {
  try {
    if (auto text = read_file(path, size_limit)) return std::move(*text);
    throw FileError("no such file");
  } catch (const FileError& error) {
    throw FileError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

void append_line(const std::filesystem::path& path, std::string_view line, std::size_t size_limit) {
  make_private_folders(path.parent_path());
  const File file(path, O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW, 0600);
  if (!file.is_open() && errno == ELOOP) throw FileError("a symbolic link, which is not followed for writing");
  if (!file.is_open()) throw_errno();
  file.try_to_lock();
  const std::size_t size = file.regular_size();
  const std::string after_cut = fmt::format("\n{}\n", line);
  if (size + after_cut.size() > size_limit) throw FileError("it has reached the limit of " + size_text(size_limit));
  if (file.starts_line(static_cast<off_t>(size))) {
    const std::string_view alone = std::string_view(after_cut).substr(1);
    if (!write_all(file.descriptor(), alone)) throw_errno();
    // A writer that had no lock may have left a cut line since we looked.
    if (file.starts_line(::lseek(file.descriptor(), 0, SEEK_CUR) - std::ssize(alone))) return;
  }
  if (!write_all(file.descriptor(), after_cut)) throw_errno();
}

void try_to_replace(const std::filesystem::path& path, std::string_view text) {
  if (own_stream_at(path)) return;
  std::filesystem::create_directories(path.parent_path());
  replace_by_renaming(path, {text});
}

void replace_private_file(const std::filesystem::path& path, Pieces pieces) {
  make_private_folders(path.parent_path());
  if (!replace_by_renaming(path, pieces, 0600)) throw FileError("it cannot be replaced");
}

SharedBytes part_of(std::shared_ptr<const void> owner, std::string_view part) {
  const auto both = std::make_shared<std::pair<std::shared_ptr<const void>, std::string_view>>(std::move(owner), part);
  return {both, &both->second};
}

SharedBytes map_private_file(const std::filesystem::path& path) {
  const File file(path, O_RDONLY | O_NOFOLLOW);
  struct stat status{};
  if (!file.is_open() || ::fstat(file.descriptor(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return nullptr;
  const auto size = static_cast<std::size_t>(status.st_size);
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (start == MAP_FAILED) return nullptr;
  return part_of(std::shared_ptr<void>(start, [size](void* mapping) { ::munmap(mapping, size); }),
                 {static_cast<const char*>(start), size});
}

void replace_contents(const std::filesystem::path& path, std::string_view text) {
  constexpr int kPatienceMs = 2000;
  if (const auto stream = own_stream_at(path)) {
    if (!write_all(*stream, text, kPatienceMs)) throw_errno();
    return;
  }
  std::error_code ignored;  // opening the file gives the better message
  std::filesystem::create_directories(path.parent_path(), ignored);
  if (replace_by_renaming(path, {text})) return;
  const File file(path, O_WRONLY | O_CREAT, 0666);
  if (!file.is_open() && errno == ENXIO) throw FileError("nothing is reading from it");
  if (!file.is_open()) throw_errno();
  file.try_to_lock();
  if (::ftruncate(file.descriptor(), 0) != 0 && errno != EINVAL) throw_errno();
  if (!write_all(file.descriptor(), text, kPatienceMs)) throw_errno();
}

}  // namespace cmpshim
