// From a dot product to the stored output: alpha, beta * C, bias, activation and rounding, all in fp32.
#pragma once

#include "kernels/core/math.cuh"
#include "kernels/core/policies.cuh"

namespace cmpshim {

/// The size of dot product from which a half2 error could carry an output of this type over its largest finite value.
CMPSHIM_DEVICE float trusted_limit(DType output, float alpha) {
  return mul(output == DType::f16 ? 0x1p15F : 0x1p126F, approx_reciprocal(clamped(fabsf(alpha), 0x1p-100F, 0x1p100F)));
}

/// One output matrix. C is not read when beta is 0, and each element of it only by the thread that writes it in D.
///
/// `Layout` gives the index of an element in `d`, `c` and `bias`. Its `fits_quads` says whether four neighbours in a
/// row are contiguous and aligned, with a bias that varies only by row (`kBiasByRow`) or else only by column.
template <class Layout>
struct Epilogue {
  void* d;
  const void* c;
  const void* bias;
  Layout layout;
  int rows, cols;
  float alpha, beta;
  DType type, bias_type;
  Activation activation;

  CMPSHIM_DEVICE float c_at(int row, int col) const {
    return beta == 0 ? 0 : load_element(c, type, layout.c(row, col));
  }

  CMPSHIM_DEVICE float bias_at(int row, int col) const {
    return bias == nullptr ? 0 : load_element(bias, bias_type, layout.bias(row, col));
  }

  /// A half2 total below `trusted_limit` can still come near the top of fp16 with C or the bias. If only its possible
  /// error carries it over, the output stays finite.
  template <class Policy = SplitPolicy>
  CMPSHIM_DEVICE void store(int row, int col, float total) const {
    const float scaled = mul(alpha, total);
    float value = add(add(scaled, mul(beta, c_at(row, col))), bias_at(row, col));
    if (kIsHalf2<Policy> && type == DType::f16 && fabsf(scaled) < 0x1p15F) {
      const float excess = add(fabsf(value), -65504.0F);
      if (excess > 0 && excess < mul(fabsf(scaled), 0x1p-5F)) value = copysignf(65504.0F, value);
    }
    store_element(d, type, layout.d(row, col), activate(activation, value));
  }

  /// Whether this thread's totals can go by `store_quads`, which has no such care for the top of fp16. Below 256, a
  /// total's error is less than the rounding there.
  template <class T, class Policy, int R, int C>
  CMPSHIM_DEVICE bool takes_quads(const float (&total)[R][C]) const {
    using Bits = typename T::Bits;
    if (type != T::kType || cols % 4 != 0) return false;
    if (!layout.fits_quads(static_cast<const Bits*>(d), beta == 0 ? nullptr : static_cast<const Bits*>(c)))
      return false;
    float largest = 0;
    if (kIsHalf2<Policy> && kIsF16<T> && (beta != 0 || bias != nullptr)) {
      for_each_cell<R, C>([&](int i, int j) { largest = fmaxf(largest, fabsf(total[i][j])); });
    }
    return !(mul(largest, fabsf(alpha)) >= 256);
  }

  /// Stores a block's tile, whose corner is at (row0, col0). `spare` is shared memory that no thread still needs.
  template <class T, class Policy, class Tile, class Spare>
  CMPSHIM_DEVICE void store_tile(int row0, int col0, float (&total)[Tile::kThreadRows][Tile::kThreadCols],
                                 Spare& spare) const {
    if (takes_quads<T, Policy>(total)) {
      store_quads<T, Tile>(row0, col0, total);
      return;
    }
    // Registers cannot be indexed by a loop, so they pass through shared memory. Unrolling `store` would make this
    // path larger than the rest of the kernel.
    constexpr int kBatchRows = 4;
    constexpr int kBatch = kBatchRows * Tile::kThreadCols;
    static_assert(sizeof(Spare) >= sizeof(Word) * kBatch * Tile::kThreads);
    Word* mine = reinterpret_cast<Word*>(&spare) + thread_index();
#pragma unroll
    for (int first = 0; first < Tile::kThreadRows; first += kBatchRows) {
      for_each_cell<kBatchRows, Tile::kThreadCols>(
          [&](int i, int j) { mine[(i * Tile::kThreadCols + j) * Tile::kThreads] = as_word(total[first + i][j]); });
#pragma unroll 1
      for (int index = 0; index < kBatch; ++index) {
        const int row = row0 + Tile::row(thread_index(), first + index / Tile::kThreadCols);
        const int col = col0 + Tile::col(thread_index(), index % Tile::kThreadCols);
        if (row < rows && col < cols) store<Policy>(row, col, as_float(mine[index * Tile::kThreads]));
      }
    }
  }

  template <class T, class Tile>
  CMPSHIM_DEVICE void store_quads(int row0, int col0, float (&value)[Tile::kThreadRows][Tile::kThreadCols]) const {
    using Bits = typename T::Bits;
    struct alignas(4 * sizeof(Bits)) Quad {
      Word word[sizeof(Bits)];
    };
    constexpr int kRows = Tile::kThreadRows;
    constexpr int kCols = Tile::kThreadCols;
    const auto row_of = [&](int i) { return row0 + Tile::row(thread_index(), i); };
    const auto col_of = [&](int j) { return col0 + Tile::col(thread_index(), j); };
    const auto for_each_quad = [&](auto f) {
      for_each_cell<kRows, kCols / 4>([&](int i, int q) {
        if (row_of(i) < rows && col_of(4 * q) < cols) f(row_of(i), col_of(4 * q), &value[i][4 * q]);
      });
    };
    const auto change_each = [&](auto f) {
      for_each_cell<kRows, kCols>([&](int i, int j) { value[i][j] = f(value[i][j], i, j); });
    };

    if (alpha != 1) change_each([&](float v, int, int) { return mul(alpha, v); });
    if (beta != 0) {
      for_each_quad([&](int row, int col, float* v) {
        const Quad quad = *reinterpret_cast<const Quad*>(static_cast<const Bits*>(c) + layout.c(row, col));
        Chunk old{};
#pragma unroll
        for (unsigned w = 0; w < sizeof(Bits); ++w) old.word[w] = quad.word[w];
#pragma unroll
        for (int e = 0; e < 4; ++e) v[e] = add(v[e], mul(beta, element_of<T>(old, e)));
      });
    }
    if (bias != nullptr) {
      constexpr bool kByRow = Layout::kBiasByRow;
      float terms[kByRow ? kRows : kCols];
      const auto load = [&](auto element) {
        using Bias = decltype(element);
#pragma unroll
        for (int i = 0; i < (kByRow ? kRows : kCols); ++i) {
          const auto index =
              kByRow ? layout.bias(smaller(row_of(i), rows - 1), 0) : layout.bias(0, smaller(col_of(i), cols - 1));
          terms[i] = to_float<Bias>(static_cast<const typename Bias::Bits*>(bias)[index]);
        }
      };
      bias_type == T::kType ? load(T{}) : load(F32{});
      change_each([&](float v, int i, int j) { return add(v, terms[kByRow ? i : j]); });
    }
    if (activation == Activation::gelu) {
      change_each([](float v, int, int) { return gelu_tanh(v); });
    } else if (activation != Activation::none) {
      change_each([&](float v, int, int) { return rectify(activation, v); });
    }
    for_each_quad([&](int row, int col, const float* v) {
      auto& to = *reinterpret_cast<Quad*>(static_cast<Bits*>(d) + layout.d(row, col));
      if constexpr (kIsF32<T>) {
        to = {{as_word(v[0]), as_word(v[1]), as_word(v[2]), as_word(v[3])}};
      } else {
        to = {{T::pack(v[0], v[1]), T::pack(v[2], v[3])}};
      }
    });
  }
};

}  // namespace cmpshim
