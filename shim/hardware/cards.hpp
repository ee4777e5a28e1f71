// The published rates of the CMP cards, for `assume_card`. docs/cards.md gives their sources.
#pragma once

#include "shim/hardware/rates.hpp"

namespace cmpshim {

enum class Card : std::uint8_t { cmp40hx, cmp50hx, cmp70hx, cmp90hx, cmp170hx };

template <>
inline constexpr auto kNames<Card> = names("40hx", "50hx", "70hx", "90hx", "170hx");

Rates published_rates(Card card);

}  // namespace cmpshim
