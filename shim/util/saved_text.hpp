// Text as editors, spreadsheets and shells save it.
#pragma once

#include "shim/util/text.hpp"

namespace cmpshim {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

struct BadLine : std::runtime_error {
  BadLine(std::size_t at, const std::string& cause) : std::runtime_error(cause), line(at) {}
  std::size_t line;
};

/// Without a byte order mark, and with "\n" for each kind of line end. Throws BadLine if it is UTF-16, or no text.
std::string plain_text(std::string_view bytes);

bool is_utf8(std::string_view text);

/// For a message on text that was refused: " (...)" if it holds something that its writer cannot see, else "".
std::string unseen_fault(std::string_view text);

/// f(line, its number), trimmed, for each that is not blank.
template <class F>
void for_each_line(std::string_view text, F f) {
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (!trimmed(line).empty()) f(trimmed(line), number);
  }
}

}  // namespace cmpshim
