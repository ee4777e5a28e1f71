// A call's table key and description, from one list of its traits. An operation that has `signature_of` gets `key_of`,
// `key_text` and `describe` from here.
#pragma once

#include <string>

#include "shim/ops/call_info.hpp"

namespace cmpshim {

struct Trait {
  std::string_view name;
  std::int64_t value = 0;
  bool is_size = false;   ///< bucketed in a key; any other value must fit a byte
  std::string_view word;  ///< shown in place of the value

  static Trait size(std::string_view name, std::int64_t value) { return {name, value, true, {}}; }
  static Trait flag(std::string_view name, bool value) { return {name, value ? 1 : 0, false, {}}; }

  template <class Enum>
  static Trait choice(std::string_view name, Enum value) {
    return {name, static_cast<std::int64_t>(value), false, name_of(value)};
  }
};

struct Signature {
  Op op;
  DType type;
  std::array<Trait, 12> traits;  ///< up to the first that has no name
};

ProblemKey packed_key(const Signature& signature);
std::string signature_text(const Signature& signature, bool bucketed);

template <class OpCall>
concept Signed = requires(const OpCall& call) { signature_of(call); };

ProblemKey key_of(const Signed auto& call) { return packed_key(signature_of(call)); }
std::string key_text(const Signed auto& call) { return signature_text(signature_of(call), true); }
std::string describe(const Signed auto& call) { return signature_text(signature_of(call), false); }

/// Whether all of these addresses and byte counts are multiples of 16.
template <class... Values>
bool all_aligned(Values... values) {
  const auto bits = []<class Value>(Value value) {
    if constexpr (std::is_pointer_v<Value>) {
      return reinterpret_cast<std::uintptr_t>(value);
    } else {
      return static_cast<std::uintptr_t>(value);
    }
  };
  return (bits(values) | ...) % 16 == 0;
}

}  // namespace cmpshim
