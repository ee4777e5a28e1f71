#include "shim/store/table.hpp"

#include "shim/util/files.hpp"

namespace cmpshim {

Table::Table(const std::filesystem::path& folder, const std::string& fingerprint, Log& log,
             const std::string& inherited)
    : log_(log),
      result_file_(folder.empty() ? folder : folder / (fingerprint + kTableExtension), log),
      record_file_(folder.empty() ? folder : folder / (fingerprint + kRecordExtension), log),
      inherited_(inherited.empty() ? nullptr : std::make_unique<Table>(folder, inherited, log)) {}

bool Table::catch_up(Journal& journal) {
  if (journal.path().empty()) return true;
  try {
    journal.read_new_lines([&](TableLine line) {
      if (&journal == &record_file_) {
        recorded_.insert(std::move(line.key));
      } else {
        results_[line.key] = std::move(*line.result);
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

std::optional<TuningResult> Table::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  if (!results_.contains(key)) catch_up(result_file_);
  if (const auto found = results_.find(key); found != results_.end()) return found->second;
  std::optional<TuningResult> older = inherited_ == nullptr ? std::nullopt : inherited_->find(key);
  if (older) older->quick = true;
  return older;
}

Calibration Table::calibration_for(const std::string& key) {
  const std::lock_guard lock(mutex_);
  return calibrate(key, results_);
}

bool Table::store(const std::string& key, const std::string& problem, const TuningResult& result) {
  const std::lock_guard lock(mutex_);
  const bool may_append = catch_up(result_file_);
  results_[key] = result;
  return may_append && append(result_file_, {key, problem, result});
}

void Table::record(const std::string& key, const std::string& problem) {
  const std::lock_guard lock(mutex_);
  const bool may_append = catch_up(record_file_);
  if (recorded_.insert(key).second && may_append) append(record_file_, {key, problem});
}

}  // namespace cmpshim
