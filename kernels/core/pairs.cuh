// Small operations on a word that holds two fp16 values.
#pragma once

#include "kernels/core/policies.cuh"

namespace cmpshim {

/// In both halves, for exponents from -14 to 15.
CMPSHIM_DEVICE Word half2_power_of_two(int exponent) { return static_cast<Word>(exponent + 15) * 0x04000400U; }

/// The top bit of each half that is Inf or NaN.
CMPSHIM_DEVICE Word half2_infinities(Word pair) { return ((pair & 0x7c007c00U) + 0x04000400U) & 0x80008000U; }
CMPSHIM_DEVICE bool half2_are_finite(Word pair) { return half2_infinities(pair) == 0; }

/// That of the lane whose number differs in the bits of `lanes`.
CMPSHIM_DEVICE Word half2_across(Word pair, int lanes) { return as_word(warp_exchange(as_float(pair), lanes)); }

/// A chunk's words lie in the two banks of the register file by turns. For a dot product of two chunks, one of them is
/// kept with its neighbouring words exchanged, so that no HFMA2 has all three operands in one bank.
CMPSHIM_DEVICE Chunk with_words_exchanged(const Chunk& c) { return {{c.word[1], c.word[0], c.word[3], c.word[2]}}; }

/// The larger half of each, side by side.
CMPSHIM_DEVICE Word half2_tops(Word first, Word second) {
  return half2_max(low_halves(first, second), high_halves(first, second));
}

/// The largest magnitude in each half of so many words.
template <int Count>
CMPSHIM_DEVICE Word half2_largest(const Word (&pairs)[Count], Word so_far = 0) {
#pragma unroll
  for (const Word pair : pairs) so_far = half2_max(half2_abs(pair), so_far);
  return so_far;
}

}  // namespace cmpshim
