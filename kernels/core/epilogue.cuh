// From a dot product to the stored output: alpha, beta * C, bias, activation and rounding, all in fp32.
#pragma once

#include "kernels/core/math.cuh"
#include "kernels/core/policies.cuh"

namespace cmpshim {

/// The size of dot product from which a half2 error could carry an output of this type over its largest finite value.
CMPSHIM_DEVICE float trusted_limit(DType output, float alpha) {
  return mul(output == DType::f16 ? 0x1p15F : 0x1p126F, approx_reciprocal(clamped(fabsf(alpha), 0x1p-100F, 0x1p100F)));
}

/// A sum of a half2 total and another term stays finite in fp16 if only the error of a total of that size carries it
/// over.
CMPSHIM_DEVICE float held_finite(float value, float total) {
  const bool is_near = fabsf(value) < add(65520.0F, mul(fabsf(total), 0x1p-5F));
  return is_near ? clamped(value, -65504.0F, 65504.0F) : value;
}

/// Below this, totals need not be kept for `held_finite`: taking them as this large costs less than the last rounding.
inline constexpr float kSmallTotal = 256;

/// For sums whose totals were small.
template <class T, class Policy, int R, int C>
CMPSHIM_DEVICE void hold_finite(float (&value)[R][C]) {
  if constexpr (kIsHalf2<Policy> && kIsF16<T>) {
    float largest = 0;
    for_each_cell<R, C>([&](int i, int j) { largest = fmaxf(largest, fabsf(value[i][j])); });
    if (largest >= 65520) [[unlikely]]
      for_each_cell<R, C>([&](int i, int j) { value[i][j] = held_finite(value[i][j], kSmallTotal); });
  }
}

/// Whether any total is too large for `hold_finite`.
template <class T, class Policy, int R, int C>
CMPSHIM_DEVICE bool has_large_totals(const float (&total)[R][C], float alpha) {
  float largest = 0;
  if (kIsHalf2<Policy> && kIsF16<T>)
    for_each_cell<R, C>([&](int i, int j) { largest = fmaxf(largest, fabsf(total[i][j])); });
  return mul(largest, fabsf(alpha)) >= kSmallTotal;
}

/// One output matrix. C is not read when beta is 0, and each element of it only by the thread that writes it in D.
///
/// `Layout` gives the index of an element in `d`, `c` and `bias`. Its `fits_quads` says whether four neighbours in a
/// row are contiguous and aligned, with a bias that varies only by row (`kBiasByRow`) or else only by column. One
/// that is `kStrided` has `fits_lines`, which says the same of `d` and the bias, but for the alignment.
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

  /// A half2 total below `trusted_limit` can still come near the top of fp16 with C or the bias.
  template <class Policy = SplitPolicy>
  CMPSHIM_DEVICE void store(int row, int col, float total) const {
    const float scaled = mul(alpha, total);
    float value = add(add(scaled, mul(beta, c_at(row, col))), bias_at(row, col));
    if (kIsHalf2<Policy> && type == DType::f16 && fabsf(scaled) < 0x1p15F) value = held_finite(value, scaled);
    store_element(d, type, layout.d(row, col), activate(activation, value));
  }

  /// Whether this thread's totals can go by `store_quads`.
  template <class T, class Policy, int R, int C>
  CMPSHIM_DEVICE bool takes_quads(const float (&total)[R][C]) const {
    return has_quads<T>() && !needs_care<T, Policy>(total);
  }

  /// Stores a block's tile, whose corner is at (row0, col0). `spare` is shared memory that no thread still needs.
  template <class T, class Policy, class Tile, class Spare>
  CMPSHIM_DEVICE void store_tile(int row0, int col0, float (&total)[Tile::kThreadRows][Tile::kThreadCols],
                                 Spare& spare) const {
    using Held = typename T::Bits[Tile::kRows][Tile::kCols];
    bool by_lines = false;
    if constexpr (Layout::kStrided && sizeof(Held) <= sizeof(Spare)) {
      by_lines = type == T::kType && beta == 0 && layout.fits_lines() && !has_quads<T>() &&
                 !barrier_any(needs_care<T, Policy>(total));
    }
    if (by_lines || takes_quads<T, Policy>(total)) {
      finish_values<T, Policy, Tile>(row0, col0, total);
      if (by_lines) {
        write_lines<T, Tile>(row0, col0, total, reinterpret_cast<Held&>(spare));
      } else {
        write_quads<T, Tile>(row0, col0, total);
      }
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

  template <class T, class Policy, class Tile>
  CMPSHIM_DEVICE void store_quads(int row0, int col0, float (&total)[Tile::kThreadRows][Tile::kThreadCols]) const {
    finish_values<T, Policy, Tile>(row0, col0, total);
    write_quads<T, Tile>(row0, col0, total);
  }

 private:
  template <class T>
  struct alignas(4 * sizeof(typename T::Bits)) Quad {
    Word word[sizeof(typename T::Bits)];
  };

  template <class T>
  static CMPSHIM_DEVICE Quad<T> quad_of(const float* v) {
    if constexpr (kIsF32<T>) {
      return {{as_word(v[0]), as_word(v[1]), as_word(v[2]), as_word(v[3])}};
    } else {
      return {{T::pack(v[0], v[1]), T::pack(v[2], v[3])}};
    }
  }

  template <class T>
  CMPSHIM_DEVICE bool has_quads() const {
    using Bits = typename T::Bits;
    return type == T::kType && cols % 4 == 0 &&
           layout.fits_quads(static_cast<const Bits*>(d), beta == 0 ? nullptr : static_cast<const Bits*>(c));
  }

  /// Only `store` keeps the totals, for the top of fp16.
  template <class T, class Policy, int R, int C>
  CMPSHIM_DEVICE bool needs_care(const float (&total)[R][C]) const {
    return (beta != 0 || bias != nullptr) && has_large_totals<T, Policy>(total, alpha);
  }

  /// f(row, col, the first of four values), for those of this thread that start inside the matrix.
  template <class Tile, class F>
  CMPSHIM_DEVICE void for_each_quad(int row0, int col0, float (&value)[Tile::kThreadRows][Tile::kThreadCols],
                                    F f) const {
    for_each_cell<Tile::kThreadRows, Tile::kThreadCols / 4>([&](int i, int q) {
      const int row = row0 + Tile::row(thread_index(), i);
      const int col = col0 + Tile::col(thread_index(), 4 * q);
      if (row < rows && col < cols) f(row, col, &value[i][4 * q]);
    });
  }

  /// Turns totals into outputs, but for the rounding.
  template <class T, class Policy, class Tile>
  CMPSHIM_DEVICE void finish_values(int row0, int col0, float (&value)[Tile::kThreadRows][Tile::kThreadCols]) const {
    using Bits = typename T::Bits;
    constexpr int kRows = Tile::kThreadRows;
    constexpr int kCols = Tile::kThreadCols;
    const auto row_of = [&](int i) { return row0 + Tile::row(thread_index(), i); };
    const auto col_of = [&](int j) { return col0 + Tile::col(thread_index(), j); };
    const auto change_each = [&](auto f) {
      for_each_cell<kRows, kCols>([&](int i, int j) { value[i][j] = f(value[i][j], i, j); });
    };

    if (alpha != 1) change_each([&](float v, int, int) { return mul(alpha, v); });
    if (beta != 0) {
      for_each_quad<Tile>(row0, col0, value, [&](int row, int col, float* v) {
        const Quad<T> quad = *reinterpret_cast<const Quad<T>*>(static_cast<const Bits*>(c) + layout.c(row, col));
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
    if (beta != 0 || bias != nullptr) hold_finite<T, Policy>(value);
    if (activation == Activation::gelu) {
      change_each([](float v, int, int) { return gelu_tanh(v); });
    } else if (activation != Activation::none) {
      change_each([&](float v, int, int) { return rectify(activation, v); });
    }
  }

  template <class T, class Tile>
  CMPSHIM_DEVICE void write_quads(int row0, int col0, float (&value)[Tile::kThreadRows][Tile::kThreadCols]) const {
    for_each_quad<Tile>(row0, col0, value, [&](int row, int col, const float* v) {
      *reinterpret_cast<Quad<T>*>(static_cast<typename T::Bits*>(d) + layout.d(row, col)) = quad_of<T>(v);
    });
  }

  /// For rows that are not aligned. Through shared memory, neighbouring threads get neighbouring outputs.
  template <class T, class Tile>
  CMPSHIM_DEVICE void write_lines(int row0, int col0, float (&value)[Tile::kThreadRows][Tile::kThreadCols],
                                  typename T::Bits (&held)[Tile::kRows][Tile::kCols]) const {
    if constexpr (Layout::kStrided) {
      for_each_cell<Tile::kThreadRows, Tile::kThreadCols / 4>([&](int i, int q) {
        reinterpret_cast<Quad<T>&>(held[Tile::row(thread_index(), i)][Tile::col(thread_index(), 4 * q)]) =
            quad_of<T>(&value[i][4 * q]);
      });
      barrier();
      constexpr int kAtOnce = Tile::kThreads / Tile::kCols;
      static_assert(kAtOnce > 0);
      constexpr int kBatch = 8;
      const int col = thread_index() % Tile::kCols;
      const int end = col0 + col < cols ? smaller(rows - row0, Tile::kRows) : 0;
      const int own = thread_index() / Tile::kCols;
      if (end == Tile::kRows) {
        auto* to = static_cast<typename T::Bits*>(d) + layout.d(row0 + own, col0 + col);
        const auto step = layout.d(kAtOnce, 0);
#pragma unroll
        for (int i = 0; i < Tile::kRows; i += kAtOnce, to += step) *to = held[own + i][col];
        return;
      }
#pragma unroll 1
      for (int first = own; first < end; first += kBatch * kAtOnce) {
        typename T::Bits batch[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) batch[i] = held[first + i * kAtOnce][col];
        auto* const to = static_cast<typename T::Bits*>(d) + layout.d(row0 + first, col0 + col);
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (first + i * kAtOnce < end) to[layout.d(i * kAtOnce, 0)] = batch[i];
        }
      }
    }
  }
};

}  // namespace cmpshim
