// Reading what people typed. None of it depends on the application's locale.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "shim/types.hpp"

namespace cmpshim {

/// what() says what is wrong with a value, but not where it stands.
struct BadValue : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

/// Trimmed, and in lower case.
inline std::string folded(std::string_view text) {
  std::string result(trimmed(text));
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

struct BadLine : std::runtime_error {
  BadLine(std::size_t at, const std::string& cause) : std::runtime_error(cause), line(at) {}
  std::size_t line;
};

/// Without a byte order mark, and with "\n" for each kind of line end. Throws BadLine at a zero byte.
std::string plain_text(std::string_view bytes);

bool is_utf8(std::string_view text);

/// f(line, its number), trimmed, for each that is not blank.
template <class F>
void for_each_line(std::string_view text, F f) {
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (!trimmed(line).empty()) f(trimmed(line), number);
  }
}

/// The parts between any of `separators`, trimmed, without those that are empty.
inline std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find_first_of(separators));
    text.remove_prefix(std::min(part.size() + 1, text.size()));
    if (!trimmed(part).empty()) parts.emplace_back(trimmed(part));
  }
  return parts;
}

/// In double quotes, and in ASCII: any other character shows as its \u escape.
std::string json_string(std::string_view text);

/// Fit for a one-line message, whatever the text holds. It shows a character that only looks like a plain one.
inline std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  return json_string(std::string(text.substr(0, kLongest)) + (text.size() > kLongest ? "..." : ""));
}

/// The number of letters to insert, delete or change.
inline std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      diagonal =
          std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == to[i - 1] ? 0 : 1)}));
    }
  }
  return row.back();
}

/// Says which of `choices` is the nearest to what was typed. One that holds all of it is nearer than any other.
template <class Choices>
std::string nearest_of(std::string_view text, const Choices& choices) {
  const std::string typed = folded(text.substr(0, 100));
  const auto distance = [&](std::string_view choice) {
    const std::string word = folded(choice);
    return std::pair(typed.size() < 3 || word.find(typed) == std::string::npos, edit_distance(typed, word));
  };
  return "the nearest is " + quote(*std::ranges::min_element(choices, {}, distance));
}

template <class Enum>
std::optional<Enum> find_name(std::string_view text) {
  const auto found = std::ranges::find(kNames<Enum>, folded(text));
  if (found == kNames<Enum>.end()) return std::nullopt;
  return static_cast<Enum>(found - kNames<Enum>.begin());
}

inline std::size_t parse_choice(std::string_view text, std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, folded(text));
  if (found != choices.end()) return found - choices.begin();
  throw BadValue(
      fmt::format("{} is not one of {} ({})", quote(text), fmt::join(choices, ", "), nearest_of(text, choices)));
}

template <class Enum>
Enum parse_name(std::string_view text) {
  return static_cast<Enum>(parse_choice(text, kNames<Enum>));
}

}  // namespace cmpshim
