// A file of table lines that any number of processes append to, and how far this one has read it.
#pragma once

#include <filesystem>
#include <functional>

#include "shim/store/table_line.hpp"
#include "shim/util/log.hpp"

namespace cmpshim {

inline constexpr const char* kTableExtension = ".jsonl";
inline constexpr const char* kRecordExtension = ".record";

class Journal {
 public:
  /// The path's extension says whether a line needs a tuning result.
  Journal(std::filesystem::path path, Log& log) : path_(std::move(path)), log_(log) {}

  /// Hands over the lines that are new since the last call, or all, if the file has been replaced. Lines that cannot be
  /// read cost one warning. Throws FileError.
  void read_new_lines(const std::function<void(TableLine)>& accept);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] bool holds_newer_format() const { return newer_; }

 private:
  std::string unread_text();
  void read_line(std::string_view text, bool is_ended, const std::function<void(TableLine)>& accept);

  std::filesystem::path path_;
  Log& log_;
  std::size_t offset_ = 0;
  std::string last_read_;  ///< the bytes before `offset_`, by which the file is known again
  std::size_t lines_ = 0;
  bool damaged_ = false;
  bool newer_ = false;
};

}  // namespace cmpshim
