#include "cli/import.hpp"

#include <filesystem>

#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

/// A key or a name that an editor has changed would be stored, and never match anything.
std::string plain_words(const char* field, std::string_view text) {
  if (std::ranges::all_of(trimmed(text), [](unsigned char c) { return c >= ' ' && c <= '~'; }))
    return std::string(trimmed(text));
  throw BadValue(fmt::format("\"{}\" is not plain ASCII: {}", field, quote(text)));
}

}  // namespace

bool is_fingerprint(std::string_view text) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '+';
  };
  return text.starts_with("sm") && text.size() < 200 && std::ranges::count(text, '-') >= 4 &&
         std::ranges::all_of(text, is_allowed);
}

ImportedTables parse_import(std::string_view text, const std::string& source) try {
  const std::string in_name = std::filesystem::path(source).stem();
  ImportedTables tables;
  for_each_line(plain_text(text), [&](std::string_view line_text, std::size_t number) {
    try {
      TableLine line = parse_table_line(line_text);
      if (!line.result) throw BadValue("no \"use\" text");
      line.key = plain_words("key", line.key);
      line.problem = plain_words("problem", line.problem);
      line.result->use = plain_words("use", line.result->use);
      const std::string fingerprint = std::exchange(line.fingerprint, std::nullopt).value_or(in_name);
      if (!is_fingerprint(fingerprint)) throw BadValue("no \"fingerprint\" of a table");
      format_table_line(line);  // it must also fit a line as we write it
      tables[fingerprint][line.key] = line;
      if (tables.size() > kMostImportedTables) throw BadValue(fmt::format("more than {} tables", kMostImportedTables));
    } catch (const BadValue& error) {
      throw BadLine(number, error.what());
    }
  });
  return tables;
} catch (const BadLine& bad) {
  throw BadValue(fmt::format("{}:{}: {}; nothing was imported", source, bad.line, bad.what()));
}

}  // namespace cmpshim::cli
