// Checked access to images, which may be damaged or of a kind that we do not know.
#pragma once

#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "shim/store/rewrite_counts.hpp"

namespace cmpshim::rewrite {

using Bytes = std::string_view;

/// Any pass throws this to leave a kernel or an image as it is.
struct NotUnderstood : std::runtime_error {
  NotUnderstood(Skip why, const std::string& cause) : std::runtime_error(cause), reason(why) {}
  Skip reason;
};

inline void require(bool holds, Skip reason, const char* cause) {
  if (!holds) throw NotUnderstood(reason, cause);
}

inline Bytes slice(Bytes bytes, std::uint64_t offset, std::uint64_t size) {
  require(offset <= bytes.size() && size <= bytes.size() - offset, Skip::damaged, "it is cut short");
  return bytes.substr(offset, size);
}

template <class T>
T read_at(Bytes bytes, std::uint64_t offset) {
  T value;
  slice(bytes, offset, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

template <class T>
std::vector<T> read_array(Bytes bytes) {
  require(bytes.size() % sizeof(T) == 0, Skip::damaged, "a table ends inside an entry");
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

template <class T>
Bytes bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <class T>
void write_at(std::string& bytes, std::uint64_t offset, const T& value) {
  slice(bytes, offset, sizeof value);
  std::memcpy(bytes.data() + offset, &value, sizeof value);
}

constexpr std::uint64_t rounded_up(std::uint64_t size, std::uint64_t unit) { return ceil_div(size, unit) * unit; }

}  // namespace cmpshim::rewrite
