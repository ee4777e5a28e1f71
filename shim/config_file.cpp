#include "shim/config_file.hpp"

#include <nlohmann/json.hpp>
#include <sstream>
#include <toml.hpp>

#include "shim/text.hpp"

namespace cmpshim {
namespace {

struct BadLine : std::runtime_error {
  BadLine(std::size_t at, const std::string& cause) : std::runtime_error(cause), line(at) {}
  std::size_t line;
};

// Distributions ship both toml11 3 and 4, which name places differently.

template <class Location>
std::size_t line_at(const Location& location) {
  if constexpr (requires { location.first_line_number(); }) {
    return location.first_line_number();
  } else {
    return location.line();
  }
}

template <class Error>
std::size_t line_of_error(const Error& error) {
  if constexpr (requires { error.errors(); }) {
    const bool located = !error.errors().empty() && !error.errors().front().locations().empty();
    return located ? line_at(error.errors().front().locations().front().first) : 1;
  } else {
    return line_at(error.location());
  }
}

std::size_t line_of(const toml::value& value) { return line_at(value.location()); }

/// The first line of toml11's message, without the name of the function that raised it.
std::string cause_of(std::string_view message) {
  message = message.substr(0, message.find('\n'));
  if (message.starts_with("[error] ")) message.remove_prefix(8);
  if (message.starts_with("toml::") && message.find(' ') != std::string_view::npos) {
    message.remove_prefix(message.find(' ') + 1);
  }
  if (message.ends_with('.')) message.remove_suffix(1);
  std::string cause = "not valid TOML: " + std::string(trimmed(message).substr(0, 200));
  return cause.find("unknown value") == std::string::npos ? cause : cause + " (text needs double quotes)";
}

/// toml11 3 aborts on some text that is not UTF-8.
void check_encoding(const std::string& text) {
  std::istringstream lines(text);
  std::size_t number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    try {
      nlohmann::json(line).dump();
    } catch (const nlohmann::json::type_error&) {
      throw BadLine(number, "not UTF-8; save the file as UTF-8");
    }
  }
}

/// The parser recurses on brackets and dotted keys, and toml11 3 crashes on a key below an empty list. Either would
/// take the application down.
void check_nesting(const std::string& text) {
  constexpr int kDeepest = 32;
  std::size_t line = 1;
  int depth = 0;
  int dots = 0;
  char last = 0;            // outside comments, and not a space
  std::string_view closer;  // of the string or comment that we are in
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = std::string_view(text).substr(at);
    const char c = rest.front();
    if (c == '\n') ++line;
    if (!closer.empty()) {
      if (c == '\\' && closer.front() == '"' && !rest.starts_with("\\\n")) {
        ++at;
      } else if (rest.starts_with(closer) || (c == '\n' && closer.size() == 1)) {
        // A multi-line string may end in up to five quotes.
        if (closer.size() == 3) at += std::min(rest.find_first_not_of(c), rest.size()) - 1;
        closer = {};
      }
    } else if (c == '#') {
      closer = "\n";
    } else if (c == '"' || c == '\'') {
      closer = rest.substr(0, rest.starts_with(std::string(3, c)) ? 3 : 1);
      at += closer.size() - 1;
      last = c;
    } else {
      if (c == ']' && last == '[') throw BadLine(line, "an empty list; leave the key out");
      if (c > ' ' && c != ',') last = c;
      depth = std::max(0, depth + static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}'));
      dots = c == '\n' || c == ',' || c == '=' ? 0 : dots + static_cast<int>(c == '.');
      if (depth > kDeepest || dots > kDeepest) throw BadLine(line, fmt::format("nested more than {} deep", kDeepest));
    }
  }
}

toml::value parse(const std::string& text, const std::string& file_name) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    throw BadLine(1, "saved as UTF-16; save it as UTF-8");
  check_encoding(text);
  check_nesting(text);
  try {
    std::istringstream stream(text + "\n");
    return toml::parse(stream, file_name);
  } catch (const toml::syntax_error& error) {
    throw BadLine(line_of_error(error), cause_of(error.what()));
  } catch (const std::exception& error) {
    throw BadLine(1, cause_of(error.what()));
  }
}

std::string text_of(const toml::value& value) {
  if (value.is_string()) return toml::get<std::string>(value);
  if (value.is_integer()) return std::to_string(value.as_integer());
  if (value.is_floating()) return fmt::format("{}", value.as_floating());
  if (value.is_boolean()) return value.as_boolean() ? "true" : "false";
  throw BadValue("needs one word or number");
}

/// A table's entries in the file's order.
auto entries_of(const toml::value& table) {
  std::vector<std::tuple<std::size_t, std::string, const toml::value*>> entries;
  for (const auto& [key, value] : table.as_table()) entries.emplace_back(line_of(value), key, &value);
  std::ranges::sort(entries);
  return entries;
}

std::int64_t parse_size(const toml::value& value) {
  if (!value.is_integer() || value.as_integer() < 0)
    throw BadValue("needs a size, or a range like { min = 1, max = 16 }");
  return value.as_integer();
}

Range parse_range(const toml::value& value) {
  if (!value.is_table()) return {parse_size(value), parse_size(value)};
  Range range;
  for (const auto& [key, bound] : value.as_table()) {
    if (key != "min" && key != "max") throw BadValue(quote(key) + " is not min or max");
    (key == "min" ? range.min : range.max) = parse_size(bound);
  }
  if (range.min > range.max) throw BadValue("min is above max");
  return range;
}

constexpr auto kPinKeys = names("op", "dtype", "device", "m", "n", "k", "batch", "use");

void set_pin_key(Pin& pin, const std::string& key, const toml::value& value) {
  if (key == "op") {
    pin.op = parse_name<Op>(text_of(value));
  } else if (key == "dtype") {
    pin.dtype = parse_name<DType>(text_of(value));
  } else if (key == "device") {
    pin.device = folded(text_of(value));
  } else if (key == "use") {
    pin.use = folded(text_of(value));
  } else if (const auto dim = find_name<Dim>(key)) {
    pin.sizes[index_of(*dim)] = parse_range(value);
  } else if (std::ranges::count(settings(), key, &Setting::key) > 0) {
    throw BadValue("this setting must stand above the first [[pin]]");
  } else {
    throw BadValue(fmt::format("a pin's keys are {} ({})", fmt::join(kPinKeys, ", "), nearest_of(key, kPinKeys)));
  }
}

/// A pin with any fault is dropped whole: without one of its conditions it would match more than was meant.
Pin parse_pin(const toml::value& table, const std::string& file_name) {
  if (!table.is_table()) throw BadLine(line_of(table), "each pin is a [[pin]] section");
  Pin pin;
  for (const auto& [line, key, value] : entries_of(table)) {
    try {
      set_pin_key(pin, key, *value);
    } catch (const BadValue& error) {
      throw BadLine(line, fmt::format("{}: {}", quote(key), error.what()));
    }
    if (key == "use") pin.source = fmt::format("{}:{}", file_name, line);
  }
  if (pin.use.empty()) throw BadLine(line_of(table), R"(a pin needs use = "vendor", "custom" or a candidate's name)");
  return pin;
}

void set_key(Config& config, const std::string& key, const toml::value& value, const PathBase& base) {
  const auto setting = std::ranges::find(settings(), key, &Setting::key);
  if (setting != settings().end()) {
    setting->set(config, text_of(value), base);
    return;
  }
  if (key == "pin") throw BadValue("each pin is a [[pin]] section, with two pairs of brackets");
  std::vector<std::string_view> keys{"pin"};
  for (const Setting& known : settings()) keys.push_back(known.key);
  throw BadValue(fmt::format("unknown key ({})", nearest_of(key, keys)));
}

}  // namespace

void apply_config_text(Config& config, const std::string& text, const std::string& file_name, const PathBase& base) {
  const auto complain = [&](const BadLine& bad, std::string_view lost) {
    config.problems.push_back(fmt::format("{}:{}: {}; the {} is ignored", file_name, bad.line, bad.what(), lost));
  };
  toml::value root;
  try {
    root = parse(text, file_name);
  } catch (const BadLine& bad) {
    complain(bad, "file");
    return;
  }

  std::vector<Pin> pins;
  for (const auto& [line, key, value] : entries_of(root)) {
    if (key == "pin" && value->is_array()) {
      for (const toml::value& table : value->as_array()) {
        try {
          pins.push_back(parse_pin(table, file_name));
        } catch (const BadLine& bad) {
          complain(bad, "pin");
        }
      }
      continue;
    }
    try {
      set_key(config, key, *value, base);
      config.sources[key] = fmt::format("{}:{}", file_name, line);
    } catch (const BadValue& error) {
      complain(BadLine(line, fmt::format("{}: {}", quote(key), error.what())), "setting");
    }
  }
  config.pins.insert(config.pins.begin(), pins.begin(), pins.end());
}

}  // namespace cmpshim
