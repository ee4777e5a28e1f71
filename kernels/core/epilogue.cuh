// From a dot product to the stored output: alpha, beta * C, bias, activation and rounding, all in fp32.
#pragma once

#include "kernels/core/math.cuh"
#include "kernels/core/policies.cuh"
#include "shim/ops/gemm_call.hpp"

namespace cmpshim {

/// One output matrix. C is not read when beta is 0, and each element of it only by the thread that writes it in D.
struct Epilogue {
  void* d;
  const void* c;
  const void* bias;
  Strides d_strides, c_strides, bias_strides;
  int rows, cols;
  float alpha, beta;
  DType type, bias_type;
  Activation activation;

  CMPSHIM_DEVICE float c_at(int row, int col) const {
    return beta == 0 ? 0 : load_element(c, type, row * c_strides.row + col * c_strides.col);
  }

  CMPSHIM_DEVICE float bias_at(int row, int col) const {
    return bias == nullptr ? 0 : load_element(bias, bias_type, row * bias_strides.row + col * bias_strides.col);
  }

  CMPSHIM_DEVICE void store(int row, int col, float total) const {
    const float value = add(add(mul(alpha, total), mul(beta, c_at(row, col))), bias_at(row, col));
    store_element(d, type, row * d_strides.row + col * d_strides.col, activate(activation, value));
  }

  /// Stores a block's tile, whose corner is at (row0, col0). `spare` is shared memory that no thread still needs.
  template <class T, class Tile, class Spare>
  CMPSHIM_DEVICE void store_tile(int row0, int col0, float (&total)[Tile::kThreadRows][Tile::kThreadCols],
                                 Spare& spare) const {
    if (fits_quads<T>()) {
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
        if (row < rows && col < cols) store(row, col, as_float(mine[index * Tile::kThreads]));
      }
    }
  }

 private:
  template <class T>
  struct alignas(4 * sizeof(typename T::Bits)) Quad {
    Word word[sizeof(typename T::Bits)];
  };

  /// Whether four neighbouring outputs can move in one instruction, with one bias for all rows.
  template <class T>
  CMPSHIM_DEVICE bool fits_quads() const {
    const auto fits = [](const void* base, const Strides& s) {
      return s.col == 1 && is_aligned(static_cast<const typename T::Bits*>(base), s.row, sizeof(Quad<T>));
    };
    return type == T::kType && cols % 4 == 0 && fits(d, d_strides) && (beta == 0 || fits(c, c_strides)) &&
           (bias == nullptr || (bias_type == T::kType && bias_strides.row == 0 && fits(bias, bias_strides)));
  }

  template <class T>
  static CMPSHIM_DEVICE Chunk load_quad(const void* base, std::int64_t index) {
    const auto quad = *reinterpret_cast<const Quad<T>*>(static_cast<const typename T::Bits*>(base) + index);
    Chunk chunk{};
#pragma unroll
    for (unsigned w = 0; w < sizeof(typename T::Bits); ++w) chunk.word[w] = quad.word[w];
    return chunk;
  }

  template <class T, class Tile>
  CMPSHIM_DEVICE void store_quads(int row0, int col0, float (&value)[Tile::kThreadRows][Tile::kThreadCols]) const {
    constexpr int kRows = Tile::kThreadRows;
    constexpr int kCols = Tile::kThreadCols;
    const auto for_each_quad = [&](auto f) {
      for_each_cell<kRows, kCols / 4>([&](int i, int q) {
        const int row = row0 + Tile::row(thread_index(), i);
        const int col = col0 + Tile::col(thread_index(), 4 * q);
        if (row < rows && col < cols) f(row, col, &value[i][4 * q]);
      });
    };

    if (alpha != 1) for_each_cell<kRows, kCols>([&](int i, int j) { value[i][j] = mul(alpha, value[i][j]); });
    if (beta != 0) {
      for_each_quad([&](int row, int col, float* v) {
        const Chunk old = load_quad<T>(c, row * c_strides.row + col);
#pragma unroll
        for (int e = 0; e < 4; ++e) v[e] = add(v[e], mul(beta, element_of<T>(old, e)));
      });
    }
    if (bias != nullptr) {
#pragma unroll
      for (int j = 0; j < kCols; j += 4) {
        const Chunk terms = load_quad<T>(bias, smaller(col0 + Tile::col(thread_index(), j), cols - 4));
        for_each_cell<kRows, 4>([&](int i, int e) { value[i][j + e] = add(value[i][j + e], element_of<T>(terms, e)); });
      }
    }
    if (activation == Activation::relu) {
      for_each_cell<kRows, kCols>([&](int i, int j) { value[i][j] = activate(Activation::relu, value[i][j]); });
    } else if (activation == Activation::gelu) {
      for_each_cell<kRows, kCols>([&](int i, int j) { value[i][j] = gelu_tanh(value[i][j]); });
    }
    for_each_quad([&](int row, int col, const float* v) {
      auto& to = *reinterpret_cast<Quad<T>*>(static_cast<typename T::Bits*>(d) + row * d_strides.row + col);
      if constexpr (kIsF32<T>) {
        to = {{as_word(v[0]), as_word(v[1]), as_word(v[2]), as_word(v[3])}};
      } else {
        to = {{T::pack(v[0], v[1]), T::pack(v[2], v[3])}};
      }
    });
  }
};

/// The size of dot product from which a half2 error could carry an output of this type over its largest finite value.
CMPSHIM_DEVICE float trusted_limit(DType output, float alpha) {
  return mul(output == DType::f16 ? 0x1p15F : 0x1p126F, approx_reciprocal(clamped(fabsf(alpha), 0x1p-100F, 0x1p100F)));
}

}  // namespace cmpshim
