// Attention in fp16 from many queries to the tokens of a short prompt: what a block of either pass takes, and how.
//
// A block has 64 queries of one head, and all of that head's K and V. Nothing is packed beforehand. Each warp owns 16
// rows, of which a thread holds 4, with every 8th key or with 8 neighbouring channels. In shared memory a row of any
// tensor stays a line of its channels, as the caller has it.
#pragma once

#include "kernels/attention/half2_mean.cuh"
#include "kernels/attention/layout.cuh"
#include "kernels/core/vectors.cuh"

namespace cmpshim::cross {

using Shape = AttentionShape<8, 2>;

inline constexpr int kMostKeys = 80;
inline constexpr int kWidest = 64;
inline constexpr int kWarps = kAttentionThreads / 32;
inline constexpr int kOwnKeys = kMostKeys / Shape::kLanes;

/// A thread's scores, or anything else of a row and a key.
using Cells = float[4][kOwnKeys];

/// A thread's channels of its rows.
using Rows = Chunk[4];

/// The spare chunk spreads lines over the banks. Other values are kept in it, so that more blocks fit on Turing.
struct Line {
  Chunk octets[kWidest / 8];
  Chunk spare;

  /// Of Q or dOUT, whose words are exchanged.
  CMPSHIM_DEVICE Chunk row_octet(int octet) const { return with_words_exchanged(octets[octet]); }
};

/// One value for each of a thread's rows.
struct alignas(8) Quad {
  Word pairs[2];
};

/// What the host works out for both passes.
struct Plan {
  explicit Plan(const AttentionCall& c)
      : tiles(ceil_div(c.queries, Shape::kRows)),
        group(c.group),
        kv_heads(c.kv_heads),
        score_error(ScoreError::of_two_runs(c.dim, c.scale)) {}

  static bool suits(const AttentionCall& c) {
    return c.mask_kind == MaskKind::none && c.keys <= kMostKeys && std::max(c.dim, c.value_dim) <= kWidest &&
           c.queries <= 1 << 29 && 1.0 * c.units() * c.group * ceil_div(c.queries, Shape::kRows) < 0x1p31;
  }

  [[nodiscard]] constexpr int unit_tiles() const { return group.value * tiles.value; }

  Divisor tiles;  ///< of one head
  Divisor group, kv_heads;
  ScoreError score_error;
};

/// Over the lanes that share a row.
template <class Combine>
CMPSHIM_DEVICE Word along_row(Word pair, Combine combine) {
#pragma unroll
  for (int lanes = Shape::kLanes; lanes > 1; lanes /= 2) pair = combine(pair, half2_across(pair, lanes));
  return pair;
}

/// Over the lanes that share their channels.
template <class Combine>
CMPSHIM_DEVICE Word across_rows(Word pair, Combine combine) {
  pair = combine(pair, half2_across(pair, 1));
  return combine(pair, half2_across(pair, 16));
}

/// A thread's part in staging K or V: its channels of a few keys.
struct KeyPart {
  static constexpr int kCount = kMostKeys / Shape::kWarpRows;

  Chunk keys[kCount];
  Chunk samples[2];  ///< for the centre; all warps have the same
};

class Tile {
 public:
  struct Place {
    int row, channel;
  };

  /// `index` counts the tiles of a head, then the heads, and then the batch. A kernel should know at compile time
  /// whether it has `whole_octets`, since it is short, and would otherwise jump over much code that it never runs.
  CMPSHIM_DEVICE Tile(const AttentionCall& given, const Plan& its_plan, int index, bool whole_octets)
      : call(given), plan(its_plan), has_whole_octets_(whole_octets) {
    first_query = plan.tiles.take(index) * Shape::kRows + warp * Shape::kWarpRows + row;
    const int member = plan.group.take(index);
    kv_head = plan.kv_heads.take(index);
    head = kv_head * call.group + member;
    batch = index;
  }

  CMPSHIM_DEVICE int own_key(int j) const { return col + Shape::kLanes * j; }

  /// Eight channels of K or V from each `place(n)`, with zeros past the end.
  template <int Count, class Places>
  CMPSHIM_DEVICE void load_keys(Chunk (&to)[Count], const HeadTensor& tensor, int channels, Places place) const {
    load(to, tensor, kv_head, {call.keys, channels}, place);
  }

  CMPSHIM_DEVICE void load_part(KeyPart& part, const HeadTensor& tensor, int channels) const {
    load_keys(part.keys, tensor, channels, [&](int n) { return Place{staged_key(n), 8 * col}; });
  }

  CMPSHIM_DEVICE void load_samples(KeyPart& part, const HeadTensor& tensor, int channels) const {
    load_keys(part.samples, tensor, channels,
              [&](int n) { return Place{(row + 2 * n + 1) * call.keys >> 4, 8 * col}; });
  }

  /// Takes the mean of the eight samples off each key, and returns that. Any finite vector is right.
  CMPSHIM_DEVICE Chunk centre(KeyPart& part) const {
    constexpr Word kEighth = 0x30003000U;
    Chunk mean;
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const Word own = half2_mul_add(part.samples[0].word[w], kEighth, half2_mul(part.samples[1].word[w], kEighth));
      const Word pair = across_rows(own, half2_join);
      mean.word[w] = half2_are_finite(pair) ? pair : 0;
    }
#pragma unroll
    for (int n = 0; n < KeyPart::kCount; ++n) {
      const Word factor = staged_key(n) < call.keys ? 0xbc00bc00U : 0;  // -1
#pragma unroll
      for (int w = 0; w < 4; ++w) part.keys[n].word[w] = half2_mul_add(mean.word[w], factor, part.keys[n].word[w]);
    }
    return mean;
  }

  CMPSHIM_DEVICE void stage_part(const KeyPart& part, Line* keys) const {
#pragma unroll
    for (int n = 0; n < KeyPart::kCount; ++n) keys[staged_key(n)].octets[col] = part.keys[n];
  }

  CMPSHIM_DEVICE void load_rows(Rows& to, const HeadTensor& tensor, int channels) const {
    load(to, tensor, head, {call.queries, channels}, [&](int i) { return Place{first_query + i, 8 * col}; });
  }

  /// Into the lines of this thread's warp.
  CMPSHIM_DEVICE void stage_rows(const Rows& rows, Line* lines) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) lines[row + i].octets[col] = with_words_exchanged(rows[i]);
  }

  CMPSHIM_DEVICE void read_rows(Rows& rows, const Line* lines, int octet) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) rows[i] = lines[row + i].row_octet(octet);
  }

  CMPSHIM_DEVICE void store_rows(const Rows& rows, const HeadTensor& tensor, int channels) const {
    F16::Bits* to = static_cast<F16::Bits*>(tensor.data) + tensor.offset(batch, head, first_query) + 8 * col;
#pragma unroll
    for (int i = 0; i < 4; ++i, to += tensor.row) {
      if (first_query + i < call.queries) store_octet(to, rows[i], channels - 8 * col, has_whole_octets_);
    }
  }

  const AttentionCall& call;
  const Plan& plan;
  int warp = pinned(thread_index() / 32);
  int row = pinned(Shape::lane_row(thread_index()));  ///< this thread's first, among the warp's
  int col = pinned(Shape::lane_col(thread_index()));
  int batch, kv_head, head;
  int first_query;  ///< of this thread

 private:
  CMPSHIM_DEVICE int staged_key(int n) const { return row + warp + Shape::kWarpRows * n; }

  template <int Count, class Places>
  CMPSHIM_DEVICE void load(Chunk (&to)[Count], const HeadTensor& tensor, int of_head, Place end, Places place) const {
    const F16::Bits* const start = static_cast<const F16::Bits*>(tensor.data) + tensor.offset(batch, of_head, 0);
    if (has_whole_octets_) {
#pragma unroll
      for (int n = 0; n < Count; ++n) {
        const auto [at, channel] = place(n);
        const F16::Bits* const from = stepped(start + channel, at, 2 * static_cast<int>(tensor.row));
        to[n] = at < end.row && channel < end.channel ? load_readonly(reinterpret_cast<const Chunk*>(from)) : Chunk{};
      }
    } else {
#pragma unroll
      for (int n = 0; n < Count; ++n) {
        const auto [at, channel] = place(n);
        to[n] = gather_chunk<F16>(start + at * tensor.row + channel * tensor.col,
                                  at < end.row ? end.channel - channel : 0, tensor.col);
      }
    }
  }

  bool has_whole_octets_;
};

}  // namespace cmpshim::cross
