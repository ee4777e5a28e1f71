#include "shim/util/saved_text.hpp"

#include <nlohmann/json.hpp>

namespace cmpshim {
namespace {

struct Lookalike {
  std::string_view letter;
  const char* advice;
};

constexpr const char* kCurlyQuote = "a curly quote; type a straight one";
constexpr const char* kWideSpace = "a space that is not the plain one; type it again";
constexpr const char* kLongDash = "a long dash; type a plain minus";
constexpr const char* kInvisible = "an invisible character; type the line again";

constexpr std::array<Lookalike, 18> kLookalikes{{
    {"\u201c", kCurlyQuote},
    {"\u201d", kCurlyQuote},
    {"\u201e", kCurlyQuote},
    {"\u2018", kCurlyQuote},
    {"\u2019", kCurlyQuote},
    {"\u00ab", kCurlyQuote},
    {"\u00a0", kWideSpace},
    {"\u2009", kWideSpace},
    {"\u202f", kWideSpace},
    {"\u3000", kWideSpace},
    {"\u2013", kLongDash},
    {"\u2014", kLongDash},
    {"\u2212", kLongDash},
    {"\u00ad", kInvisible},
    {"\u200b", kInvisible},
    {"\u200e", kInvisible},
    {"\x1a", kInvisible},
    {kByteOrderMark, kInvisible},
}};

bool has_wide_mark(std::string_view text) { return text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"); }

}  // namespace

std::string plain_text(std::string_view bytes) {
  if (has_wide_mark(bytes)) throw BadLine(1, "saved as UTF-16; save it as UTF-8");
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  std::string text;
  text.reserve(bytes.size());
  char last = 0;
  for (const char c : bytes) {
    if (c == '\0')
      throw BadLine(std::ranges::count(text, '\n') + 1, "a zero byte, as in UTF-16; save the file as text in UTF-8");
    if (c != '\n' || last != '\r') text += c == '\r' ? '\n' : c;
    last = c;
  }
  return text;
}

bool is_utf8(std::string_view text) {
  try {
    nlohmann::ordered_json(text).dump();
    return true;
  } catch (const nlohmann::ordered_json::type_error&) {
    return false;
  }
}

std::string unseen_fault(std::string_view text) {
  if (has_wide_mark(text)) return " (it is UTF-16; save the file as UTF-8)";
  if (!is_utf8(text)) return " (it is not UTF-8)";
  for (const auto& [letter, advice] : kLookalikes) {
    if (text.find(letter) != std::string_view::npos) return fmt::format(" (it holds {})", advice);
  }
  return "";
}

}  // namespace cmpshim
