#include "shim/settings.hpp"

#include <charconv>

#include "shim/text.hpp"

namespace cmpshim {
namespace {

bool parse_switch(std::string_view text) {
  const std::string word = folded(text);
  if (word == "true" || word == "1" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "0" || word == "no" || word == "off") return false;
  throw BadValue(quote(text) + " is not true or false");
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

template <auto Member, auto Parse>
void set_value(Config& config, std::string_view text, const PathBase& /*base*/) {
  config.*Member = Parse(text);
}

template <auto Member>
void set_path(Config& config, std::string_view text, const PathBase& base) {
  config.*Member = resolve_path(text, base);
}

constexpr std::array kSettings{
    Setting{"mode", "CMPSHIM_MODE", set_value<&Config::mode, parse_name<Mode>>},
    Setting{"precision", "CMPSHIM_PRECISION", set_value<&Config::precision, parse_name<Precision>>},
    Setting{"assume_card", "CMPSHIM_ASSUME_CARD", set_value<&Config::assume_card, parse_card>},
    Setting{"allow_unguarded", "CMPSHIM_ALLOW_UNGUARDED", set_value<&Config::allow_unguarded, parse_switch>},
    Setting{"torch_adapter", "CMPSHIM_TORCH_ADAPTER", set_value<&Config::torch_adapter, parse_switch>},
    Setting{"tune_budget", "CMPSHIM_TUNE_BUDGET", set_value<&Config::tune_budget, parse_seconds>},
    Setting{"scratch_mb", "CMPSHIM_SCRATCH_MB", set_value<&Config::scratch_bytes, parse_mebibytes>},
    Setting{"cache_dir", "CMPSHIM_CACHE_DIR", set_path<&Config::cache_dir>},
    Setting{"log", "CMPSHIM_LOG", set_value<&Config::log, parse_name<LogLevel>>},
    Setting{"report", "CMPSHIM_REPORT", set_path<&Config::report>},
};

}  // namespace

std::span<const Setting> settings() { return kSettings; }

std::filesystem::path resolve_path(std::string_view text, const PathBase& base) {
  text = trimmed(text);
  if (text.empty()) return {};
  if (text != "~" && !text.starts_with("~/")) return base.folder / text;
  if (base.home.empty()) throw BadValue(quote(text) + " needs HOME, which is not set");
  return base.home.string() + std::string(text.substr(1));
}

}  // namespace cmpshim
