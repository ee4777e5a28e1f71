#include "shim/util/text.hpp"

#include <nlohmann/json.hpp>

namespace cmpshim {

std::string json_string(std::string_view text) {
  return nlohmann::ordered_json(text).dump(-1, ' ', true, nlohmann::ordered_json::error_handler_t::replace);
}

std::string plain_text(std::string_view bytes) {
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

}  // namespace cmpshim
