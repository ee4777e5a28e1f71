#include "shim/store/journal.hpp"

#include <cstring>

#include "shim/util/files.hpp"
#include "shim/util/text.hpp"

namespace cmpshim {

std::string Journal::unread_text() {
  std::string text = read_file(path_, kTableSizeLimit, offset_ - last_read_.size()).value_or("");
  if (text.starts_with(last_read_)) return std::move(text.erase(0, last_read_.size()));
  offset_ = lines_ = 0;
  last_read_.clear();
  newer_ = false;
  return unread_text();
}

void Journal::read_line(std::string_view text, bool is_ended, const std::function<void(TableLine)>& accept) {
  const auto complain = [&](std::string_view what) {
    log_.warn(fmt::format("{}:{}: {}", path_.string(), lines_ + 1, what));
  };
  if (text.empty() || (damaged_ && text.find("\"format\"") == std::string_view::npos)) return;
  if (is_of_newer_format(text)) {
    if (!std::exchange(newer_, true)) complain("its format is newer than this cmpshim; the file is left as it is");
    return;
  }
  // Another process may be writing it just now.
  if (!is_ended && text.starts_with('{') && !text.ends_with('}')) return;
  try {
    TableLine line = parse_table_line(text);
    if (!line.result && path_.extension() == kTableExtension) throw BadValue("no \"use\" text");
    accept(std::move(line));
  } catch (const BadValue& error) {
    if (!std::exchange(damaged_, true)) complain(fmt::format("{}; such lines are skipped", error.what()));
  }
}

void Journal::read_new_lines(const std::function<void(TableLine)>& accept) {
  constexpr std::size_t kRemembered = 512;
  const std::string text = unread_text();
  const char* done = text.data();
  for (const char* const last = done + text.size(); done != last;) {
    // After a loss of power, zero bytes stand where lines never reached the disk.
    const char* end = strchrnul(done, '\n');
    const std::string_view line(done, end);
    const bool is_ended = end != last || line.size() > kTableLineLimit;
    read_line(trimmed(line), is_ended, accept);
    if (!is_ended) break;  // it is read again next time
    lines_ += *end == '\n' ? 1 : 0;
    done = end == last ? last : end + 1;
  }
  const std::string_view read(text.data(), done);
  offset_ += read.size();
  last_read_ += read.substr(read.size() - std::min(read.size(), kRemembered));
  last_read_.erase(0, last_read_.size() - std::min(last_read_.size(), kRemembered));
}

}  // namespace cmpshim
