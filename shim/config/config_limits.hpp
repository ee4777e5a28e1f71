// Keeps from toml11 the text that it would crash on, or take time over out of all proportion.
#pragma once

#include <string>
#include <string_view>

namespace cmpshim {

inline constexpr std::size_t kConfigSizeLimit = std::size_t{256} << 10;
inline constexpr int kConfigNestingLimit = 32;
inline constexpr int kConfigValuesInLine = 1000;

/// `text` is from `plain_text`. Throws BadLine.
void check_config_limits(std::string_view text);

/// Puts an empty string into each, since toml11 3 crashes on a key below an empty list.
std::string without_empty_lists(std::string_view text);

}  // namespace cmpshim
