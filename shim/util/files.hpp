// File access from inside someone else's process: nothing waits long for a pipe or a lock, no write raises a signal,
// and no descriptor outlives a call. Failures throw FileError.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace cmpshim {

/// Of a file's contents, in order.
using Pieces = std::initializer_list<std::string_view>;

/// what() is the cause alone, without the path.
struct FileError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Such as "256 KiB" or "64 MiB".
std::string size_text(std::size_t bytes);

/// The bytes of a regular file from `offset` on, or nothing if there is no such file.
std::optional<std::string> read_file(const std::filesystem::path& path, std::size_t size_limit, std::size_t offset = 0);

/// For a file that must be there. A failure's message begins with the path.
std::string read_named_file(const std::filesystem::path& path, std::size_t size_limit);

/// Appends in one write, so that lines of several processes do not mix, and first ends a line that was left cut.
/// The file and any new folder are private to the user. A symbolic link in the file's place is refused.
void append_line(const std::filesystem::path& path, std::string_view line, std::size_t size_limit);

/// For a path that the user has named. A file of theirs is replaced whole or not at all. A link, a device, a pipe or an
/// empty file is written through.
void replace_contents(const std::filesystem::path& path, std::string_view text);

/// The same, but it changes nothing where it would have to write through.
void try_to_replace(const std::filesystem::path& path, std::string_view text);

/// Replaces a file of ours whole, or not at all. It and any new folder are private to the user.
void replace_private_file(const std::filesystem::path& path, Pieces pieces);

/// Bytes that last as long as this does.
using SharedBytes = std::shared_ptr<const std::string_view>;

/// `part` of what `owner` holds.
SharedBytes part_of(std::shared_ptr<const void> owner, std::string_view part);

/// Maps such a file. Null if it is missing or empty, or if another user could have written it.
SharedBytes map_private_file(const std::filesystem::path& path);

/// Returns false, with errno set, if not all was written. It waits `patience_ms` each time that a pipe is full.
bool write_all(int descriptor, std::string_view text, int patience_ms = 0);

}  // namespace cmpshim
