#include "cli/tables.hpp"

#include <unistd.h>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "shim/config.hpp"
#include "shim/files.hpp"
#include "shim/text.hpp"

namespace cmpshim::cli {
namespace {

/// It also makes a safe name for a file.
bool is_fingerprint(std::string_view text) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '+';
  };
  return text.starts_with("sm") && text.size() < 200 && std::ranges::count(text, '-') >= 4 &&
         std::ranges::all_of(text, is_allowed);
}

std::string text_of_file(const std::filesystem::path& file) {
  try {
    if (auto text = read_file(file, kTableSizeLimit)) return std::move(*text);
    throw FileError("no such file");
  } catch (const FileError& error) {
    throw FileError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

/// f(line, its number), for each that is not blank.
template <class F>
void for_each_line(std::string_view text, F f) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (!trimmed(line).empty()) f(trimmed(line), number);
  }
}

std::filesystem::path cache_folder() {
  std::filesystem::path folder = load_config(std::getenv).cache_dir;
  if (folder.empty()) throw BadValue("there is no cache folder; set CMPSHIM_CACHE_DIR or HOME");
  return folder;
}

std::string filter_of(const Options& options) { return options.words.empty() ? "" : options.words.front(); }

Json exported(const std::filesystem::path& file, const TableLine& line) {
  Json json = Json::parse(format_table_line(line));
  json["fingerprint"] = file.stem().string();
  return json;
}

std::string read_standard_input() {
  std::string text(kTableSizeLimit + 1, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), stdin));
  if (text.size() > kTableSizeLimit)
    throw FileError(fmt::format("stdin: larger than the limit of {} KiB", kTableSizeLimit / 1024));
  return text;
}

}  // namespace

std::vector<std::filesystem::path> table_files(const std::filesystem::path& folder, std::string_view extension,
                                               std::string_view filter) {
  std::vector<std::filesystem::path> files;
  std::error_code missing;
  for (const auto& file : std::filesystem::directory_iterator(folder, missing)) {
    const std::string name = file.path().stem();
    if (file.path().extension() == extension && is_fingerprint(name) && name.find(filter) != std::string::npos)
      files.push_back(file);
  }
  if (missing && missing != std::errc::no_such_file_or_directory)
    fmt::print(stderr, "cmpshim: warning: {}: {}\n", folder.string(), missing.message());
  std::ranges::sort(files, std::greater(),
                    [&](const auto& file) { return std::filesystem::last_write_time(file, missing); });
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
  bool warned = false;
  for_each_line(text_of_file(file), [&](std::string_view text, std::size_t number) {
    try {
      TableLine line = parse_table_line(text);
      if (!line.verdict && file.extension() == ".jsonl") throw BadValue("no \"use\" text");
      lines[line.key] = line;
    } catch (const BadValue& error) {
      if (!std::exchange(warned, true))
        fmt::print(stderr, "cmpshim: warning: {}:{}: {}; such lines are skipped\n", file.string(), number,
                   error.what());
    }
  });
  return lines;
}

std::vector<TableLine> untuned_lines(const std::filesystem::path& record_file) {
  const auto table = std::filesystem::path(record_file).replace_extension(".jsonl");
  const auto tuned = std::filesystem::exists(table) ? read_lines(table) : std::map<std::string, TableLine>();
  std::vector<TableLine> lines;
  for (const auto& [key, line] : read_lines(record_file)) {
    if (!tuned.contains(key)) lines.push_back(line);
  }
  return lines;
}

int table_list(const Options& options) {
  Json all = Json::array();
  for (const auto& file : table_files(cache_folder(), ".jsonl", filter_of(options))) {
    Rows rows{{"problem", "choice", "its time", "the vendor's"}};
    for (const auto& [key, line] : read_lines(file)) {
      const auto time_of = [&times = line.verdict->microseconds](const std::string& name) {
        return times.contains(name) ? format_microseconds(times.at(name)) : "-";
      };
      rows.push_back({line.problem, line.verdict->use, time_of(line.verdict->use), time_of("vendor")});
      all.push_back(exported(file, line));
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
  for (const char* extension : {".jsonl", ".record"}) {
    for (const auto& file : table_files(cache_folder(), extension, filter_of(options))) {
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
  for (const auto& file : table_files(cache_folder(), ".jsonl")) {
    for (const auto& [key, line] : read_lines(file)) text.append(exported(file, line).dump()).append("\n");
  }
  if (text.empty()) throw BadValue(cache_folder().string() + " holds no choices to export");
  if (options.words.empty() || options.words.front() == "-") {
    fmt::print("{}", text);
    return 0;
  }
  try {
    replace_contents(options.words.front(), text);
  } catch (const FileError& error) {
    throw FileError(fmt::format("{}: {}", options.words.front(), error.what()));
  }
  return 0;
}

int table_import(const Options& options) {
  const std::string& source = options.words.front();
  std::map<std::string, std::map<std::string, TableLine>> tables;
  for_each_line(source == "-" ? read_standard_input() : text_of_file(source), [&](std::string_view text,
                                                                                  std::size_t number) {
    try {
      const TableLine line = parse_table_line(text);
      // A table that was simply copied has its fingerprint in its name.
      const Json named = Json::parse(text).value("fingerprint", Json(std::filesystem::path(source).stem().string()));
      if (!line.verdict) throw BadValue("no \"use\" text");
      if (!named.is_string() || !is_fingerprint(named.get<std::string>()))
        throw BadValue("no \"fingerprint\" of a table");
      tables[named][line.key] = line;
    } catch (const BadValue& error) {
      throw BadValue(fmt::format("{}:{}: {}; nothing was imported", source, number, error.what()));
    }
  });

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
      if (!table.store(key, line.problem, *line.verdict))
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
