#include "cli/tables.hpp"

#include <unistd.h>

#include "cli/commands.hpp"
#include "cli/import.hpp"
#include "cli/output.hpp"
#include "shim/config/config.hpp"
#include "shim/util/files.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

bool holds_newer_format(const std::filesystem::path& file) {
  Log quiet(LogLevel::off);
  Journal journal(file, quiet);
  try {
    journal.read_new_lines([](const TableLine&) {});
  } catch (const FileError&) {
    return false;
  }
  return journal.holds_newer_format();
}

std::filesystem::path cache_folder() {
  std::filesystem::path folder = load_config(std::getenv).cache_dir;
  if (folder.empty()) throw BadValue("there is no cache folder; set CMPSHIM_CACHE_DIR or HOME");
  return folder;
}

std::string filter_of(const Options& options) { return options.words.empty() ? "" : options.words.front(); }

std::string exported(const std::filesystem::path& file, TableLine line) {
  line.fingerprint = file.stem().string();
  return format_table_line(line);
}

std::string read_standard_input() {
  std::string text;
  std::array<char, 1 << 16> piece{};
  while (const std::size_t got = std::fread(piece.data(), 1, piece.size(), stdin)) {
    if (text.size() + got > kTableSizeLimit)
      throw FileError("stdin: larger than the limit of " + size_text(kTableSizeLimit));
    text.append(piece.data(), got);
  }
  if (std::ferror(stdin) != 0) throw std::system_error(errno, std::generic_category(), "stdin");
  return text;
}

void refuse_to_overwrite_a_table(const std::filesystem::path& target) {
  std::error_code missing;
  for (const char* extension : {kTableExtension, kRecordExtension}) {
    for (const auto& file : table_files(cache_folder(), extension)) {
      if (std::filesystem::equivalent(file, target, missing))
        throw FileError("it is one of the tables; name another file");
    }
  }
}

}  // namespace

std::vector<std::filesystem::path> table_files(const std::filesystem::path& folder, std::string_view extension,
                                               std::string_view filter) {
  // Each time is read once, since another process may write while they are sorted.
  std::multimap<std::filesystem::file_time_type, std::filesystem::path, std::greater<>> by_time;
  std::error_code missing;
  for (const auto& file : std::filesystem::directory_iterator(folder, missing)) {
    const std::string name = file.path().stem();
    std::error_code gone;
    if (file.path().extension() == extension && is_fingerprint(name) && name.find(filter) != std::string::npos)
      by_time.emplace(file.last_write_time(gone), file);
  }
  if (missing && missing != std::errc::no_such_file_or_directory)
    fmt::print(stderr, "cmpshim: warning: {}: {}\n", folder.string(), missing.message());
  std::vector<std::filesystem::path> files;
  files.reserve(by_time.size());
  for (const auto& [time, file] : by_time) files.push_back(file);
  return files;
}

bool is_writable(const std::filesystem::path& folder) {
  std::filesystem::path existing = folder;
  while (existing.has_relative_path() && access(existing.c_str(), F_OK) != 0) existing = existing.parent_path();
  std::error_code ignored;
  return std::filesystem::is_directory(existing, ignored) && access(existing.c_str(), W_OK) == 0;
}

std::map<std::string, TableLine> read_lines(const std::filesystem::path& file) {
  std::map<std::string, TableLine> lines;
  Log log(LogLevel::warn);
  try {
    Journal(file, log).read_new_lines([&](const TableLine& line) { lines[line.key] = line; });
  } catch (const FileError& error) {
    throw FileError(fmt::format("{}: {}", file.string(), error.what()));
  }
  return lines;
}

std::vector<TableLine> untuned_lines(const std::filesystem::path& record_file) {
  const auto tuned = read_lines(std::filesystem::path(record_file).replace_extension(kTableExtension));
  std::vector<TableLine> lines;
  for (const auto& [key, line] : read_lines(record_file)) {
    if (!tuned.contains(key)) lines.push_back(line);
  }
  return lines;
}

std::size_t count_unanswered(const std::filesystem::path& record_file) {
  std::vector<TableLine> lines = untuned_lines(record_file);
  const std::string name = record_file.stem();
  std::error_code gone;
  for (const auto& table :
       table_files(record_file.parent_path(), kTableExtension, name.substr(0, name.rfind('-') + 1))) {
    if (last_write_time(table, gone) < last_write_time(record_file, gone) || table.stem() == name) continue;
    const auto tuned = read_lines(table);
    std::erase_if(lines, [&](const TableLine& line) { return tuned.contains(line.key); });
  }
  return lines.size();
}

int table_list(const Options& options) {
  Json all = Json::array();
  for (const auto& file : table_files(cache_folder(), kTableExtension, filter_of(options))) {
    Rows rows{{"problem", "choice", "its time", "the vendor's"}};
    for (const auto& [key, line] : read_lines(file)) {
      const auto time_of = [&times = line.result->microseconds](const std::string& name) {
        return times.contains(name) ? format_microseconds(times.at(name)) : "-";
      };
      rows.push_back({line.problem, line.result->use, time_of(line.result->use), time_of("vendor")});
      all.push_back(Json::parse(exported(file, line)));
    }
    if (options.json) continue;
    fmt::print("{}\n", file.string());
    print_columns(rows, "  ");
  }
  if (options.json) return print_json(all);
  if (all.empty()) fmt::print("{} holds no such choices.\n", cache_folder().string());
  return 0;
}

int table_clear(const Options& options) {
  Json removed = Json::array();
  for (const char* extension : {kTableExtension, kRecordExtension}) {
    for (const auto& file : table_files(cache_folder(), extension, filter_of(options))) {
      if (holds_newer_format(file)) {
        fmt::print(stderr, "cmpshim: warning: {}: its format is newer than this cmpshim; the file is left as it is\n",
                   file.string());
        continue;
      }
      std::filesystem::remove(file);
      removed.push_back(file.string());
    }
  }
  if (options.json) return print_json({{"removed", removed}});
  fmt::print("Files removed from {}: {}.\n", cache_folder().string(), removed.size());
  return 0;
}

int table_export(const Options& options) {
  std::string text;
  for (const auto& file : table_files(cache_folder(), kTableExtension)) {
    for (const auto& [key, line] : read_lines(file)) text.append(exported(file, line)).append("\n");
  }
  if (text.empty()) throw BadValue(cache_folder().string() + " holds no choices to export");
  if (options.words.empty() || options.words.front() == "-") {
    fmt::print("{}", text);
    return 0;
  }
  try {
    refuse_to_overwrite_a_table(options.words.front());
    replace_contents(options.words.front(), text);
  } catch (const FileError& error) {
    throw FileError(fmt::format("{}: {}", options.words.front(), error.what()));
  }
  return 0;
}

int table_import(const Options& options) {
  const std::string& source = options.words.front();
  const ImportedTables tables =
      parse_import(source == "-" ? read_standard_input() : read_named_file(source, kTableSizeLimit), source);

  // What was measured here is worth more than what was measured elsewhere.
  int added = 0;
  int kept = 0;
  for (const auto& [fingerprint, lines] : tables) {
    Log log(LogLevel::warn);
    Table table(cache_folder(), fingerprint, log);
    for (const auto& [key, line] : lines) {
      if (table.find(key)) {
        ++kept;
        continue;
      }
      if (!table.store(key, line.problem, *line.result))
        throw FileError(fmt::format("{}.jsonl was not written; {} choices were added",
                                    (cache_folder() / fingerprint).string(), added));
      ++added;
    }
  }
  if (options.json) return print_json({{"added", added}, {"kept", kept}});
  fmt::print("Choices added: {}. Already known, and kept as they were: {}.\n", added, kept);
  return 0;
}

}  // namespace cmpshim::cli
