#include "shim/table.hpp"

#include "shim/files.hpp"

namespace cmpshim {

Table::Table(const std::filesystem::path& folder, const std::string& fingerprint, Log& log)
    : log_(log),
      verdict_file_(folder.empty() ? folder : folder / (fingerprint + kTableExtension), log),
      record_file_(folder.empty() ? folder : folder / (fingerprint + kRecordExtension), log) {}

bool Table::catch_up(Journal& journal) {
  if (journal.path().empty()) return true;
  try {
    journal.read_new_lines([&](TableLine line) {
      if (&journal == &record_file_) {
        recorded_.insert(std::move(line.key));
      } else {
        verdicts_[line.key] = std::move(*line.verdict);
      }
    });
    return !journal.holds_newer_format();
  } catch (const FileError& error) {
    log_.warn(fmt::format("{}: {}; choices will not be kept", journal.path().string(), error.what()));
    return false;
  }
}

bool Table::append(const Journal& journal, const TableLine& line) {
  if (journal.path().empty()) {
    log_.warn("no cache folder, so choices will not be kept; set CMPSHIM_CACHE_DIR or HOME");
    return false;
  }
  try {
    append_line(journal.path(), format_table_line(line), kTableSizeLimit);
    return true;
  } catch (const std::runtime_error& error) {
    log_.warn(fmt::format("{}: {}; choices will not be kept", journal.path().string(), error.what()));
    return false;
  }
}

std::optional<Verdict> Table::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  if (!verdicts_.contains(key)) catch_up(verdict_file_);
  const auto found = verdicts_.find(key);
  return found == verdicts_.end() ? std::nullopt : std::optional(found->second);
}

Calibration Table::calibration_for(const std::string& key) {
  const std::lock_guard lock(mutex_);
  return calibrate(key, verdicts_);
}

bool Table::store(const std::string& key, const std::string& problem, const Verdict& verdict) {
  const std::lock_guard lock(mutex_);
  const bool may_append = catch_up(verdict_file_);
  verdicts_[key] = verdict;
  return may_append && append(verdict_file_, {key, problem, verdict});
}

void Table::record(const std::string& key, const std::string& problem) {
  const std::lock_guard lock(mutex_);
  const bool may_append = catch_up(record_file_);
  if (recorded_.insert(key).second && may_append) append(record_file_, {key, problem});
}

}  // namespace cmpshim
