// The host side of sliced.cuh.
#include "kernels/core/streaming.cuh"
#include "kernels/gemm/candidates.hpp"
#include "kernels/gemm/sliced.cuh"

namespace cmpshim {
namespace sliced {

struct Gemm {
  using OpCall = GemmCall;

  /// Beyond it, larger tiles fill any card.
  static constexpr std::int64_t kMostTiles = 512;
  /// Joining more runs in half2 would take the error past its bound.
  static constexpr std::int64_t kLongestSum = 7 * kRunStages * kDepth;

  static std::int64_t tiles_along(std::int64_t extent) { return ceil_div<std::int64_t>(extent, kSide); }
  static std::int64_t tiles(const GemmProblem& p) { return p.batch * tiles_along(p.m) * tiles_along(p.n); }

  static bool has_whole_octets(const void* base, const Strides& s) {
    return s.col == 1 && std::abs(s.row) < 1 << 30 && (s.row | s.batch) % 8 == 0 &&
           reinterpret_cast<std::uintptr_t>(base) % sizeof(Chunk) == 0;
  }

  static bool supports(const GemmCall& c) {
    const GemmProblem& p = c.problem;
    return !p.pointer_arrays && has_whole_octets(c.a, p.a) && has_whole_octets(c.b, p.b) && p.k % 8 == 0 && p.k > 0 &&
           p.k <= kLongestSum && std::max({p.m, p.n, p.batch}) <= kSide * kMostTiles && tiles(p) <= kMostTiles;
  }

  static bool is_bare(const GemmCall& c) {
    const GemmProblem& p = c.problem;
    const auto is = [](const Scalar& scalar, float value) { return scalar.device == nullptr && scalar.value == value; };
    return p.batch == 1 && p.output == DType::f16 && p.n % 8 == 0 && has_whole_octets(c.d, p.d) && is(c.alpha, 1) &&
           is(c.beta, 0) && c.bias == nullptr && p.activation == Activation::none;
  }

  static Work work(const GemmCall& c, Sms sms) {
    const GemmProblem& p = c.problem;
    const double depth = padded(static_cast<int>(p.k), kDepth);
    const auto blocks = static_cast<double>(tiles(p));
    Work work;
    add_arithmetic<F16, Half2Policy>(work, blocks * kSide * kSide * depth, kRunStages * kSliceOctets * 8, 0);
    work.bytes = least_bytes(p);
    work.efficiency = 0.8 * blocks / padded(static_cast<int>(tiles(p)), sms.count) * depth / (depth + 3 * kDepth);
    return work;
  }

  /// It also covers a tile that is computed again in fp32, whose error is far less.
  static double error_factor(std::int64_t depth) {
    const auto runs = static_cast<int>(ceil_div<std::int64_t>(depth, kRunStages * kDepth));
    return half2_error(kRunStages * kSliceOctets * 4 + runs, kWarps);
  }

  static int queue(const GemmCall& c, Scratch /*scratch*/) {
    const GemmProblem& p = c.problem;
    const auto operand = [](const void* data, const Strides& strides, std::int64_t rows) {
      return Operand{static_cast<const F16::Bits*>(data), static_cast<int>(2 * strides.row), static_cast<int>(rows)};
    };
    return launch(gemm, tiles(p), kThreads, c.stream,
                  Params{operand(c.a, p.a, p.m), operand(c.b, p.b, p.n), static_cast<int>(p.k),
                         Divisor(tiles_along(p.m)), is_bare(c), Divisor(tiles_along(p.n)), c});
  }
};

}  // namespace sliced

std::vector<Candidate> sliced_gemm_candidates() {
  Candidate c = candidate_of<sliced::Gemm>(Op::gemm, DType::f16, "half2_40x40_slicedk");
  c.needs = families({PolicyTraits<Half2Policy>::kFamily});
  c.precision = Precision::balanced;
  c.error_factor = [](const Call& call) { return sliced::Gemm::error_factor(std::get<GemmCall>(call).problem.k); };
  return of_generation(3, {c});
}

}  // namespace cmpshim
