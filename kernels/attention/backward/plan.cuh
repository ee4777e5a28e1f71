// Cuts a backward pass into pieces that fit its scratch, and queues them.
#pragma once

#include <array>
#include <numeric>
#include <utility>

#include "kernels/attention/backward/gradients.cuh"
#include "kernels/attention/backward/scores.cuh"
#include "kernels/core/accounting.cuh"

namespace cmpshim::backward {

template <class Policy>
class Plan {
 public:
  /// The largest pieces within `limit` bytes, or else the smallest there are.
  Plan(const AttentionBackwardCall& call, std::size_t limit)
      : call_(call),
        row_tiles_(std::int64_t{call.group} * ceil_div(call.queries, kSide)),
        key_tiles_(ceil_div(call.keys, kSide)),
        rows_(evened(row_tiles_, kLongestPlainSum / kSide)),
        keys_(evened(key_tiles_, kLongestPlainSum / kSide)) {
    // Square pieces give each of the three products enough blocks.
    while (bytes() > limit && rows_ * keys_ > 1) {
      if (rows_ >= keys_) {
        rows_ = evened(row_tiles_, rows_ * 3 / 4);
      } else {
        keys_ = evened(key_tiles_, keys_ * 3 / 4);
      }
    }
    if (rows_ == row_tiles_ && keys_ == key_tiles_ && bytes() <= limit)
      units_ = evened(call.units(), static_cast<std::int64_t>(limit / bytes()));
  }

  [[nodiscard]] std::size_t bytes() const {
    const auto sizes = parts();
    return std::reduce(sizes.begin(), sizes.end());
  }

  [[nodiscard]] std::int64_t pieces() const {
    return ceil_div(call_.units(), units_) * ceil_div(row_tiles_, rows_) * ceil_div(key_tiles_, keys_);
  }

  /// Of a piece's last launch.
  [[nodiscard]] std::int64_t gradient_blocks() const { return blocks_of(units_, rows_, keys_); }

  int queue(void* scratch, Word* redone) const {
    Piece piece = piece_in(static_cast<char*>(scratch));
    piece.redone = redone;
    int error = 0;
    for (std::int64_t unit = 0; unit < call_.units() && error == 0; unit += units_) {
      piece.first_unit = static_cast<int>(unit);
      piece.units = static_cast<int>(std::min(units_, call_.units() - unit));
      for (std::int64_t row = 0; row < row_tiles_ && error == 0; row += rows_) {
        piece.rows = range_of(row, rows_, row_tiles_);
        for (std::int64_t key = 0; key < key_tiles_ && error == 0; key += keys_) {
          piece.keys = range_of(key, keys_, key_tiles_);
          error = queue_piece(piece);
        }
      }
    }
    return error;
  }

 private:
  static constexpr bool kHalf2 = kIsHalf2<Policy>;

  /// The size of the fewest equal parts that have at most `most` each.
  static std::int64_t evened(std::int64_t whole, std::int64_t most) {
    return ceil_div(whole, ceil_div(whole, std::min(most, whole)));
  }

  static TileRange range_of(std::int64_t first, std::int64_t most, std::int64_t end) {
    return {static_cast<int>(first), Divisor(std::min(most, end - first)), first + most >= end};
  }

  [[nodiscard]] int chunks() const { return ceil_div(call_.dim, kSide); }
  [[nodiscard]] int value_chunks() const { return ceil_div(call_.value_dim, kSide); }
  [[nodiscard]] int key_tiles_across() const { return chunks() + value_chunks(); }
  [[nodiscard]] int row_tiles_across() const { return key_tiles_across() + (kHalf2 ? chunks() : 0); }

  [[nodiscard]] std::int64_t blocks_of(std::int64_t units, std::int64_t rows, std::int64_t keys) const {
    return units * (rows * chunks() + keys * key_tiles_across());
  }

  /// In bytes, and in the order in which `piece_in` takes them.
  [[nodiscard]] std::array<std::int64_t, 12> parts() const {
    constexpr std::int64_t kTile = kTileChunks<Policy> * sizeof(Chunk);
    constexpr std::int64_t kSums = kSide * kSide * sizeof(float);
    constexpr std::int64_t kFits = kHalf2 ? sizeof(TileFits) : 0;
    const std::int64_t rows = units_ * rows_;
    const std::int64_t keys = units_ * keys_;
    const std::int64_t waiting_keys = rows_ < row_tiles_ ? key_tiles_ : 0;
    return {rows * row_tiles_across() * kTile,
            keys * key_tiles_across() * kTile,
            rows * keys_ * kTile,
            rows * keys_ * kTile,
            keys_ < key_tiles_ ? rows * chunks() * kSums : 0,
            waiting_keys * chunks() * kSums,
            waiting_keys * value_chunks() * kSums,
            rows * kSide * std::int64_t{sizeof(RowTerms)},
            kHalf2 ? rows * kSide * std::int64_t{sizeof(Word)} : 0,
            rows * kFits,
            keys * kFits,
            kHalf2 ? rows * keys_ * std::int64_t{kGradients * sizeof(float)} : 0};
  }

  Piece piece_in(char* next) const {
    Piece p{};
    p.call = call_;
    p.kv_heads = Divisor(call_.kv_heads);
    p.group = Divisor(call_.group);
    p.chunks = Divisor(chunks());
    p.value_chunks = Divisor(value_chunks());
    const auto sizes = parts();
    const std::int64_t* size = sizes.data();
    const auto take = [&]<class... T>(T*&... part) {
      ((part = reinterpret_cast<T*>(std::exchange(next, next + *size++))), ...);
    };
    take(p.row_copies, p.key_copies, p.weights, p.d_scores, p.query_sums, p.key_sums, p.value_sums, p.terms,
         p.weight_sums, p.row_fits, p.key_fits, p.run_scales);
    p.row_tiles_across = row_tiles_across();
    p.key_tiles_across = key_tiles_across();
    p.score_error = ScoreError::in_float(call_.dim, ceil_div(call_.dim, 2 * Tile::kSteps), 1);
    p.tolerance = score_tolerance(call_.type);
    return p;
  }

  int queue_piece(const Piece& piece) const {
    const std::int64_t rows = piece.rows.count.value;
    const std::int64_t keys = piece.keys.count.value;
    int error = queue_copies<std::conditional_t<kHalf2, Half2Policy, SplitPolicy>>(piece);
    if (error == 0) error = launch(score_tiles<Policy>, piece.units * rows * keys, kThreads, call_.stream, piece);
    if (error != 0) return error;
    return launch(gradient_tiles<Policy>, blocks_of(piece.units, rows, keys), kThreads, call_.stream, piece);
  }

  const AttentionBackwardCall& call_;
  std::int64_t row_tiles_, key_tiles_;  ///< of a unit
  std::int64_t rows_, keys_;            ///< the tiles of a piece
  std::int64_t units_ = 1;
};

}  // namespace cmpshim::backward
