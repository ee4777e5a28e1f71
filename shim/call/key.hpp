// A call's table key: the class of problems that share a tuning result.
#pragma once

#include <bit>
#include <span>
#include <string>

#include "shim/types.hpp"

namespace cmpshim {

/// Sizes round up to 1, 2, 3, 4, 6, 8, 12, 16, ..., so that a sequence that grows a token at a time stops being tuned.
constexpr std::uint8_t bucket_of(std::int64_t size) {
  if (size <= 2) return static_cast<std::uint8_t>(size);
  const auto below = static_cast<std::uint64_t>(size - 1);
  const auto width = static_cast<int>(std::bit_width(below));
  return static_cast<std::uint8_t>(2 * width - 1 + ((below >> (width - 2)) & 1));
}

constexpr std::uint64_t bucket_size(std::uint8_t bucket) {
  return bucket <= 2 ? bucket : std::uint64_t{bucket % 2 == 1 ? 3U : 4U} << ((bucket - 3) / 2);
}

/// The key's form in memory, a byte for each field. The table on disk holds its text.
struct ProblemKey {
  std::array<std::uint8_t, 32> bytes{};
  bool operator==(const ProblemKey&) const = default;
};

/// Takes a key's fields, for its bytes or for its text.
class KeyWriter {
 public:
  explicit KeyWriter(ProblemKey& key) : key_(&key) {}
  KeyWriter(std::string& text, bool bucketed) : text_(&text), bucketed_(bucketed) {}

  void size(const char* name, std::int64_t value) { sizes<std::int64_t>(name, {&value, 1}); }
  void flag(const char* name, bool value) { choice(name, value ? 1 : 0, value ? "1" : "0"); }

  /// Such as 3x3.
  template <class Int>
  void sizes(const char* name, std::span<const Int> values) {
    for (const Int& value : values) {
      if (text_ == nullptr) {
        key_->bytes.at(length_++) = bucket_of(value);
      } else {
        append(&value == values.data() ? name : nullptr,
               bucketed_ ? std::to_string(bucket_size(bucket_of(value))) : std::to_string(value));
      }
    }
  }

  template <class Enum>
  void choice(const char* name, Enum value) {
    choice(name, index_of(value), name_of(value));
  }

  void choice(const char* name, std::size_t index, std::string_view word) {
    if (text_ != nullptr) return append(name, word);
    key_->bytes.at(length_++) = static_cast<std::uint8_t>(index);
  }

 private:
  /// With no name, it is a further size of the last field.
  void append(const char* name, std::string_view value) {
    (name == nullptr ? text_->append("x") : text_->append(" ").append(name).append("=")).append(value);
  }

  ProblemKey* key_ = nullptr;
  std::size_t length_ = 0;
  std::string* text_ = nullptr;
  bool bucketed_ = false;
};

}  // namespace cmpshim
