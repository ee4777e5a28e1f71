// Text for people. Colour and progress go only to a terminal.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace cmpshim::cli {

using Json = nlohmann::ordered_json;
using Rows = std::vector<std::vector<std::string>>;

enum class Colour : std::uint8_t { red = 31, green, yellow };

/// For stdout.
std::string coloured(Colour colour, const std::string& text);

/// For text from a file that may be another user's, which must not reach the terminal as commands.
std::string printable(std::string text);

void print_columns(const Rows& rows, std::string_view indent = "");

/// Returns `status`.
int print_json(const Json& json, int status = 0);

std::string repeated(std::string_view text, int count);
std::string format_microseconds(double microseconds);

/// One line on stderr, which is wiped in the end.
class Progress {
 public:
  explicit Progress(std::size_t total) : total_(total) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(std::size_t done, const std::string& doing) const;

 private:
  std::size_t total_;
};

}  // namespace cmpshim::cli
