// Between typed arguments and the plain words that the preload carries.
#pragma once

#include <array>
#include <type_traits>
#include <utility>

#include "interpose/core_abi.hpp"

namespace cmpshim {

inline constexpr std::size_t kMostArguments = 24;
using RawArgs = std::array<Argument, kMostArguments>;

/// A 32-bit argument leaves garbage in the upper half of its word, which this drops.
template <class T>
T from_word(Argument word) {
  static_assert(std::is_pointer_v<T> || std::is_enum_v<T> || std::is_integral_v<T>);
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<T>(word);  // NOLINT(performance-no-int-to-ptr)
  } else if constexpr (std::is_enum_v<T>) {
    return static_cast<T>(static_cast<std::underlying_type_t<T>>(word));
  } else {
    return static_cast<T>(word);
  }
}

template <class T>
Argument to_word(T value) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<Argument>(value);
  } else {
    return static_cast<Argument>(value);
  }
}

/// Calls a decoder with the words as its arguments.
template <class Gathered, class... Parameters>
Gathered gather(Gathered (*decoder)(Parameters...), const Argument* words) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return decoder(from_word<Parameters>(words[I])...);
  }(std::index_sequence_for<Parameters...>());
}

/// Calls the vendor's `symbol`, whose prototype the arguments must have.
template <class... Arguments>
int forward_typed(const InterceptedCall& intercepted, Symbol symbol, Arguments... arguments) {
  const RawArgs words{to_word(arguments)...};
  return intercepted.forward(intercepted.copy, symbol, words.data());
}

}  // namespace cmpshim
