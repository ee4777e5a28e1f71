// Computes a few rows of a tile again, in fp32 but from the packed V, where repairs have left too much doubt.
//
// The float kernel would take the whole tile through all of its keys in one block, while the rest of the card waits.
// Here every thread takes one key of each tile, and each warp keeps an online softmax of its own.
#pragma once

#include "kernels/attention/sharpness.cuh"

namespace cmpshim {

class ExactRows {
  using Shape = Half2Shape;
  static constexpr int kWarps = kAttentionThreads / 32;

 public:
  /// All of the block must make it, when no thread needs the stages. `is_doubtful` is said of the thread's kept row.
  CMPSHIM_DEVICE explicit ExactRows(bool is_doubtful) {
    Word own = 0;
    for (Word lanes = warp_ballot(is_doubtful); lanes != 0; lanes &= lanes - 1)
      own |= 1U << row_kept_by(lowest_bit(lanes));
    if (thread_index() % 32 == 0) shared().rows[thread_index() / 32] = own;
    barrier();
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) rows_ |= std::uint64_t{shared().rows[warp]} << (warp * Shape::kWarpRows);
    barrier();
  }

  /// The scores are computed anew for each chunk of V's columns.
  CMPSHIM_DEVICE bool are_few(int chunks) const { return count_bits(rows_) * chunks <= kMostPasses; }

  /// Overwrites their outputs, and the softmax that their keepers hold.
  CMPSHIM_DEVICE void compute(const AttentionPiece& piece, const QueryTile& at, RowSoftmax& kept) const {
#pragma unroll 1
    for (std::uint64_t left = rows_; warp_ballot(left != 0) != 0; left &= left - 1) {
      const int row = lowest_bit(left);
#pragma unroll 1
      for (int chunk = 0; chunk < piece.chunks; ++chunk) {
        const RowSoftmax softmax =
            join(piece.call, at, at.first_query + row, chunk, attend(piece, at, at.first_query + row, chunk));
        if (row == row_kept_by(thread_index())) kept = softmax;
      }
    }
  }

 private:
  /// So many take about as long as the float kernel would.
  static constexpr int kMostPasses = 8;

  /// A warp's keys, for four columns.
  struct Part {
    RowSoftmax softmax;
    float sums[4] = {};
  };

  struct Shared {
    Chunk sums[kWarps][Shape::kCols / 4];
    float tops[kWarps], weights[kWarps];
    Word rows[kWarps];
  };

  static CMPSHIM_DEVICE Shared& shared() { return reinterpret_cast<Shared&>(shared_memory<AttentionShared<Shape>>()); }

  /// Each half of a warp weighs the values of 16 of its keys.
  static CMPSHIM_DEVICE Part attend(const AttentionPiece& piece, const QueryTile& at, int query, int chunk) {
    constexpr int kSteps = 8;
    const int thread = opaque(thread_index());
    const int end = piece.call.mask_kind == MaskKind::causal ? smaller(piece.call.keys, query + 1) : piece.call.keys;
    std::int64_t tile = std::int64_t{at.unit} * piece.key_tiles.value;
    Part part;
#pragma unroll 1
    for (int key = thread; warp_ballot(key < end) != 0; key += Shape::kKeys, ++tile) {
      const Word* const values = piece.values_of<Shape>(tile) +
                                 (chunk * Shape::kKeySteps + thread / 16 * kSteps) * Shape::kCols + thread % 16 * 4;
      Chunk pairs[kSteps];
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        pairs[step] = load_readonly(reinterpret_cast<const Chunk*>(values + step * Shape::kCols));
      const float unscale = piece.key_fits[2 * tile + 1].unscale;
      float score = 0;
      with_type(piece.call.type, [&]<class T>(T) { score = exact_score<T>(piece, at, query, smaller(key, end - 1)); });
      score = key < end ? score : -kInfinity;

      float top = fmaxf(part.softmax.top, score);
#pragma unroll
      for (int distance = 16; distance > 0; distance /= 2) top = fmaxf(top, warp_exchange(top, distance));
      const float decay = approx_exp(add(part.softmax.top, -exponent_base(top)));
      const float weight = approx_exp(add(score, -exponent_base(top)));
      part.softmax = {top, add(mul(part.softmax.sum, decay), weight)};
      float sums[4] = {};
      for_each_cell<kSteps, 2>([&](int step, int half) {
        const float of_key = as_float(warp_read(as_word(weight), (thread & 16) + 2 * step + half));
#pragma unroll
        for (int e = 0; e < 4; ++e)
          sums[e] = SplitPolicy::mul_add(of_key, element_of<F16>(pairs[step], 2 * e + half), sums[e]);
      });
#pragma unroll
      for (int e = 0; e < 4; ++e) part.sums[e] = add(mul(part.sums[e], decay), mul(sums[e], unscale));
    }
    part.softmax.sum = warp_sum(part.softmax.sum);
#pragma unroll
    for (float& sum : part.sums) sum = add(sum, warp_exchange(sum, 16));
    return part;
  }

  /// Stores the outputs, and gives every thread the row's softmax.
  static CMPSHIM_DEVICE RowSoftmax join(const AttentionCall& call, const QueryTile& at, int query, int chunk,
                                        const Part& part) {
    const int thread = opaque(thread_index());
    barrier();
    if (thread % 32 < 16) shared().sums[thread / 32][thread % 16] = chunk_of(part.sums);
    if (thread % 32 == 0) {
      shared().tops[thread / 32] = part.softmax.top;
      shared().weights[thread / 32] = part.softmax.sum;
    }
    barrier();
    RowSoftmax all;
    float sum = 0;
#pragma unroll
    for (const float top : shared().tops) all.top = fmaxf(all.top, top);
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const float share = approx_exp(add(shared().tops[warp], -exponent_base(all.top)));
      all.sum = SplitPolicy::mul_add(shared().weights[warp], share, all.sum);
      sum = SplitPolicy::mul_add(as_float(shared().sums[warp][thread / 4 % 16].word[thread % 4]), share, sum);
    }
    const float output[1] = {mul(sum, normaliser(all.sum))};
    if (const int column = chunk * Shape::kCols + thread; thread < Shape::kCols && column < call.value_dim) {
      with_type(call.type, [&]<class T>(T) {
        store_vector<T>(call.out.data, call.out.offset(at.batch, at.head, query) + column, output);
      });
    }
    return all;
  }

  std::uint64_t rows_ = 0;  ///< as bits
};

}  // namespace cmpshim
