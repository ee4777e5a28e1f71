#include "tests/support/conv_fixture.hpp"

#include <cmath>

#include "shim/dispatch/verify.hpp"

namespace cmpshim::test {
namespace {

Axes axes_of(const ConvProblem& p, const TensorStrides& s, int ConvAxis::* extent, int outer, int channels) {
  Axes axes{{outer, s.n}};
  for (int a = 0; a < kAxes; ++a) axes.push_back({p.axis[a].*extent, std::abs(s.space[a])});
  axes.push_back({channels, s.c});
  return axes;
}

Axes filter_axes(const ConvProblem& p) {
  Axes axes = axes_of(p, p.w, &ConvAxis::filter, p.out_channels, p.in_channels);
  axes.insert(axes.begin(), {p.groups, p.w_group});
  return axes;
}

Axes output_axes(const ConvProblem& p, const TensorStrides& s) {
  return axes_of(p, s, &ConvAxis::out, p.batch, p.groups * p.out_channels);
}

/// Lengthens the lines of a packed tensor.
void add_gap(TensorStrides& s, std::int64_t line, int gap) {
  for (std::int64_t* stride : {&s.n, &s.c, &s.space[0], &s.space[1], &s.space[2]}) {
    if (*stride >= line) *stride = *stride / line * (line + gap);
  }
}

template <class F>
void for_each_point(const ConvProblem& p, int ConvAxis::* extent, F f) {
  for (int d = 0; d < p.axis[0].*extent; ++d) {
    for (int h = 0; h < p.axis[1].*extent; ++h) {
      for (int w = 0; w < p.axis[2].*extent; ++w) f(Sizes{d, h, w});
    }
  }
}

std::int64_t number_of(const ConvProblem& p, int ConvAxis::* extent, const Sizes& at) {
  return (std::int64_t{at[0]} * (p.axis[1].*extent) + at[1]) * (p.axis[2].*extent) + at[2];
}

/// f(input, output, tap as it is stored), wherever they meet. A transposed convolution scatters here, where the kernels
/// gather.
template <class F>
void for_each_meeting(const ConvProblem& p, bool mirrored, F f) {
  for_each_point(p, p.transposed ? &ConvAxis::in : &ConvAxis::out, [&](const Sizes& near) {
    for_each_point(p, &ConvAxis::filter, [&](const Sizes& tap) {
      Sizes far{};
      for (int a = 0; a < kAxes; ++a) {
        const ConvAxis& axis = p.axis[a];
        far[a] = near[a] * axis.stride + tap[a] * axis.dilation - axis.pad;
        if (far[a] < 0 || far[a] >= (p.transposed ? axis.out : axis.in)) return;
      }
      const std::int64_t number = number_of(p, &ConvAxis::filter, tap);
      f(number_of(p, &ConvAxis::in, p.transposed ? near : far), number_of(p, &ConvAxis::out, p.transposed ? far : near),
        mirrored ? p.taps() - 1 - number : number);
    });
  });
}

}  // namespace

ConvProblem problem_of(const ConvCase& s, DType type) {
  ConvProblem p{s.batch, s.groups, s.in_channels, s.out_channels};
  for (int a = 0; a < kAxes; ++a) {
    const int span = (s.filter[a] - 1) * s.dilation[a] + 1;
    const int room = s.size[a] + 2 * s.pad[a] + s.more_at_end[a] - span;
    const int out = s.transposed ? (s.size[a] - 1) * s.stride[a] + span - 2 * s.pad[a] + s.more_at_end[a]
                    : room < 0   ? 0
                                 : room / s.stride[a] + 1;
    p.axis[a] = {s.size[a], out, s.filter[a], s.stride[a], s.dilation[a], s.pad[a]};
  }
  p.type = p.bias_type = type;
  p.activation = s.activation;
  p.transposed = s.transposed;
  pack_tensors(p, !s.channels_last);
  const TensorStrides other_way = p.y;
  pack_tensors(p, s.channels_last);
  if (s.gap != 0 && p.pixels() > 0) {
    add_gap(p.x, s.channels_last ? p.x.space[2] : p.x.space[1], s.gap);
    add_gap(p.y, s.channels_last ? p.y.space[2] : p.y.space[1], s.gap);
  }
  p.z = s.separate_z ? other_way : p.y;
  if (s.mirrored) mirror_filter(p);
  return p;
}

ConvFixture::ConvFixture(const ConvCase& s, DType type)
    : check_(s.check),
      call_{problem_of(s, type)},
      random_(s.seed),
      x_(type, axes_of(call_.problem, call_.problem.x, &ConvAxis::in, s.batch, s.groups * s.in_channels), s.offset, s.x,
         random_),
      w_(type, filter_axes(call_.problem), s.offset, s.w, random_),
      y_(type, output_axes(call_.problem, call_.problem.y), s.offset, s.beta == 0 || s.separate_z ? constant(NAN) : s.z,
         random_),
      z_(type, s.separate_z ? output_axes(call_.problem, call_.problem.z) : Axes{{1, 1}, {1, 1}}, s.offset,
         s.beta == 0 ? constant(NAN) : s.z, random_),
      bias_(type, {{1, 0}, {s.groups * s.out_channels, 1}}, s.offset, small_integers(), random_) {
  const ConvProblem& p = call_.problem;
  const Tensor& z = s.separate_z ? z_ : y_;
  call_ = {p, x_.data(), w_.data(), y_.data(), z.data(), s.bias ? bias_.data() : nullptr, s.alpha, s.beta};
  reference_.values.resize(y_.values().size());
  reference_.magnitudes.resize(y_.values().size());
  reference_.plain = s.beta == 0 && !s.bias && s.activation != Activation::gelu;
  if (s.alpha != 0) add_products(s.mirrored);
  for (std::size_t i = 0; i < reference_.values.size(); ++i) {
    const double old = s.beta == 0 ? 0 : s.beta * z.values()[i];
    const double bias = s.bias ? bias_.values()[i % bias_.values().size()] : 0;
    reference_.values[i] = activated(s.activation, s.alpha * reference_.values[i] + old + bias);
    reference_.magnitudes[i] = std::abs(s.alpha) * reference_.magnitudes[i] + std::abs(old) + std::abs(bias);
  }
}

void ConvFixture::add_products(bool mirrored) {
  const ConvProblem& p = call_.problem;
  for_each_meeting(p, mirrored, [&](std::int64_t from, std::int64_t to, std::int64_t stored) {
    for (int n = 0; n < p.batch; ++n) {
      std::int64_t at = (n * p.pixels() / p.batch + to) * p.groups * p.out_channels;
      for (int group = 0; group < p.groups; ++group) {
        const double* x = x_.line(n, from) + group * p.in_channels;
        const double* w = w_.line(group, stored);
        for (int o = 0; o < p.out_channels; ++o, ++at, w += p.depth()) {
          double sum = 0;
          double magnitude = 0;
          for (int c = 0; c < p.in_channels; ++c) {
            sum += x[c] * w[c];
            magnitude += std::abs(x[c] * w[c]);
          }
          reference_.values[at] += sum;
          reference_.magnitudes[at] += magnitude;
        }
      }
    }
  });
}

WgradFixture::WgradFixture(const ConvCase& s, DType type)
    : check_(s.check),
      call_{{problem_of(s, type)}},
      random_(s.seed),
      x_(type, axes_of(call_.problem, call_.problem.x, &ConvAxis::in, s.batch, s.groups * s.in_channels), s.offset, s.x,
         random_),
      y_(type, output_axes(call_.problem, call_.problem.y), s.offset, s.w, random_),
      w_(type, filter_axes(call_.problem), s.offset, s.beta == 0 ? constant(NAN) : s.z, random_) {
  call_ = {{call_.problem, x_.data(), w_.data(), y_.data(), nullptr, nullptr, s.alpha, s.beta}};
  reference_.values.resize(w_.values().size());
  reference_.magnitudes.resize(w_.values().size());
  reference_.plain = s.beta == 0;
  if (s.alpha != 0) add_products(s.mirrored);
  for (std::size_t i = 0; i < reference_.values.size(); ++i) {
    const double old = s.beta == 0 ? 0 : s.beta * w_.values()[i];
    reference_.values[i] = s.alpha * reference_.values[i] + old;
    reference_.magnitudes[i] = std::abs(s.alpha) * reference_.magnitudes[i] + std::abs(old);
  }
}

void WgradFixture::add_products(bool mirrored) {
  const ConvProblem& p = call_.problem;
  for_each_meeting(p, mirrored, [&](std::int64_t from, std::int64_t to, std::int64_t stored) {
    for (int n = 0; n < p.batch; ++n) {
      for (int o = 0; o < p.groups * p.out_channels; ++o) {
        const double* x = x_.line(n, from) + o / p.out_channels * p.in_channels;
        const std::int64_t first = (o * p.taps() + stored) * p.in_channels;
        for (int c = 0; c < p.in_channels; ++c) {
          const double term = x[c] * y_.line(n, to)[o];
          reference_.values[first + c] += term;
          reference_.magnitudes[first + c] += std::abs(term);
        }
      }
    }
  });
}

}  // namespace cmpshim::test
