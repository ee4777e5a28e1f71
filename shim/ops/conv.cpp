#include "shim/ops/conv.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "shim/ops/packed_key.hpp"

namespace cmpshim {
namespace {

using Sizes = std::array<int, kAxes>;

Sizes sizes_of(const ConvProblem& p, int ConvAxis::* member) {
  return {p.axis[0].*member, p.axis[1].*member, p.axis[2].*member};
}

std::int64_t volume(const Sizes& sizes) { return std::int64_t{sizes[0]} * sizes[1] * sizes[2]; }

TensorStrides packed(std::int64_t channels, const Sizes& sizes, bool channels_last) {
  const std::int64_t unit = channels_last ? channels : 1;
  return {
      channels * volume(sizes), channels_last ? 1 : volume(sizes), {unit * sizes[1] * sizes[2], unit * sizes[2], unit}};
}

Span tensor_span(const void* base, DType type, const TensorStrides& s, std::int64_t n, std::int64_t c,
                 const Sizes& sizes, std::int64_t more = 0) {
  return span_of(base, type,
                 {s.n * (n - 1), s.c * (c - 1), s.space[0] * (sizes[0] - 1), s.space[1] * (sizes[1] - 1),
                  s.space[2] * (sizes[2] - 1), more});
}

/// Turns one axis of a transposed problem into the plain convolution that gives the outputs at `remainder`.
void take_phase(ConvProblem& p, int index, int remainder) {
  const ConvAxis whole = p.axis[index];
  const int tap_step = whole.stride / std::gcd(whole.stride, whole.dilation);
  const auto reach = [&](int tap) { return remainder + whole.pad - tap * whole.dilation; };
  int last_tap = whole.filter - 1;
  while (last_tap >= 0 && reach(last_tap) % whole.stride != 0) --last_tap;

  // Later taps meet earlier inputs, so the taps are walked backwards.
  p.axis[index] = {whole.in, ceil_div(whole.out - remainder, whole.stride), last_tap < 0 ? 0 : last_tap / tap_step + 1,
                   1,        tap_step * whole.dilation / whole.stride,      -reach(last_tap) / whole.stride};
  p.w_origin += std::max(last_tap, 0) * p.w.space[index];
  p.w.space[index] *= -tap_step;
  p.y.space[index] *= whole.stride;
  p.z.space[index] *= whole.stride;
}

int phases_along(const ConvProblem& p, int index) {
  return p.transposed ? std::min(p.axis[index].stride, p.axis[index].out) : 1;
}

struct ConvKey {
  Op op;
  DType type;
  Activation activation;
  std::uint8_t batch, groups, in_channels, out_channels;
  std::array<std::uint8_t, kAxes> out, filter, stride, dilation;
  bool transposed, channels_last, aligned, reads_z, has_bias;
};

ConvKey conv_key(const ConvCall& call) {
  const ConvProblem& p = call.problem;
  const auto buckets = [&](int ConvAxis::* member) {
    const Sizes sizes = sizes_of(p, member);
    return std::array{bucket_of(sizes[0]), bucket_of(sizes[1]), bucket_of(sizes[2])};
  };
  const bool channels_last = p.x.c == 1 && p.y.c == 1;
  const auto addresses = reinterpret_cast<std::uintptr_t>(call.x) | reinterpret_cast<std::uintptr_t>(call.w) |
                         reinterpret_cast<std::uintptr_t>(call.y);
  return {Op::conv,
          p.type,
          p.activation,
          bucket_of(p.batch),
          bucket_of(p.groups),
          bucket_of(p.in_channels),
          bucket_of(p.out_channels),
          buckets(&ConvAxis::out),
          buckets(&ConvAxis::filter),
          buckets(&ConvAxis::stride),
          buckets(&ConvAxis::dilation),
          p.transposed,
          channels_last,
          addresses % 16 == 0 && (p.in_channels | p.out_channels) % 8 == 0,
          call.beta != 0,
          call.bias != nullptr};
}

}  // namespace

void pack_tensors(ConvProblem& p, bool channels_last) {
  p.x = packed(std::int64_t{p.groups} * p.in_channels, sizes_of(p, &ConvAxis::in), channels_last);
  p.z = p.y = packed(std::int64_t{p.groups} * p.out_channels, sizes_of(p, &ConvAxis::out), channels_last);
  p.w = packed(p.transposed ? p.out_channels : p.in_channels, sizes_of(p, &ConvAxis::filter), channels_last);
  if (p.transposed) std::swap(p.w.n, p.w.c);
  p.w_group = p.depth() * p.out_channels;
}

void mirror_filter(ConvProblem& p) {
  for (int i = 0; i < kAxes; ++i) {
    p.w_origin += (p.axis[i].filter - 1) * p.w.space[i];
    p.w.space[i] = -p.w.space[i];
  }
}

std::int64_t phase_count(const ConvProblem& p) {
  return volume({phases_along(p, 0), phases_along(p, 1), phases_along(p, 2)});
}

int for_each_phase(const ConvCall& call, const std::function<int(const ConvCall&)>& f) {
  const ConvProblem& p = call.problem;
  if (!p.transposed) return f(call);
  int result = 0;
  for (std::int64_t number = 0; number < phase_count(p) && result == 0; ++number) {
    ConvCall phase = call;
    phase.problem.transposed = false;
    std::int64_t rest = number;
    for (int i = 0; i < kAxes; rest /= phases_along(p, i), ++i) {
      const auto remainder = static_cast<int>(rest % phases_along(p, i));
      take_phase(phase.problem, i, remainder);
      advance(phase.y, remainder * p.y.space[i] * size_of(p.type));
      advance(phase.z, remainder * p.z.space[i] * size_of(p.type));
    }
    result = f(phase);
  }
  return result;
}

ConvProblem largest_phase(const ConvProblem& problem) {
  if (!problem.transposed) return problem;
  ConvProblem phase = problem;
  phase.transposed = false;
  for (int i = 0; i < kAxes; ++i) {
    const ConvAxis& whole = problem.axis[i];
    take_phase(phase, i, 0);
    phase.axis[i].filter = ceil_div(whole.filter, whole.stride / std::gcd(whole.stride, whole.dilation));
  }
  return phase;
}

Span output_span(const ConvCall& call) {
  const ConvProblem& p = call.problem;
  return tensor_span(call.y, p.type, p.y, p.batch, std::int64_t{p.groups} * p.out_channels,
                     sizes_of(p, &ConvAxis::out));
}

double products(const ConvProblem& p) {
  const std::int64_t positions = p.batch * volume(sizes_of(p, p.transposed ? &ConvAxis::in : &ConvAxis::out));
  return static_cast<double>(positions) * static_cast<double>(p.depth()) * p.out_channels * p.groups;
}

double least_bytes(const ConvProblem& p) {
  const std::int64_t in = p.batch * volume(sizes_of(p, &ConvAxis::in)) * p.in_channels;
  return static_cast<double>(in + (p.pixels() + p.depth()) * p.out_channels) * p.groups * size_of(p.type);
}

CallInfo info_of(const ConvCall& call) {
  const ConvProblem& p = call.problem;
  return {Op::conv,
          p.type,
          p.type,
          VendorMath::f32,
          {p.pixels() / p.batch, std::int64_t{p.groups} * p.out_channels, p.depth(), p.batch},
          call.stream,
          call.plan};
}

ProblemKey key_of(const ConvCall& call) { return as_problem_key(conv_key(call)); }

std::string key_text(const ConvCall& call) {
  const ConvKey k = conv_key(call);
  const auto sizes = [](const auto& b) {
    return fmt::format("{}x{}x{}", bucket_size(b[0]), bucket_size(b[1]), bucket_size(b[2]));
  };
  return fmt::format(
      "conv {} n={} groups={} cin={} cout={} out={} filter={} stride={} dilation={} transposed={:d} channels_last={:d} "
      "aligned={:d} beta={:d} bias={:d} activation={}",
      name_of(k.type), bucket_size(k.batch), bucket_size(k.groups), bucket_size(k.in_channels),
      bucket_size(k.out_channels), sizes(k.out), sizes(k.filter), sizes(k.stride), sizes(k.dilation), k.transposed,
      k.channels_last, k.aligned, k.reads_z, k.has_bias, name_of(k.activation));
}

std::string describe(const ConvCall& call) {
  const ConvProblem& p = call.problem;
  const auto sizes = [&](int ConvAxis::* member) {
    const Sizes all = sizes_of(p, member);
    return fmt::format("{}", fmt::join(all.begin() + (p.axis[0] == ConvAxis() ? 1 : 0), all.end(), "x"));
  };
  return fmt::format(
      "conv {} n={} cin={} cout={} size={} filter={} pad={} stride={} dilation={} groups={} transposed={:d}",
      name_of(p.type), p.batch, p.groups * p.in_channels, p.groups * p.out_channels, sizes(&ConvAxis::in),
      sizes(&ConvAxis::filter), sizes(&ConvAxis::pad), sizes(&ConvAxis::stride), sizes(&ConvAxis::dilation), p.groups,
      p.transposed);
}

bool is_repeatable(const ConvCall& call) {
  const ConvProblem& p = call.problem;
  const std::int64_t channels = std::int64_t{p.groups} * p.out_channels;
  const Span y = output_span(call);
  const void* first_tap = static_cast<const char*>(call.w) + p.w_origin * size_of(p.type);
  return !y.overlaps(tensor_span(call.x, p.type, p.x, p.batch, std::int64_t{p.groups} * p.in_channels,
                                 sizes_of(p, &ConvAxis::in))) &&
         !y.overlaps(tensor_span(first_tap, p.type, p.w, p.out_channels, p.in_channels, sizes_of(p, &ConvAxis::filter),
                                 p.w_group * (p.groups - 1))) &&
         !(call.beta != 0 &&
           y.overlaps(tensor_span(call.z, p.type, p.z, p.batch, channels, sizes_of(p, &ConvAxis::out)))) &&
         !(call.bias != nullptr && y.overlaps(span_of(call.bias, p.bias_type, {p.bias_stride * (channels - 1)})));
}

Work vendor_work(const ConvCall& call, const Rates& rates) {
  const ConvProblem& p = call.problem;
  const bool has_tensor_cores = p.type == DType::f16 || (p.type == DType::bf16 && rates.compute_capability >= 80);
  Work work{{}, least_bytes(p), 0.95};
  work.operations[has_tensor_cores && p.in_channels > 1 ? Family::tensor : Family::ffma] = products(p);
  return work;
}

}  // namespace cmpshim
