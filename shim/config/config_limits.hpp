// Refuses the text that toml11 must not see: it would crash on it, or take time out of all proportion.
#pragma once

#include <string_view>

namespace cmpshim {

inline constexpr std::size_t kConfigSizeLimit = std::size_t{256} << 10;
inline constexpr int kConfigNestingLimit = 32;
inline constexpr int kConfigValuesInLine = 1000;

/// `text` is from `plain_text`. Throws BadLine.
void check_config_limits(std::string_view text);

}  // namespace cmpshim
