// Reads what `cmpshim table import` is given.
#pragma once

#include "shim/store/table_line.hpp"

namespace cmpshim::cli {

inline constexpr std::size_t kMostImportedTables = 1000;

/// It also makes a safe name for a file.
bool is_fingerprint(std::string_view text);

/// The last line of each key, by fingerprint and key.
using ImportedTables = std::map<std::string, std::map<std::string, TableLine>>;

/// A line with no fingerprint has the one in the name of `source`. Throws BadValue, with the place, at the first fault.
ImportedTables parse_import(std::string_view text, const std::string& source);

}  // namespace cmpshim::cli
