// The files of the cache folder.
#pragma once

#include "shim/store/table.hpp"

namespace cmpshim::cli {

/// Those that are named for a fingerprint which holds `filter`, newest first.
std::vector<std::filesystem::path> table_files(const std::filesystem::path& folder, std::string_view extension,
                                               std::string_view filter = "");

/// Whether it can be written, or made.
bool is_writable(const std::filesystem::path& folder);

/// The last line of each key. It warns of lines that it cannot read, and throws FileError.
std::map<std::string, TableLine> read_lines(const std::filesystem::path& file);

/// The recorded problems that the table beside their file still lacks.
std::vector<TableLine> untuned_lines(const std::filesystem::path& record_file);

/// The same, without those that have since been tuned for another version of our kernels.
std::size_t count_unanswered(const std::filesystem::path& record_file);

}  // namespace cmpshim::cli
