#include "shim/config/settings.hpp"

#include <charconv>

#include "shim/util/text.hpp"

namespace cmpshim {
namespace {

bool parse_switch(std::string_view text) {
  const std::string word = folded(text);
  if (word == "true" || word == "1" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "0" || word == "no" || word == "off") return false;
  throw BadValue(fmt::format("{} is not true or false ({})", quote(text), nearest_of(text, names("true", "false"))));
}

double parse_seconds(std::string_view text) {
  text = trimmed(text);
  double seconds = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error == std::errc() && end == text.data() + text.size() && seconds >= 0) return seconds;
  throw BadValue(quote(text) + " is not a number of seconds, 0 or more");
}

std::size_t parse_mebibytes(std::string_view text) {
  text = trimmed(text);
  std::uint32_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error == std::errc() && end == text.data() + text.size()) return std::size_t{count} << 20;
  throw BadValue(quote(text) + " is not a whole number of MiB, 0 or more");
}

std::optional<Card> parse_card(std::string_view text) {
  if (trimmed(text).empty() || folded(text) == "none") return std::nullopt;
  return parse_name<Card>(text);
}

std::vector<std::string> parse_patterns(std::string_view text) {
  std::vector<std::string> patterns = split(text, ", \t\r\n");
  for (const std::string& pattern : patterns) {
    if (!std::ranges::all_of(pattern, [](char c) { return c > ' ' && c <= '~' && c != '"' && c != '\'' && c != '/'; }))
      throw BadValue(quote(pattern) + " is not part of a kernel's name, or of a library's without its folder");
  }
  return patterns;
}

template <class Value>
std::string text_of(const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return std::string(name_of(value));
  } else if constexpr (std::is_same_v<Value, std::optional<Card>>) {
    return value ? text_of(*value) : "none";
  } else if constexpr (std::is_same_v<Value, std::size_t>) {
    return std::to_string(value >> 20);
  } else if constexpr (std::is_same_v<Value, std::vector<std::string>>) {
    return fmt::format("{}", fmt::join(value, ","));
  } else {
    return fmt::format("{}", value);
  }
}

template <auto Member, auto Parse>
constexpr Setting value_setting(std::string_view key, const char* variable) {
  return {key, variable, [](Config& config, std::string_view text, const PathBase&) { config.*Member = Parse(text); },
          [](const Config& config) { return text_of(config.*Member); },
          std::is_same_v<decltype(Parse({})), std::vector<std::string>>};
}

template <auto Member>
constexpr Setting path_setting(std::string_view key, const char* variable) {
  return {
      key, variable,
      [](Config& config, std::string_view text, const PathBase& base) { config.*Member = resolve_path(text, base); },
      [](const Config& config) { return (config.*Member).string(); }};
}

constexpr std::array kSettings{
    value_setting<&Config::mode, parse_name<Mode>>("mode", "CMPSHIM_MODE"),
    value_setting<&Config::precision, parse_name<Precision>>("precision", "CMPSHIM_PRECISION"),
    value_setting<&Config::assume_card, parse_card>("assume_card", "CMPSHIM_ASSUME_CARD"),
    value_setting<&Config::allow_unguarded, parse_switch>("allow_unguarded", "CMPSHIM_ALLOW_UNGUARDED"),
    value_setting<&Config::torch_adapter, parse_switch>("torch_adapter", "CMPSHIM_TORCH_ADAPTER"),
    value_setting<&Config::rewrite, parse_name<Rewrite>>("rewrite", "CMPSHIM_REWRITE"),
    value_setting<&Config::rewrite_exempt, parse_patterns>("rewrite_exempt", "CMPSHIM_REWRITE_EXEMPT"),
    value_setting<&Config::tune_budget, parse_seconds>("tune_budget", "CMPSHIM_TUNE_BUDGET"),
    value_setting<&Config::tune_effort, parse_name<Effort>>("tune_effort", "CMPSHIM_TUNE_EFFORT"),
    value_setting<&Config::scratch_bytes, parse_mebibytes>("scratch_mb", "CMPSHIM_SCRATCH_MB"),
    path_setting<&Config::cache_dir>("cache_dir", "CMPSHIM_CACHE_DIR"),
    value_setting<&Config::log, parse_name<LogLevel>>("log", "CMPSHIM_LOG"),
    path_setting<&Config::report>("report", "CMPSHIM_REPORT"),
};

}  // namespace

std::span<const Setting> settings() { return kSettings; }

std::string_view variable_text(std::string_view value) {
  const std::string_view text = trimmed(value);
  const bool quoted = text.size() >= 2 && text.front() == text.back() && (text.front() == '"' || text.front() == '\'');
  return quoted ? trimmed(text.substr(1, text.size() - 2)) : text;
}

std::filesystem::path resolve_path(std::string_view text, const PathBase& base) {
  text = trimmed(text);
  if (text.empty()) return {};
  if (text.find('\0') != std::string_view::npos) throw BadValue(quote(text) + " holds a zero byte");
  // Each of these would quietly become a folder of that name.
  if (text.starts_with('$') || text.starts_with("%h") || (text.size() > 1 && text[0] == '~' && text[1] != '/'))
    throw BadValue(quote(text) + " is not expanded here; write the whole path, or start it with ~/");
  // So would a curly quote, or another mark that a word processor has put in front.
  for (const std::string_view start : names("\xe2\x80", "\u00a0", "\u00ab", "\u3000", kByteOrderMark)) {
    if (text.starts_with(start)) throw BadValue(quote(text) + " is not a path");
  }
  if (text != "~" && !text.starts_with("~/")) return base.folder / text;
  if (base.home.empty()) throw BadValue(quote(text) + " needs HOME, which is not set to a whole path");
  return base.home.string() + std::string(text.substr(1));
}

}  // namespace cmpshim
