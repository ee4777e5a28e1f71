// The host side of the memory-bound GEMM kernels.
#pragma once

#include "kernels/core/accounting.cuh"
#include "kernels/gemm/skinny.cuh"

namespace cmpshim {

/// Takes products whose shorter side has `Fewest` to `Most` rows, `Rows` of them in each block.
template <class T, class Policy, int Rows, int Fewest, int Most>
struct SkinnyGemm {
  static Candidate candidate() {
    Candidate c =
        describe_candidate<T, Policy>(Op::gemm, PolicyTraits<Policy>::kName + ("_rows" + std::to_string(Rows)),
                                      kIsHalf2<Policy> ? Precision::balanced : Precision::exact);
    c.supports = [](const Call& call) { return supports(upright(call).problem); };
    c.error_factor = [](const Call& call) { return error_factor(upright(call).problem); };
    c.work = [](const Call& call, Sms sms) { return work(upright(call).problem, sms); };
    c.launch = [](const Call& call, Scratch) {
      const GemmCall gemm = upright(call);
      if constexpr (kTakesNMajor) {
        if (gemm.problem.b.col != 1) return queue<Skinny<T, Rows, false>>(gemm);
      }
      return queue<Skinny<T, Rows, true>>(gemm);
    };
    return c;
  }

 private:
  /// With B contiguous along N a thread has twice the columns, and no registers for more rows.
  static constexpr bool kTakesNMajor = Rows <= 4;
  static constexpr int kLargestTeam = 128;
  static constexpr std::int64_t kLongestSum = 16 * kLongestPlainSum;

  static std::int64_t row_blocks(const GemmProblem& p) { return ceil_div<std::int64_t>(p.m, Rows); }

  static std::int64_t teams(const GemmProblem& p) {
    return p.batch * row_blocks(p) * ceil_div<std::int64_t>(p.n, p.b.col == 1 ? 4 : kPerChunk<T>);
  }

  static bool supports(const GemmProblem& p) {
    return p.m >= Fewest && p.m <= Most && p.n <= kLargestExtent && p.k <= kLongestSum &&
           (p.b.col == 1 || (kTakesNMajor && p.b.row == 1)) && p.batch <= kLargestGrid / (p.n * row_blocks(p));
  }

  /// Small teams have less to sum at the end, so a team grows only until the card has threads enough to hide the
  /// memory's latency, and only while each member keeps some of K.
  static int team_log2(const GemmProblem& p) {
    const bool k_major = p.b.col == 1;
    const std::int64_t enough_threads = k_major ? (Rows == 1 ? 400'000 : 48'000) : (Rows == 1 ? 48'000 : 24'000);
    const int smallest = k_major ? 8 : 1;  // a whole cache line of each row
    const int largest = k_major || p.n < 256 ? kLargestTeam : kLargestTeam / 2;
    const std::int64_t chunks = ceil_div<std::int64_t>(p.k, kPerChunk<T>);
    int log2 = 0;
    for (int size = 1; size < largest && 2 * size <= chunks; size *= 2, ++log2) {
      if (size >= smallest && teams(p) * size >= enough_threads && p.k / size <= kLongestPlainSum) break;
    }
    return log2;
  }

  static double error_factor(const GemmProblem& p) {
    const int team = 1 << team_log2(p);
    const double float_roundings = static_cast<double>(p.k) / team + kPerChunk<T> + team;
    if constexpr (kIsHalf2<Policy>)
      return half2_error(4 * kSkinnyRunChunks + Policy::kRoundingsAfterRun, float_roundings);
    return float_error(float_roundings);
  }

  static Work work(const GemmProblem& p, Sms sms) {
    const double b_elements = static_cast<double>(p.batch * row_blocks(p) * p.n) * static_cast<double>(p.k);
    Work work;
    add_arithmetic<T, Policy>(work, b_elements * Rows, kSkinnyRunChunks * kPerChunk<T>, b_elements * (1 + Rows / 4.0));
    // Each further block of rows reads B again, mostly from L2.
    work.bytes = least_bytes(p) * (0.75 + 0.25 * static_cast<double>(row_blocks(p)));
    if (kIsHalf2<Policy> && Rows == 1) work.bytes *= 1.08;  // as measured against fp32, on an H200
    work.efficiency = 0.7 * std::min(1.0, static_cast<double>(teams(p) << team_log2(p)) / (128.0 * sms.count));
    return work;
  }

  template <class Shape>
  static int queue(const GemmCall& call) {
    const GemmProblem& p = call.problem;
    const int log2 = team_log2(p);
    const auto col_blocks = ceil_div<std::int64_t>(p.n, (Shape::kThreads >> log2) * Shape::kCols);
    const SkinnyParams params{call, log2, static_cast<unsigned>(row_blocks(p)), static_cast<unsigned>(col_blocks)};
    return launch(gemm_skinny<Policy, Shape>, p.batch * row_blocks(p) * col_blocks, Shape::kThreads, call.stream,
                  params);
  }
};

}  // namespace cmpshim
