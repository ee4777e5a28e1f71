// Reading what people typed. None of it depends on the application's locale.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <optional>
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

/// Fit for a one-line message, whatever the text holds.
inline std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  std::string shown(text.substr(0, kLongest));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, '?');
  return fmt::format("\"{}{}\"", shown, text.size() > kLongest ? "..." : "");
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

template <class Enum>
Enum parse_name(std::string_view text) {
  if (const auto value = find_name<Enum>(text)) return *value;
  throw BadValue(fmt::format("{} is not one of {} ({})", quote(text), fmt::join(kNames<Enum>, ", "),
                             nearest_of(text, kNames<Enum>)));
}

}  // namespace cmpshim
