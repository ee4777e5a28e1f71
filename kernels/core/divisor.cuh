#pragma once

#include <bit>

#include "kernels/core/intrinsics.cuh"

namespace cmpshim {

/// Division by a number that the host knows, as a multiplication. Dividends are from 0 to 2^31 - 1.
struct Divisor {
  int value = 1;
  Word multiplier = 0;
  int shift = 0;

  Divisor() = default;

  /// 0 is taken as 1, for the size of something that is empty.
  explicit Divisor(std::int64_t divisor) : value(divisor < 1 ? 1 : static_cast<int>(divisor)) {
    shift = static_cast<int>(std::bit_width(static_cast<Word>(value - 1)));
    multiplier = static_cast<Word>((((std::uint64_t{1} << shift) - value) << 32) / value + 1);
  }

  CMPSHIM_DEVICE int quotient(int n) const {
    const auto word = static_cast<Word>(n);
    return static_cast<int>((static_cast<Word>(std::uint64_t{word} * multiplier >> 32) + word) >> shift);
  }

  /// Takes the lowest digit off `n`.
  CMPSHIM_DEVICE int take(int& n) const {
    const int whole = n;
    n = quotient(n);
    return whole - n * value;
  }
};

}  // namespace cmpshim
