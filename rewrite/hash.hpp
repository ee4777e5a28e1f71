// Names a content.
#pragma once

#include "rewrite/bytes.hpp"

namespace cmpshim::rewrite {

inline constexpr std::size_t kHashSize = 32;

/// 128 bits, as hexadecimal digits.
std::string hash_of(Bytes bytes);

}  // namespace cmpshim::rewrite
