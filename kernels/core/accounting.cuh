// What each policy costs and how far it can err, for the candidates' descriptions.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "kernels/core/split_plan.cuh"
#include "kernels/core/tile_product.cuh"
#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

/// Sums in one fp32 level keep the typical bound up to this length, with a wide margin.
inline constexpr std::int64_t kLongestPlainSum = 1 << 16;

/// Rows, columns and K are 32-bit in the kernels. The margin lets them step a tile past the end.
inline constexpr std::int64_t kLargestExtent = (std::int64_t{1} << 31) - (1 << 16);
inline constexpr std::int64_t kLargestGrid = (std::int64_t{1} << 31) - 1;

/// The relative error after so many roundings, each by at most `unit`.
inline double compounded(double roundings, double unit) { return std::expm1(roundings * std::log1p(unit)); }

inline double float_error(double roundings) { return compounded(roundings + 1, 0x1p-24); }

inline double half2_error(int half_roundings, double float_roundings) {
  return (1 + compounded(half_roundings, 0x1p-11) + kUnderflowShare) * (1 + float_error(float_roundings)) - 1;
}

template <class Policy>
struct PolicyTraits;

template <>
struct PolicyTraits<SplitPolicy> {
  static constexpr Family kFamily = Family::fmul_fadd;
  static constexpr double kOperationsPerProduct = 2;
  static constexpr const char* kName = "split";
};

template <>
struct PolicyTraits<FfmaPolicy> {
  static constexpr Family kFamily = Family::ffma;
  static constexpr double kOperationsPerProduct = 1;
  static constexpr const char* kName = "ffma";
};

template <>
struct PolicyTraits<Half2Policy> {
  static constexpr Family kFamily = Family::hfma2_mma;
  static constexpr double kOperationsPerProduct = 0.5;
  static constexpr const char* kName = "half2";
  static constexpr double kAddsPerRun = 1;  ///< for each output
  static constexpr double kFlushesPerRun = 1;
};

template <int MiddleRuns>
struct PolicyTraits<Half2BroadcastPolicy<MiddleRuns>> {
  static constexpr Family kFamily = Family::hfma2;
  static constexpr double kOperationsPerProduct = 0.5;
  static constexpr const char* kName = MiddleRuns == 1 ? "half2_broadcast" : "half2_3level";
  static constexpr double kAddsPerRun = MiddleRuns == 1 ? 0 : 0.5;
  static constexpr double kFlushesPerRun = 1.0 / MiddleRuns;
};

/// Adds the instructions for `products` multiply-adds, in runs of `run` values of K, on `loaded` elements of type T.
template <class T, class Policy>
void add_arithmetic(Work& work, double products, double run, double loaded) {
  using Traits = PolicyTraits<Policy>;
  work.operations[Traits::kFamily] += products * Traits::kOperationsPerProduct;
  if constexpr (kIsHalf2<Policy>) {
    work.operations[Family::hfma2] += products / run * Traits::kAddsPerRun;
    work.operations[Family::widen] += products / run * Traits::kFlushesPerRun;
    work.operations[Family::fmul_fadd] += products / run * Traits::kFlushesPerRun + (kIsF16<T> ? 0 : loaded);
    work.operations[Family::narrow] += kIsF16<T> ? 0 : loaded / 2;
  } else if constexpr (kIsF16<T>) {
    work.operations[Family::widen] += loaded;
  }
}

/// Everything about a tiled kernel that does not depend on where its operands come from.
/// `RunStages` is the length of a half2 run.
template <class T, class Policy, class Tile, int RunStages, int MostParts = kMostParts>
struct KernelTraits {
  static constexpr int kDepth = Tile::kSteps * Policy::kPerWord;
  static constexpr std::int64_t kLongestSum = Tile::kFloatRuns ? kLargestExtent : kLongestPlainSum;

  static constexpr int half_roundings() {
    if constexpr (kIsHalf2<Policy>) {
      // Narrowing rounds both fp32 factors. bf16 has fewer bits than fp16, and loses only what underflows.
      return RunStages * Tile::kSteps * Policy::kRoundingsPerStep + Policy::kRoundingsAfterRun + (kIsF32<T> ? 2 : 0);
    }
    return 0;
  }

  static constexpr bool kLongRuns = half_roundings() > 64;
  static constexpr Precision kPrecision = !kIsHalf2<Policy>        ? Precision::exact
                                          : kIsF32<T> || kLongRuns ? Precision::fast
                                                                   : Precision::balanced;

  static std::string name() {
    return std::string(PolicyTraits<Policy>::kName) + (kLongRuns ? "_long_" : "_") + std::to_string(Tile::kRows) + "x" +
           std::to_string(Tile::kCols);
  }

  /// The parts of a split K are shorter sums, and one more sum joins them.
  static double split_error_factor(std::int64_t depth) {
    return (1 + error_factor(depth)) * (1 + float_error(MostParts)) - 1;
  }

  static double error_factor(std::int64_t depth) {
    const auto k = static_cast<double>(depth);
    const double in_float = float_error(Tile::kFloatRuns ? std::min<double>(k, kFloatRun) + k / kFloatRun + 1 : k);
    if (!kIsHalf2<Policy>) return in_float;
    // The guard may replace an output by either of its fp32 paths.
    return std::max({half2_error(half_roundings(), k / (RunStages * kDepth) + 1), in_float, float_error(k / 32 + 6)});
  }

  using Plan = SplitPlan<ProductBlock<Policy, Tile>, MostParts>;

  /// With `scratch` bytes for a split of K. `Loaded` is the type that the main loop reads.
  template <class Loaded = T>
  static Work work(std::int64_t tiles, std::int64_t depth, Sms sms, std::size_t scratch = 0) {
    const double padded = static_cast<double>(tiles) * Plan::block_length(depth);
    Work work;
    add_arithmetic<Loaded, Policy>(work, padded * Tile::kRows * Tile::kCols, RunStages * kDepth,
                                   padded * (Tile::kRows + Tile::kCols));
    const double filled = padded / (sms.count * Plan(tiles, depth, sms, scratch).length());
    // Two blocks hide less of each other's start and end than three do.
    const double ends = 1 + (Plan::resident(sms) > 2 ? 0.5 : 1) * kDepth / Plan::block_length(depth);
    constexpr int kOutputs = Tile::kThreadRows * Tile::kThreadCols;
    work.efficiency = (kOutputs >= 64 ? 0.82 : kOutputs >= 32 ? 0.81 : 0.73) * filled / ends;
    return work;
  }

  /// What a candidate that splits K asks for. It needs some, whether it then splits or not.
  static std::size_t scratch(std::int64_t tiles, std::int64_t depth, std::size_t limit) {
    if (limit < sizeof(Chunk)) return 0;
    return std::max(Plan::for_this_device(tiles, depth, limit).bytes(), sizeof(Chunk));
  }
};

/// The part of a candidate's description that follows from its type and policy.
template <class T, class Policy>
Candidate describe_candidate(Op op, const std::string& name, Precision precision) {
  Candidate candidate;
  candidate.name = std::string(name_of(T::kType)) + "_" + name;
  candidate.op = op;
  candidate.dtype = T::kType;
  candidate.precision = precision;
  candidate.needs = families({PolicyTraits<Policy>::kFamily});
  return candidate;
}

}  // namespace cmpshim
