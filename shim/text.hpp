// Reading what people typed. None of it depends on the application's locale.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>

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

/// Fit for a one-line message, whatever the text holds.
inline std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  std::string shown(text.substr(0, kLongest));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, '?');
  return fmt::format("\"{}{}\"", shown, text.size() > kLongest ? "..." : "");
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
  throw BadValue(fmt::format("{} is not one of {}", quote(text), fmt::join(kNames<Enum>, ", ")));
}

}  // namespace cmpshim
