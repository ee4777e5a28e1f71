#include "shim/ops/signature.hpp"

#include <fmt/format.h>

namespace cmpshim {

ProblemKey packed_key(const Signature& signature) {
  ProblemKey key{{static_cast<std::uint8_t>(signature.op), static_cast<std::uint8_t>(signature.type)}};
  std::size_t at = 2;
  for (const Trait& trait : signature.traits) {
    if (trait.name.empty()) break;
    key.bytes[at++] = trait.is_size ? bucket_of(trait.value) : static_cast<std::uint8_t>(trait.value);
  }
  // One operation can have two kinds of call. They differ in their number of traits.
  key.bytes.back() = static_cast<std::uint8_t>(at);
  return key;
}

std::string signature_text(const Signature& signature, bool bucketed) {
  std::string text = fmt::format("{} {}", name_of(signature.op), name_of(signature.type));
  for (const Trait& trait : signature.traits) {
    if (trait.name.empty()) break;
    const auto number =
        trait.is_size && bucketed ? static_cast<std::int64_t>(bucket_size(bucket_of(trait.value))) : trait.value;
    text += fmt::format(" {}={}", trait.name, trait.word.empty() ? std::to_string(number) : std::string(trait.word));
  }
  return text;
}

}  // namespace cmpshim
