#include "shim/store/table_line.hpp"

#include <charconv>
#include <climits>
#include <cmath>
#include <nlohmann/json.hpp>

#include "shim/util/files.hpp"
#include "shim/util/text.hpp"

namespace cmpshim {
namespace {

void check_length(std::string_view text) {
  if (text.size() > kTableLineLimit)
    throw BadValue(fmt::format("the line is longer than the limit of {}", size_text(kTableLineLimit)));
}

/// The parser does not recurse, but a copy of its result would, on the application's stack.
/// Its callback gives the depth too, but makes an array of objects take quadratic time.
void check_depth(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\\') ++at;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    depth += static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}');
    if (depth > kTableNestingLimit) throw BadValue(fmt::format("nested more than {} deep", kTableNestingLimit));
  }
}

nlohmann::ordered_json parse_object(std::string_view text) {
  check_length(text);
  check_depth(text);
  nlohmann::ordered_json line = nlohmann::ordered_json::parse(text, nullptr, false);
  if (!line.is_object()) throw BadValue("not a whole JSON object: " + quote(text));
  return line;
}

/// 0 if it has none.
std::uint64_t format_number(const nlohmann::ordered_json& line) {
  return line.contains("format") && line["format"].is_number_unsigned() ? line["format"].get<std::uint64_t>() : 0;
}

std::string text_field(const nlohmann::ordered_json& line, const char* name) {
  if (!line.contains(name) || !line[name].is_string()) throw BadValue(fmt::format("no \"{}\" text", name));
  return line[name];
}

std::string text_or_empty(const nlohmann::ordered_json& field) {
  return field.is_string() ? field.get<std::string>() : "";
}

TuningResult parse_result(const nlohmann::ordered_json& line) {
  TuningResult result{text_field(line, "use"), {}};
  result.quick = line.contains("effort") && line["effort"] == "quick";
  if (line.contains("generation") && line["generation"].is_number_unsigned())
    result.generation = static_cast<int>(std::min<std::uint64_t>(line["generation"].get<std::uint64_t>(), INT_MAX));
  if (line.contains("projected_us") && line["projected_us"].is_object()) {
    for (const auto& [name, time] : line["projected_us"].items()) {
      if (time.is_number()) result.projected[name] = time;
    }
  }
  if (!line.contains("us")) return result;
  if (!line["us"].is_object()) throw BadValue("\"us\" is not an object");
  for (const auto& [name, time] : line["us"].items()) {
    if (!time.is_number()) throw BadValue(fmt::format("the time of {} is not a number", quote(name)));
    result.microseconds[name] = time;
  }
  return result;
}

void add_times(nlohmann::ordered_json& line, const char* field, const Microseconds& times) {
  for (const auto& [name, time] : times) {
    const double rounded = std::isfinite(time * 100) ? std::round(time * 100) / 100 : time;
    if (std::isfinite(rounded)) line[field][name] = rounded;
  }
}

}  // namespace

bool is_of_newer_format(std::string_view text) {
  constexpr std::string_view kStart = "{\"format\":";
  std::uint64_t format = 0;
  if (text.starts_with(kStart)) std::from_chars(text.data() + kStart.size(), text.data() + text.size(), format);
  if (format != 0 || text.find("\"format\"") == std::string_view::npos) return format > kTableFormat;
  try {
    return format_number(parse_object(text)) > kTableFormat;
  } catch (const BadValue&) {
    return false;
  }
}

TableLine parse_table_line(std::string_view text) {
  const nlohmann::ordered_json object = parse_object(text);
  const std::uint64_t format = format_number(object);
  if (format == 0) throw BadValue("no \"format\" number");
  if (format > kTableFormat) throw BadValue(fmt::format("format {} is newer than this cmpshim", format));
  TableLine line{text_field(object, "key")};
  if (object.contains("problem")) line.problem = text_or_empty(object["problem"]);
  if (object.contains("use")) line.result = parse_result(object);
  if (object.contains("fingerprint")) line.fingerprint = text_or_empty(object["fingerprint"]);
  return line;
}

std::string format_table_line(const TableLine& line) {
  nlohmann::ordered_json json{{"format", kTableFormat}, {"key", line.key}, {"problem", line.problem}};
  if (line.result) {
    json["use"] = line.result->use;
    add_times(json, "us", line.result->microseconds);
    add_times(json, "projected_us", line.result->projected);
    if (line.result->quick) json["effort"] = "quick";
    if (line.result->generation > 0) json["generation"] = line.result->generation;
  }
  if (line.fingerprint) json["fingerprint"] = *line.fingerprint;
  std::string text = json.dump();
  check_length(text);
  return text;
}

}  // namespace cmpshim
