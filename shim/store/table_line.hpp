// One line of a table, of the recorded problems or of an export. docs/files.md gives the format.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace cmpshim {

inline constexpr int kTableFormat = 1;
inline constexpr std::size_t kTableSizeLimit = std::size_t{64} << 20;
inline constexpr std::size_t kTableLineLimit = std::size_t{16} << 10;
inline constexpr int kTableNestingLimit = 16;

/// By a candidate's name.
using Microseconds = std::map<std::string, double>;

struct TuningResult {
  std::string use;
  Microseconds microseconds;  ///< of each candidate that was timed, and right
  Microseconds projected{};   ///< what the card's rates predicted for those, and for the vendor
  bool quick = false;         ///< whether full effort should measure it again
  int generation = 0;         ///< of the newest candidate that there was

  bool operator==(const TuningResult&) const = default;
};

struct TableLine {
  std::string key;
  std::string problem;
  std::optional<TuningResult> result;      ///< a recorded problem has none
  std::optional<std::string> fingerprint;  ///< only an exported line has one
};

/// Whether the line claims a later format. That may have other limits, so it need not be one that we could parse.
bool is_of_newer_format(std::string_view text);

/// Both throw BadValue. What one gives, the other reads.
TableLine parse_table_line(std::string_view text);
std::string format_table_line(const TableLine& line);

}  // namespace cmpshim
