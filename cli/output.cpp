#include "cli/output.hpp"

#include <fmt/format.h>
#include <unistd.h>

namespace cmpshim::cli {
namespace {

bool is_terminal(int descriptor) {
  const char* kind = std::getenv("TERM");
  return isatty(descriptor) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

/// Without colour codes, and with one column for a character of UTF-8.
std::size_t shown_width(std::string_view text) {
  std::size_t width = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\x1b') {
      at = std::min(text.find('m', at), text.size());
    } else if ((text[at] & 0xc0) != 0x80) {
      ++width;
    }
  }
  return width;
}

}  // namespace

std::string coloured(Colour colour, const std::string& text) {
  const char* refused = std::getenv("NO_COLOR");
  if (!is_terminal(STDOUT_FILENO) || (refused != nullptr && *refused != '\0')) return text;
  return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(colour), text);
}

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return text;
}

void print_columns(const Rows& rows, std::string_view indent) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], shown_width(row[i]));
  }
  for (const auto& row : rows) {
    std::string line(indent);
    for (std::size_t i = 0; i < row.size(); ++i)
      line.append(row[i]).append(i + 1 < row.size() ? widths[i] + 2 - shown_width(row[i]) : 0, ' ');
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

int print_json(const Json& json, int status) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
  return status;
}

std::string repeated(std::string_view text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

std::string format_microseconds(double microseconds) {
  return microseconds < 1000 ? fmt::format("{:.1f} µs", microseconds) : fmt::format("{:.2f} ms", microseconds / 1000);
}

Progress::~Progress() {
  if (is_terminal(STDERR_FILENO)) std::fputs("\r\x1b[K", stderr);
}

void Progress::show(std::size_t done, const std::string& doing) const {
  constexpr int kWidth = 20;
  const auto filled = static_cast<int>(kWidth * done / total_);
  if (is_terminal(STDERR_FILENO)) {
    fmt::print(stderr, "\r\x1b[K{}{} {}/{} {:.48}", repeated("█", filled), repeated("░", kWidth - filled), done, total_,
               doing);
  }
}

}  // namespace cmpshim::cli
