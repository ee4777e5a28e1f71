// File access from inside someone else's process: nothing blocks on a pipe, and no descriptor outlives a call.
// Failures throw FileError.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace cmpshim {

/// what() is the cause alone, without the path.
struct FileError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The bytes of a regular file from `offset` on, or nothing if there is no such file.
std::optional<std::string> read_file(const std::filesystem::path& path, std::size_t size_limit, std::size_t offset = 0);

/// Appends in one write, so that lines of several processes do not mix, and first ends a line that was left cut.
/// The file and any new folder are private to the user. A symbolic link in the file's place is refused.
void append_line(const std::filesystem::path& path, std::string_view line);

void replace_contents(const std::filesystem::path& path, std::string_view text);

/// Returns false, with errno set, if not all was written.
bool write_all(int descriptor, std::string_view text);

}  // namespace cmpshim
