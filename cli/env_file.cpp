#include "cli/env_file.hpp"

#include "shim/config/settings.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

/// Quotes and backslashes work much as in a shell, but nothing is expanded, and # begins no comment.
std::string unquoted_value(std::string_view text) {
  std::string value;
  char open = 0;
  bool bare = false;  // once there has been text outside quotes, a quote is an ordinary character
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\\' && open != '\'') {
      if (++at == text.size()) throw BadValue("the backslash at the end joins the next line to this one");
      if (open == '"' && std::string_view("\"\\`$").find(text[at]) == std::string_view::npos) value += c;
      value += text[at];
    } else if (open != 0 ? c == open : !bare && (c == '"' || c == '\'')) {
      open = open != 0 ? '\0' : c;
    } else if (open == 0 && c == '#' && at > 0 && (!bare || text[at - 1] == ' ')) {
      throw BadValue("a comment needs a line of its own");
    } else if (open != 0 || bare || (c != ' ' && c != '\t')) {
      value += c;
      bare = open == 0;
    }
  }
  if (open != 0) throw BadValue("a quote is not closed, and takes in the lines below");
  return value;
}

void apply_assignment(Config& config, std::string_view line, const std::string& place, const PathBase& base) {
  const std::size_t mark = line.find('=');
  if (mark == std::string_view::npos) throw BadValue(quote(line) + " is not NAME=value");
  const std::string name(trimmed(line.substr(0, mark)));
  if (const std::vector<std::string> words = split(name, " \t"); words.size() == 2)
    throw BadValue(fmt::format("systemd drops a line that begins with {}; leave that word out", quote(words[0])));
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (name.empty() || !std::ranges::all_of(name, is_allowed)) throw BadValue(quote(name) + " is not a variable's name");
  if (const auto fault = fault_of_variable_name(name)) throw BadValue(*fault);
  if (!is_utf8(line)) throw BadValue("the value is not UTF-8, so systemd refuses the whole file");
  const auto setting = std::ranges::find(settings(), name, &Setting::variable);
  const std::string value = unquoted_value(trimmed(line.substr(mark + 1)));
  if (setting == settings().end()) return;
  // A variable has one value, so a later line undoes an earlier one even if it is empty or wrong.
  const std::string key(setting->key);
  setting->set(config, setting->get(Config()), base);
  config.sources.erase(key);
  try {
    if (const std::string_view text = variable_text(value); !text.empty()) {
      setting->set(config, text, base);
      config.sources[key] = place;
    }
  } catch (const BadValue& error) {
    throw BadValue(fmt::format("{}: {}", name, error.what()));
  }
}

}  // namespace

std::optional<std::string> fault_of_variable_name(std::string_view name) {
  std::vector<std::string_view> known{"CMPSHIM_CONFIG", "CMPSHIM_PYTHON"};
  for (const Setting& setting : settings()) known.emplace_back(setting.variable);
  const std::string word = folded(name.substr(name.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  const bool looks_ours = word.starts_with("cmpshim_") || std::ranges::count(settings(), name, &Setting::key) > 0;
  if (!looks_ours || std::ranges::count(known, name) > 0) return std::nullopt;
  return fmt::format("{}: unknown variable ({})", name.substr(0, 100), nearest_of(name, known));
}

Config parse_env_file(std::string_view text, const std::string& file_name, const std::filesystem::path& home) {
  Config config;
  const auto complain = [&](std::size_t line, std::string_view cause) {
    config.problems.push_back(fmt::format("{}:{}: {}", file_name, line, cause));
  };
  try {
    for_each_line(plain_text(text), [&](std::string_view line, std::size_t number) {
      if (line.starts_with('#') || line.starts_with(';')) return;
      try {
        if (number == 1 && text.starts_with(kByteOrderMark))
          throw BadValue("systemd takes the byte order mark for a part of the name; save the file without one");
        apply_assignment(config, line, fmt::format("{}:{}", file_name, number), {"/", home});
      } catch (const BadValue& error) {
        complain(number, error.what());
      }
    });
  } catch (const BadLine& bad) {
    complain(bad.line, bad.what());
  }
  return config;
}

}  // namespace cmpshim::cli
