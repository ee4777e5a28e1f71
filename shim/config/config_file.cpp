#include "shim/config/config_file.hpp"

#include <sstream>
#include <toml.hpp>

#include "shim/config/config_limits.hpp"
#include "shim/util/text.hpp"

namespace cmpshim {
namespace {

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

/// A file's text, and the places in it.
class Source {
 public:
  Source(const std::string& name, std::string_view bytes)
      : name_(name), text_(without_empty_lists(plain_text(bytes)) + "\n") {
    for (std::size_t at = 0; at < text_.size(); at = text_.find('\n', at) + 1) starts_.push_back(at);
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& text() const { return text_; }

  [[nodiscard]] std::string_view line(std::size_t number) const {
    const std::size_t start = starts_[std::clamp<std::size_t>(number, 1, starts_.size()) - 1];
    return std::string_view(text_).substr(start, text_.find('\n', start) - start);
  }

  [[nodiscard]] std::size_t line_of(const toml::value& value) const {
#if TOML11_VERSION_MAJOR < 4
    // Its own answer counts the lines from the top, each time.
    if (const auto* region = dynamic_cast<const toml::detail::region*>(toml::detail::get_region(value))) {
      const auto offset = static_cast<std::size_t>(region->first() - region->begin());
      return std::ranges::upper_bound(starts_, offset) - starts_.begin();
    }
#endif
    return line_at(value.location());
  }

 private:
  const std::string& name_;
  std::string text_;
  std::vector<std::size_t> starts_;
};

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

toml::value parse(const Source& source) {
  check_config_limits(source.text());
  try {
    std::istringstream stream(source.text());
    return toml::parse(stream, source.name());
  } catch (const toml::syntax_error& error) {
    const std::size_t line = line_of_error(error);
    throw BadLine(line, fmt::format("{}, in {}", cause_of(error.what()), quote(trimmed(source.line(line)))));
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

/// As a variable would have it.
std::string list_of(const toml::value& array) {
  std::string text;
  for (const toml::value& item : array.as_array()) text += text_of(item) + ",";
  return text;
}

/// A table's entries in the file's order.
auto entries_of(const toml::value& table, const Source& source) {
  std::vector<std::tuple<std::size_t, std::string, const toml::value*>> entries;
  for (const auto& [key, value] : table.as_table()) entries.emplace_back(source.line_of(value), key, &value);
  std::ranges::sort(entries);
  return entries;
}

BadLine bad_entry(std::size_t line, std::string_view key, const BadValue& error) {
  return {line, fmt::format("{}: {}", quote(key), error.what())};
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
    if (pin.device.empty()) throw BadValue("it is empty; name a device, or leave the key out to match them all");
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
Pin parse_pin(const toml::value& table, const Source& source) {
  if (!table.is_table()) throw BadLine(source.line_of(table), "each pin is a [[pin]] section");
  Pin pin;
  for (const auto& [line, key, value] : entries_of(table, source)) {
    try {
      set_pin_key(pin, key, *value);
    } catch (const BadValue& error) {
      throw bad_entry(line, key, error);
    }
    if (key == "use") pin.source = fmt::format("{}:{}", source.name(), line);
  }
  if (pin.use.empty())
    throw BadLine(source.line_of(table), R"(a pin needs use = "vendor", "custom" or a candidate's name)");
  return pin;
}

void set_key(Config& config, const std::string& key, const toml::value& value, const PathBase& base) {
  const auto setting = std::ranges::find(settings(), key, &Setting::key);
  if (setting != settings().end()) {
    setting->set(config, setting->is_list && value.is_array() ? list_of(value) : text_of(value), base);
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
  std::optional<Source> source;
  toml::value root;
  try {
    root = parse(source.emplace(file_name, text));
  } catch (const BadLine& bad) {
    complain(bad, "file");
    return;
  }

  std::vector<Pin> pins;
  for (const auto& [line, key, value] : entries_of(root, *source)) {
    if (key == "pin" && value->is_array()) {
      for (const toml::value& table : value->as_array()) {
        try {
          pins.push_back(parse_pin(table, *source));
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
      complain(bad_entry(line, key, error), "setting");
    }
  }
  config.pins.insert(config.pins.begin(), pins.begin(), pins.end());
}

}  // namespace cmpshim
