// The tuning results of one fingerprint, kept as append-only JSON Lines. docs/files.md gives the format.
#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "shim/store/journal.hpp"
#include "shim/store/neighbours.hpp"

namespace cmpshim {

/// Whatever goes wrong with the file costs one warning; tuning results then last for this process.
class Table {
 public:
  /// With an empty `folder`, nothing is stored. The table named `inherited` is only read. It answers for the keys that
  /// this one lacks, as a quick tuning would.
  Table(const std::filesystem::path& folder, const std::string& fingerprint, Log& log,
        const std::string& inherited = "");

  /// Also sees what other processes have added since the last look.
  std::optional<TuningResult> find(const std::string& key);

  /// What the tuning results that have been read say of a key that has none.
  Calibration calibration_for(const std::string& key);

  /// Returns whether it reached the file.
  bool store(const std::string& key, const std::string& problem, const TuningResult& result);

  /// Notes a problem for later tuning, once, in a file beside the table.
  void record(const std::string& key, const std::string& problem);

 private:
  /// Returns whether the file may be appended to.
  bool catch_up(Journal& journal);
  bool append(const Journal& journal, const TableLine& line);

  Log& log_;
  std::mutex mutex_;
  Journal result_file_;
  Journal record_file_;
  std::map<std::string, TuningResult> results_;
  std::set<std::string> recorded_;
  std::unique_ptr<Table> inherited_;
};

}  // namespace cmpshim
