// The arithmetic policies: the only place where operands are multiplied and summed.
//
// A policy's `Sums<R, C>` holds a thread's R x C dot products. `step` takes one word of each row and each column, which
// is `kPerWord` values along K. `end_run` moves the short-lived sums up a level, which bounds the roundings that any
// product passes through. `finish` does the same for the last time, and leaves the results in `total`.
#pragma once

#include "kernels/core/element.cuh"

namespace cmpshim {

/// Calls f(i, j) over a grid. Odd rows go backwards, so that consecutive calls always share an operand register.
template <int R, int C, class F>
CMPSHIM_INLINE CMPSHIM_DEVICE void for_each_cell(F f) {
#pragma unroll
  for (int i = 0; i < R; ++i) {
#pragma unroll
    for (int j = 0; j < C; ++j) f(i, i % 2 == 0 ? j : C - 1 - j);
  }
}

/// The same in an order for HFMA2. On sm_80 and sm_90 it alternates between two pipes, each with an operand cache of
/// its own, and the register file keeps up only if every instruction shares an operand with the one before the last.
/// The assembler keeps this order at -O1 alone.
template <int R, int C, class F>
CMPSHIM_INLINE CMPSHIM_DEVICE void for_each_cell_in_pairs(F f) {
  for_each_cell<R, C / 2>([&](int i, int pair) CMPSHIM_INLINE {
    f(i, 2 * pair);
    f(i, 2 * pair + 1);
  });
}

struct SplitPolicy;

/// Adds the products of `a` and `b` to the first `C` columns of fp32 sums.
template <class Policy, int R, int C, int Width>
CMPSHIM_IN_REGISTERS CMPSHIM_DEVICE void add_products(const Word (&a)[R], const Word (&b)[C], float (&sums)[R][Width]) {
  if constexpr (std::is_same_v<Policy, SplitPolicy>) {
    // The FMULs of a group share an operand, and their FADDs follow the next group, so none waits for its product.
    constexpr int kGroup = 4;
    float products[R * C];
    const auto column = [](int n) CMPSHIM_INLINE { return n / C % 2 == 0 ? n % C : C - 1 - n % C; };
#pragma unroll
    for (int first = 0; first < R * C + kGroup; first += kGroup) {
#pragma unroll
      for (int n = first; n < first + kGroup; ++n) {
        if (n < R * C) products[n] = mul(as_float(a[n / C]), as_float(b[column(n)]));
      }
#pragma unroll
      for (int n = first - kGroup; n < first; ++n) {
        if (n >= 0 && n < R * C) sums[n / C][column(n)] = add(sums[n / C][column(n)], products[n]);
      }
    }
  } else {
    for_each_cell<R, C>(
        [&](int i, int j) CMPSHIM_INLINE { sums[i][j] = Policy::mul_add(as_float(a[i]), as_float(b[j]), sums[i][j]); });
  }
}

/// fp32 sums. With `Runs` there are two levels, which holds the error down for any K but doubles the registers.
template <class Policy, int R, int C, bool Runs>
struct FloatSums {
  float total[R][C] = {};
  float run[R][C] = {};

  CMPSHIM_IN_REGISTERS CMPSHIM_DEVICE void step(const Word (&a)[R], const Word (&b)[C]) {
    add_products<Policy>(a, b, Runs ? run : total);
  }

  CMPSHIM_DEVICE void end_run() {
    if constexpr (Runs) {
      for_each_cell<R, C>([&](int i, int j) {
        total[i][j] = add(total[i][j], run[i][j]);
        run[i][j] = 0;
      });
    }
  }

  CMPSHIM_DEVICE void finish() { end_run(); }
};

/// FMUL, then FADD.
struct SplitPolicy {
  static constexpr int kPerWord = 1;
  static CMPSHIM_INLINE CMPSHIM_DEVICE float mul_add(float a, float b, float c) { return add(mul(a, b), c); }
  template <int R, int C, bool Runs>
  using Sums = FloatSums<SplitPolicy, R, C, Runs>;
};

/// FFMA, for cards that throttle only their tensor cores. The audit allows FFMA in kernels over this type alone.
struct FfmaPolicy {
  static constexpr int kPerWord = 1;
  static CMPSHIM_INLINE CMPSHIM_DEVICE float mul_add(float a, float b, float c) { return fused_mul_add(a, b, c); }
  template <int R, int C, bool Runs>
  using Sums = FloatSums<FfmaPolicy, R, C, Runs>;
};

/// The sum of both halves.
CMPSHIM_DEVICE float half2_total(Word pair) {
  return half2_low(half2_add(half2_both_low(pair), half2_both_high(pair)));
}

/// The sum of two pairs, as an HFMA2 with a factor of 1: unlike HADD2, that has two pipes.
CMPSHIM_DEVICE Word half2_join(Word a, Word b) { return half2_mul_add(a, 0x3c003c00U, b); }

/// The sum of each one's halves, side by side.
CMPSHIM_DEVICE Word half2_totals(Word first, Word second) {
  return half2_join(low_halves(first, second), high_halves(first, second));
}

/// Moves the sums of neighbouring outputs to their totals.
template <int R, int C>
CMPSHIM_DEVICE void flush_pairs(Word (&pairs)[R][C / 2], float (&total)[R][C]) {
  for_each_cell<R, C / 2>([&](int i, int j) {
    total[i][2 * j] = add(total[i][2 * j], half2_low(pairs[i][j]));
    total[i][2 * j + 1] = add(total[i][2 * j + 1], half2_high(pairs[i][j]));
    pairs[i][j] = 0;
  });
}

/// HFMA2 whose two lanes sum the even and the odd k of one output. It needs no operand selector, so it can also issue
/// as HFMA2.MMA.
struct Half2Policy {
  static constexpr int kPerWord = 2;
  static constexpr int kRoundingsPerStep = 1;
  static constexpr int kRoundingsAfterRun = 1;

  template <int R, int C, bool>
  struct Sums {
    float total[R][C] = {};
    Word run[R][C] = {};

    CMPSHIM_IN_REGISTERS CMPSHIM_DEVICE void step(const Word (&a)[R], const Word (&b)[C]) {
      for_each_cell_in_pairs<R, C>([&](int i, int j)
                                       CMPSHIM_INLINE { run[i][j] = half2_mul_add(a[i], b[j], run[i][j]); });
    }

    CMPSHIM_DEVICE void end_run() {
      for_each_cell<R, C>([&](int i, int j) {
        total[i][j] = add(total[i][j], half2_total(run[i][j]));
        run[i][j] = 0;
      });
    }

    CMPSHIM_DEVICE void finish() { end_run(); }
  };
};

/// HFMA2 whose two lanes are neighbouring outputs, with A's value broadcast. It needs half the fp16 registers.
/// With `MiddleRuns` above 1 there are three levels: that many runs are summed in fp16 before each fp32 flush, for
/// cards on which the flush's instructions are slow.
template <int MiddleRuns>
struct Half2BroadcastPolicy {
  static constexpr int kPerWord = 2;
  static constexpr int kRoundingsPerStep = 2;
  static constexpr int kRoundingsAfterRun = MiddleRuns - 1;

  template <int R, int C, bool>
  struct Sums {
    float total[R][C] = {};
    Word middle[R][C / 2] = {};
    Word run[R][C / 2] = {};
    int runs = 0;

    CMPSHIM_IN_REGISTERS CMPSHIM_DEVICE void step(const Word (&a)[R], const Word (&b)[C]) {
      for_each_cell<R, C / 2>([&](int i, int j) CMPSHIM_INLINE {
        run[i][j] = half2_mul_add(half2_both_low(a[i]), low_halves(b[2 * j], b[2 * j + 1]), run[i][j]);
      });
      for_each_cell<R, C / 2>([&](int i, int j) CMPSHIM_INLINE {
        run[i][j] = half2_mul_add(half2_both_high(a[i]), high_halves(b[2 * j], b[2 * j + 1]), run[i][j]);
      });
    }

    CMPSHIM_DEVICE void end_run() {
      if constexpr (MiddleRuns == 1) {
        flush_pairs(run, total);
      } else {
        for_each_cell<R, C / 2>([&](int i, int j) {
          middle[i][j] = half2_add(middle[i][j], run[i][j]);
          run[i][j] = 0;
        });
        if (++runs % MiddleRuns == 0) flush_pairs(middle, total);
      }
    }

    CMPSHIM_DEVICE void finish() {
      runs = MiddleRuns - 1;
      end_run();
    }
  };
};

template <class Policy>
inline constexpr bool kIsHalf2 = Policy::kPerWord == 2;

/// One run alone, under Half2Policy or a float policy, for a kernel that keeps the totals itself.
template <class Policy, int R, int C>
struct Run {
  std::conditional_t<kIsHalf2<Policy>, Word, float> sums[R][C] = {};

  /// Over the first `Cols` columns.
  template <int Cols>
  CMPSHIM_IN_REGISTERS CMPSHIM_DEVICE void step(const Word (&a)[R], const Word (&b)[Cols]) {
    if constexpr (kIsHalf2<Policy>) {
      for_each_cell_in_pairs<R, Cols>([&](int i, int j)
                                          CMPSHIM_INLINE { sums[i][j] = half2_mul_add(a[i], b[j], sums[i][j]); });
    } else {
      add_products<Policy>(a, b, sums);
    }
  }

  CMPSHIM_DEVICE float value(int i, int j) const {
    if constexpr (kIsHalf2<Policy>) {
      return half2_total(sums[i][j]);
    } else {
      return sums[i][j];
    }
  }
};

}  // namespace cmpshim
