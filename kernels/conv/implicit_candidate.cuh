// The host side of a convolution by GEMM's main loop.
#pragma once

#include "kernels/conv/implicit.cuh"
#include "kernels/conv/limits.hpp"
#include "kernels/core/accounting.cuh"

namespace cmpshim {

inline Quads quads_of(const ConvCall& call) {
  const ConvProblem& p = call.problem;
  const bool reads_z = call.beta != 0;
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(call.y) | (reads_z ? reinterpret_cast<std::uintptr_t>(call.z) : 0);
  if (addresses % (4 * size_of(p.type)) != 0 || (reads_z && p.z != p.y)) return Quads::none;
  if (p.y.c == 1 && (p.out_channels | p.y.n | p.y.space[0] | p.y.space[1] | p.y.space[2]) % 4 == 0)
    return Quads::along_channels;

  // The innermost axes that are packed make one run of pixels. It, and every step between runs, must hold whole quads.
  std::int64_t run = 1;
  std::int64_t steps = p.y.n | p.y.c;
  bool packed = true;
  for (int i = kAxes - 1; i >= 0; --i) {
    if (p.axis[i].out == 1) continue;
    packed = packed && p.y.space[i] == run;
    run *= packed ? p.axis[i].out : 1;
    steps |= packed ? 0 : p.y.space[i];
  }
  return (run | steps) % 4 == 0 ? Quads::along_pixels : Quads::none;
}

template <class T, class Policy, class Tile, int RunStages = 1>
struct ImplicitConv {
  using Traits = KernelTraits<T, Policy, Tile, RunStages>;

  static Candidate candidate() {
    Candidate c = describe("");
    c.error_factor = [](const Call& call) { return Traits::error_factor(phase(call).depth()); };
    c.work = [](const Call& call, Sms sms) { return work(call, sms, 0); };
    c.launch = [](const Call& call, Scratch scratch) {
      return for_each_phase(std::get<ConvCall>(call),
                            [&](const ConvCall& plain) { return multiply<false>(params_of(plain), scratch); });
    };
    return c;
  }

  /// The same kernel, with scratch to split K.
  static Candidate splitting_k() {
    Candidate c = describe("_splitk");
    c.launch = candidate().launch;
    c.work = [](const Call& call, Sms sms) { return work(call, sms, SIZE_MAX); };
    c.scratch = [](const Call& call, std::size_t limit) {
      const ConvProblem p = phase(call);
      return Traits::scratch(tiles(p), p.depth(), limit);
    };
    return c;
  }

 protected:
  /// It names no kernel, so none is built for it.
  static Candidate describe(const char* suffix) {
    Candidate c = describe_candidate<T, Policy>(Op::conv, "conv_" + Traits::name() + suffix, Traits::kPrecision);
    c.supports = [](const Call& call) {
      ConvCall conv = std::get<ConvCall>(call);
      if (!is_within_limits(conv.problem)) return false;
      conv.problem = largest_phase(conv.problem);
      return conv.problem.depth() <= Traits::kLongestSum && tiles(conv.problem) <= kLargestGrid && Gather::plan(conv);
    };
    c.error_factor = [](const Call& call) { return Traits::split_error_factor(phase(call).depth()); };
    return c;
  }

  static ConvProblem phase(const Call& call) { return largest_phase(std::get<ConvCall>(call).problem); }
  static std::int64_t tile_rows(const ConvProblem& p) { return ceil_div<std::int64_t>(p.pixels(), Tile::kRows); }
  static std::int64_t tile_cols(const ConvProblem& p) { return ceil_div(p.out_channels, Tile::kCols); }
  static std::int64_t tiles(const ConvProblem& p) { return p.groups * tile_rows(p) * tile_cols(p); }

  /// From the work of one phase.
  static Work of_every_phase(const Call& call, Work work) {
    const ConvProblem& whole = std::get<ConvCall>(call).problem;
    const auto phases = static_cast<double>(phase_count(whole));
    for (double& count : work.operations.values) count *= phases;
    work.bytes = least_bytes(whole);
    work.bytes_apart *= phases;
    work.latency *= phases;
    return work;
  }

  static ImplicitParams params_of(const ConvCall& call) {
    const ConvProblem& p = call.problem;
    return {ConvParams(call),
            Gather::plan(call).value(),
            Divisor(tile_cols(p)),
            Divisor(tile_rows(p)),
            quads_of(call),
            RunStages,
            0,
            {},
            {}};
  }

  template <bool Packed>
  static int multiply(const ImplicitParams& params, Scratch scratch) {
    const ConvCall& call = params.conv.call;
    const std::int64_t tiles = std::int64_t{call.problem.groups} * params.tile_rows.value * params.tile_cols.value;
    const auto plan = Traits::Plan::for_this_device(tiles, call.problem.depth(), scratch.bytes);
    return plan.queue(conv_implicit<T, Policy, Tile, Packed>, params, scratch.data, call.stream);
  }

 private:
  static Work work(const Call& call, Sms sms, std::size_t scratch) {
    const ConvProblem p = phase(call);
    Work work = Traits::work(tiles(p), p.depth(), sms, scratch);
    // A phase of a transposed layer stores its outputs one at a time.
    work.efficiency *= phase_count(std::get<ConvCall>(call).problem) > 1 ? 0.55 : 0.85;
    return of_every_phase(call, work);
  }
};

}  // namespace cmpshim
