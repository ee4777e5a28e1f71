#include "shim/ops/conv.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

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
  return Span(base, type,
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

Span input_span(const ConvCall& call) {
  const ConvProblem& p = call.problem;
  return tensor_span(call.x, p.type, p.x, p.batch, std::int64_t{p.groups} * p.in_channels, sizes_of(p, &ConvAxis::in));
}

Span filter_span(const ConvCall& call) {
  const ConvProblem& p = call.problem;
  const void* first_tap = static_cast<const char*>(call.w) + p.w_origin * size_of(p.type);
  return tensor_span(first_tap, p.type, p.w, p.out_channels, p.in_channels, sizes_of(p, &ConvAxis::filter),
                     p.w_group * (p.groups - 1));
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

ConvCall ConvCall::parse(Fields& f, DType type) {
  const int groups = f.size("groups", 1);
  ConvCall call{{f.size("n", 1), groups, f.size("cin") / groups, f.size("cout") / groups}};
  ConvProblem& p = call.problem;
  p.type = p.bias_type = type;
  p.transposed = f.flag("transposed");
  p.activation = f.choice("activation", Activation::none);
  const std::vector<int> sizes = f.sizes("size");
  const std::size_t axes = sizes.size();
  if (f.has("out")) f.sizes("out");  // a key has it, but it follows from the rest
  double volume = 1.0 * p.batch * p.in_channels * p.out_channels * groups;
  for (std::size_t i = 0; i < axes; ++i) {
    ConvAxis& a = p.axis[kAxes - axes + i];
    a = {.in = sizes[i], .filter = f.sizes("filter", axes)[i], .pad = f.sizes("pad", axes, 0, 0)[i]};
    a.stride = f.sizes("stride", axes, 1)[i];
    a.dilation = f.sizes("dilation", axes, 1)[i];
    const double reach = (a.filter - 1.0) * a.dilation + 1 - 2.0 * a.pad;
    const double out = p.transposed ? (a.in - 1.0) * a.stride + reach : std::floor((a.in - reach) / a.stride) + 1;
    Fields::require(out >= 1, "the filter is larger than the padded input");
    volume *= std::max<double>(out, a.in) * a.filter;
    Fields::require(volume <= 0x1p58 && out <= 1 << 30, "the problem is too large");
    a.out = static_cast<int>(out);
  }
  Fields::require(f.number("cin") % groups == 0 && f.number("cout") % groups == 0,
                  "cin and cout must be multiples of groups");
  pack_tensors(p, f.flag("channels_last"));
  call.x = f.address();
  call.bias = f.flag("bias") ? call.x : nullptr;
  call.beta = f.flag("beta") ? 1 : 0;
  return call;
}

CallInfo ConvCall::info() const {
  const ConvProblem& p = problem;
  const std::int64_t channels = std::int64_t{p.groups} * p.out_channels;
  return {p.type, p.type, {p.pixels() / p.batch, channels, p.depth(), p.batch}, stream, 0, plan};
}

void ConvCall::write_key(KeyWriter& key) const {
  const ConvProblem& p = problem;
  key.size("n", p.batch);
  key.size("groups", p.groups);
  key.size("cin", p.in_channels);
  key.size("cout", p.out_channels);
  key.sizes<int>("out", sizes_of(p, &ConvAxis::out));
  key.sizes<int>("filter", sizes_of(p, &ConvAxis::filter));
  key.sizes<int>("stride", sizes_of(p, &ConvAxis::stride));
  key.sizes<int>("dilation", sizes_of(p, &ConvAxis::dilation));
  key.flag("transposed", p.transposed);
  key.flag("channels_last", p.x.c == 1 && p.y.c == 1);
  key.flag("aligned", all_aligned(x, w, y) && (p.in_channels | p.out_channels) % 8 == 0);
  key.flag("beta", beta != 0);
  key.flag("bias", bias != nullptr);
  key.choice("activation", p.activation);
}

void ConvCall::write_problem(KeyWriter& key) const {
  const ConvProblem& p = problem;
  const auto sizes = [&](const char* name, int ConvAxis::* member) {
    key.sizes(name, std::span<const int>(sizes_of(p, member)).subspan(p.axis[0] == ConvAxis() ? 1 : 0));
  };
  key.size("n", p.batch);
  key.size("cin", p.groups * p.in_channels);
  key.size("cout", p.groups * p.out_channels);
  sizes("size", &ConvAxis::in);
  sizes("filter", &ConvAxis::filter);
  sizes("pad", &ConvAxis::pad);
  sizes("stride", &ConvAxis::stride);
  sizes("dilation", &ConvAxis::dilation);
  key.size("groups", p.groups);
  key.flag("transposed", p.transposed);
}

Work ConvCall::vendor_work(const Rates& rates) const {
  const ConvProblem& p = problem;
  const bool has_tensor_cores = p.type == DType::f16 || (p.type == DType::bf16 && rates.compute_capability >= 80);
  const Family family = has_tensor_cores && p.in_channels > 1 ? Family::tensor : Family::ffma;
  return work_on(family, products(p), least_bytes(p), 0.95);
}

double ConvCall::least_vendor_share() const {
  constexpr double kWinogradProducts = 2.25;  // for each output, in place of one for each tap
  const bool is_dense = sizes_of(problem, &ConvAxis::stride) == Sizes{1, 1, 1};
  return is_dense ? std::min(1.0, kWinogradProducts / problem.taps()) : 1;
}

/// The last axis is mostly the contiguous one, so it stays whole if there is another.
bool ConvCall::halve() {
  constexpr int kLargestTransformTile = 4;
  ConvProblem& p = problem;
  if (halve_size(p.batch)) return true;
  ConvAxis& deep_or_high = p.axis[0].out > p.axis[1].out ? p.axis[0] : p.axis[1];
  const bool is_line = deep_or_high.out == 1;
  ConvAxis& axis = is_line ? p.axis[2] : deep_or_high;
  if (!halve_size(axis.out, is_line ? kLargestTile : kLargestTransformTile)) return false;
  const std::int64_t reached = p.transposed ? (std::int64_t{axis.out} - 1 + axis.pad) / axis.stride
                                            : (axis.out - std::int64_t{1}) * axis.stride +
                                                  (axis.filter - std::int64_t{1}) * axis.dilation - axis.pad;
  axis.in = static_cast<int>(std::clamp<std::int64_t>(reached + 1, 1, axis.in));
  return true;
}

bool ConvCall::is_repeatable() const {
  const ConvProblem& p = problem;
  const std::int64_t channels = std::int64_t{p.groups} * p.out_channels;
  const Span out = output_span(*this);
  return !out.overlaps(input_span(*this)) && !out.overlaps(filter_span(*this)) &&
         !(beta != 0 && out.overlaps(tensor_span(z, p.type, p.z, p.batch, channels, sizes_of(p, &ConvAxis::out)))) &&
         !(bias != nullptr && out.overlaps({bias, p.bias_type, {p.bias_stride * (channels - 1)}}));
}

}  // namespace cmpshim
