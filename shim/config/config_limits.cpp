#include "shim/config/config_limits.hpp"

#include "shim/util/text.hpp"

namespace cmpshim {
namespace {

/// f(the text from there on, its line), for each character outside strings and comments, and for a string's first.
template <class F>
void for_each_bare_character(std::string_view text, F f) {
  std::size_t line = 1;
  std::string_view closer;  // of the string or comment that we are in
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    const char c = rest.front();
    if (c == '\n') ++line;
    if (c == '\n' && closer.size() == 1) closer = {};
    if (!closer.empty()) {
      if (c == '\\' && closer.front() == '"' && !rest.starts_with("\\\n")) {
        ++at;
      } else if (rest.starts_with(closer)) {
        // A multi-line string may end in up to five quotes.
        if (closer.size() == 3) at += std::min(rest.find_first_not_of(c), rest.size()) - 1;
        closer = {};
      }
    } else if (c == '#') {
      closer = "\n";
    } else {
      f(rest, line);
      if (c != '"' && c != '\'') continue;
      closer = rest.substr(0, rest.starts_with(std::string(3, c)) ? 3 : 1);
      at += closer.size() - 1;
    }
  }
}

/// toml11 recurses on brackets and on the parts of a dotted key.
void check_nesting(std::string_view text) {
  std::vector<int> depths{0};  // inside each open bracket
  int dots = 0;
  for_each_bare_character(text, [&](std::string_view rest, std::size_t line) {
    const char c = rest.front();
    if (c == '[' || c == '{') depths.push_back(depths.back() + std::exchange(dots, 0) + 1);
    if ((c == ']' || c == '}') && depths.size() > 1) depths.pop_back();
    dots = c == '\n' || c == ',' ? 0 : dots + static_cast<int>(c == '.');
    if (depths.back() + dots > kConfigNestingLimit)
      throw BadLine(line, fmt::format("nested more than {} deep", kConfigNestingLimit));
  });
}

/// toml11 3 overflows on a long binary number, and for each value goes through its whole line.
void check_values(std::string_view text) {
  constexpr std::size_t kMostBits = 62;
  int values = 0;
  for_each_bare_character(text, [&](std::string_view rest, std::size_t line) {
    const char c = rest.front();
    if (rest.starts_with("0b") && std::min(rest.find_first_not_of("01_", 2), rest.size()) > kMostBits + 2)
      throw BadLine(line, "the number is too long");
    values = c == '\n' ? 0 : values + static_cast<int>(c == ',');
    if (values >= kConfigValuesInLine)
      throw BadLine(line, fmt::format("more than {} values in one line", kConfigValuesInLine));
  });
}

}  // namespace

std::string without_empty_lists(std::string_view text) {
  std::string filled;
  std::size_t copied = 0;
  char last = 0;
  for_each_bare_character(text, [&](std::string_view rest, std::size_t /*line*/) {
    if (rest.front() == ']' && last == '[') {
      filled.append(text.substr(copied, text.size() - rest.size() - copied)).append("''");
      copied = text.size() - rest.size();
    }
    if (rest.front() > ' ' && rest.front() != ',') last = rest.front();
  });
  return filled.append(text.substr(copied));
}

void check_config_limits(std::string_view text) {
  // toml11 3 aborts on some text that is not UTF-8.
  for_each_line(text, [](std::string_view line, std::size_t number) {
    if (!is_utf8(line)) throw BadLine(number, "not UTF-8; save the file as UTF-8");
  });
  check_nesting(text);
  check_values(text);
}

}  // namespace cmpshim
