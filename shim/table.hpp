// The verdicts of one fingerprint, kept as append-only JSON Lines. docs/files.md gives the format.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "shim/log.hpp"

namespace cmpshim {

inline constexpr int kTableFormat = 1;

struct Verdict {
  std::string use;
  std::map<std::string, double> microseconds;  ///< of each candidate that was timed, and right
};

inline constexpr std::size_t kTableSizeLimit = std::size_t{64} << 20;

/// One line of a table, or with no verdict, of the recorded problems.
struct TableLine {
  std::string key;
  std::string problem;
  std::optional<Verdict> verdict;
};

/// Throws BadValue.
TableLine parse_table_line(std::string_view text);
std::string format_table_line(const TableLine& line);

/// Whatever goes wrong with the file costs one warning; verdicts then last for this process.
class Table {
 public:
  /// With an empty `folder`, nothing is stored.
  Table(const std::filesystem::path& folder, const std::string& fingerprint, Log& log);

  /// Also sees what other processes have added since the last look.
  std::optional<Verdict> find(const std::string& key);

  /// Returns whether it reached the file.
  bool store(const std::string& key, const std::string& problem, const Verdict& verdict);

  /// Notes a problem for later tuning, once, in a file beside the table.
  void record(const std::string& key, const std::string& problem);

 private:
  /// A file of JSON lines, and how far it has been read.
  struct Journal {
    std::filesystem::path path;
    std::size_t offset = 0;
    std::size_t lines = 0;
    bool damaged = false;
    bool read_only = false;
  };

  template <class Accept>
  void read_new_lines(Journal& journal, Accept accept);
  void read_new_verdicts();
  bool append(Journal& journal, const std::string& line);

  Log& log_;
  std::mutex mutex_;
  Journal verdict_file_;
  Journal record_file_;
  std::map<std::string, Verdict> verdicts_;
  std::set<std::string> recorded_;
};

}  // namespace cmpshim
