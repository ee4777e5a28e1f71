// The stages of the sliced-K product, and how they are filled. An octet of a row stays a chunk, as the caller has it.
#pragma once

#include "kernels/core/divisor.cuh"
#include "kernels/core/math.cuh"
#include "kernels/core/pairs.cuh"

namespace cmpshim::sliced {

inline constexpr int kWarps = 8;
inline constexpr int kThreads = 32 * kWarps;
/// Of a tile. A prompt's 77 tokens fill two, and the widths of diffusion models are multiples of it.
inline constexpr int kSide = 40;
inline constexpr int kOctets = 16;  ///< along K, in a stage
inline constexpr int kDepth = 8 * kOctets;

/// For each octet, a stage has lines for the rows of A and then for those of B, whose words are exchanged. One more
/// spreads the stores over the banks.
inline constexpr int kLines = 2 * kSide + 1;
using Stage = Chunk[kOctets * kLines];

/// Rows that are 8 apart lie side by side.
constexpr int line_of(int row) { return row % 8 * (kSide / 8) + row / 8; }

/// A or B. Its rows are whole, aligned octets.
struct Operand {
  const F16::Bits* data;
  int row_bytes;
  int rows;

  CMPSHIM_DEVICE Operand from_row(int first) const { return {row(first), row_bytes, rows - first}; }

  /// Those past the end repeat the last.
  CMPSHIM_DEVICE const F16::Bits* row(int index) const { return stepped(data, smaller(index, rows - 1), row_bytes); }
};

/// The first half of the threads fetches A, and the second B: each one octet of every 8th row.
class Loader {
 public:
  static constexpr int kLoads = kSide / 8;

  CMPSHIM_DEVICE Loader(const Operand& a, const Operand& b, int depth) : depth_(depth) {
    const int lane = thread_index() % 32;
    const Operand sampled = lane < kOctets ? a : b;
    sample_ = load_readonly(reinterpret_cast<const Chunk*>(sampled.row(octet() * kSide / kOctets)) +
                            smaller(octet(), depth / 8 - 1));
    const Operand own = has_b() ? b : a;
#pragma unroll
    for (int n = 0; n < kLoads; ++n) rows_[n] = own.row(first_row() + 8 * n);
  }

  /// Fetches the first stage, and forgets any scale.
  CMPSHIM_DEVICE void start() {
    k_ = 8 * octet();
    exponent_ = 0;
#pragma unroll
    for (int n = 0; n < kLoads; ++n) fetch(n);
  }

  /// For B, from a sample that all warps have. Only small products are moved, and B no further than to about 2^7.
  CMPSHIM_DEVICE int choose_exponent() {
    const auto two = [&](int w) { return half2_add(half2_abs(sample_.word[w]), half2_abs(sample_.word[w + 1])); };
    Word sum = half2_add(two(0), two(2));
#pragma unroll
    for (int lanes = kOctets / 2; lanes > 0; lanes /= 2) sum = half2_add(sum, half2_across(sum, lanes));
    const auto mean = [&](int lane) { return mul(half2_total(warp_read(sum, lane)), 1.0F / kDepth); };
    const float of_b = mean(kOctets);
    const float product = mul(mean(0), of_b);
    const bool is_small = product > 0 && product < 0x1p-7F;
    exponent_ = is_small ? clamped(smaller(-5 - exponent_of(product), 7 - exponent_of(of_b)), 0, 15) : 0;
    return exponent_;
  }

  /// Before the stores of a stage that has so much of K `left`. It scales B, and clears what is past the end.
  CMPSHIM_DEVICE void prepare(int left) {
    if (!scales() && (left >= kDepth || left <= 0)) [[likely]]
      return;
    const Word factor = half2_power_of_two(has_b() ? exponent_ : 0);
    for_each_cell<kLoads, 4>(
        [&](int n, int w) { fetched_[n].word[w] = k_ < depth_ ? half2_mul(fetched_[n].word[w], factor) : 0; });
  }

  /// How many stages can be stored before the next `prepare`. One follows the last, and its values go unused.
  CMPSHIM_DEVICE int plain_stages(int left) const {
    return scales() || left < kDepth ? 1 : left / kDepth + (left % kDepth == 0 ? 1 : 0);
  }

  /// Stores one of this thread's chunks, and fetches that of the next stage.
  CMPSHIM_DEVICE void advance(int n, Stage& stage) {
    const Word(&words)[4] = fetched_[n].word;
    Chunk stored;
#pragma unroll
    for (int w = 0; w < 4; ++w) stored.word[w] = bytes_of(words[w], words[w ^ 1], selector_);
    stage[place_ + n] = stored;
    seen_[n] |= words[0] | words[1] | words[2] | words[3];
    if (n == 0) k_ += kDepth;
    fetch(n);
  }

  CMPSHIM_DEVICE void advance(Stage& stage) {
#pragma unroll
    for (int n = 0; n < kLoads; ++n) advance(n, stage);
  }

  CMPSHIM_DEVICE void mark_filled(bool (&is_filled)[2 * kSide]) const {
#pragma unroll
    for (int n = 0; n < kLoads; ++n) {
      const Word lanes = warp_ballot((seen_[n] & 0x7fff7fffU) != 0) >> (thread_index() & kOctets);
      if (octet() == 0) is_filled[place_ + n] = (lanes & 0xffffU) != 0;
    }
  }

 private:
  static CMPSHIM_DEVICE bool has_b() { return thread_index() >= kThreads / 2; }
  static CMPSHIM_DEVICE int octet() { return thread_index() % kOctets; }
  static CMPSHIM_DEVICE int first_row() { return thread_index() / kOctets % 8; }

  CMPSHIM_DEVICE bool scales() const { return warp_ballot(exponent_ != 0) != 0; }

  /// Past the end it repeats the last octet, which keeps predicates out of the loop.
  CMPSHIM_DEVICE void fetch(int n) {
    const auto k = static_cast<unsigned>(smaller(k_, depth_ - 8));
    fetched_[n] = load_readonly(reinterpret_cast<const Chunk*>(rows_[n] + k));
  }

  int depth_;
  int place_ = pinned(octet() * kLines + (has_b() ? kSide : 0) + line_of(first_row()));
  Word selector_ = pinned(has_b() ? 0x7654 : 0x3210);
  int k_ = 0;  ///< of the fetched chunks
  int exponent_ = 0;
  Chunk sample_;
  const F16::Bits* rows_[kLoads];
  Chunk fetched_[kLoads];
  Word seen_[kLoads] = {};
};

}  // namespace cmpshim::sliced
