// The words NAME=VALUE of a problem's text. Of a name that is given twice, the last holds. Faults throw BadValue.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shim/types.hpp"

namespace cmpshim {

class Fields {
 public:
  explicit Fields(std::span<const std::string> words);

  [[nodiscard]] bool has(const char* name) const { return given_.contains(name); }

  // Without `otherwise`, a field must be there.

  /// Up to 2^30. The product of all that are read so stays within 64 bits.
  int size(const char* name, std::optional<int> otherwise = {});
  /// The same, up to 2^40.
  std::int64_t count(const char* name, std::optional<int> otherwise = {});
  /// Such as 3x3: one to three numbers, or with `axes`, that many, of which the first stands for any that are missing.
  std::vector<int> sizes(const char* name, std::size_t axes = 0, std::optional<int> otherwise = {}, int least = 1);
  /// A size that is no factor of the problem's volume.
  int number(const char* name, std::optional<int> otherwise = {}, int least = 1);
  bool flag(const char* name, bool otherwise = false) { return number(name, otherwise ? 1 : 0, 0) != 0; }

  std::size_t index_among(const char* name, std::span<const std::string_view> words, std::size_t otherwise = 0);

  template <class Enum>
  Enum choice(const char* name, Enum otherwise) {
    return static_cast<Enum>(index_among(name, kNames<Enum>, index_of(otherwise)));
  }

  /// One that nothing reads. With `aligned=0`, it is not on 16 bytes.
  void* address();

  static void require(bool holds, const char* fault);

  /// Refuses any field that has not been read. Returns all that have, with the defaults, each as JSON.
  std::map<std::string, std::string> finish();

 private:
  std::vector<std::int64_t> numbers(const char* name, std::optional<int> otherwise, int least, int bits);
  std::int64_t factor(const char* name, std::optional<int> otherwise, int bits);

  std::map<std::string, std::string> given_, read_;
  double volume_ = 1;
};

}  // namespace cmpshim
