#include "tests/support/conv_fixture.hpp"

#include <cmath>

#include "shim/verify.hpp"

namespace cmpshim::test {
namespace {

Tensor flat(DType type, std::int64_t count, int offset, const Fill& fill, Random& random) {
  return {type, {1, 1, count}, {0, 1, 0}, offset, fill, random};
}

template <class F>
void for_each_point(const ConvProblem& p, int ConvAxis::* extent, F f) {
  for (int d = 0; d < p.axis[0].*extent; ++d) {
    for (int h = 0; h < p.axis[1].*extent; ++h) {
      for (int w = 0; w < p.axis[2].*extent; ++w) f(Sizes{d, h, w});
    }
  }
}

std::int64_t offset_of(const TensorStrides& s, const Sizes& at) {
  return at[0] * s.space[0] + at[1] * s.space[1] + at[2] * s.space[2];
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
  pack_tensors(p, s.channels_last);
  if (s.mirrored) mirror_filter(p);
  return p;
}

ConvFixture::ConvFixture(const ConvCase& s, DType type)
    : check_(s.check),
      call_{problem_of(s, type)},
      x_(flat(type, s.batch * call_.problem.x.n, s.offset, s.x, random_)),
      w_(flat(type, s.groups * call_.problem.w_group, s.offset, s.w, random_)),
      y_(flat(type, s.batch * call_.problem.y.n, s.offset, s.beta == 0 ? constant(NAN) : small_integers(), random_)),
      bias_(flat(type, s.groups * s.out_channels, s.offset, small_integers(), random_)) {
  const ConvProblem& p = call_.problem;
  call_ = {p, x_.data(), w_.data(), y_.data(), y_.data(), s.bias ? bias_.data() : nullptr, s.alpha, s.beta};
  reference_.values.resize(s.batch * p.y.n);
  reference_.magnitudes.resize(s.batch * p.y.n);
  reference_.plain = s.beta == 0 && !s.bias && s.activation != Activation::gelu;
  if (s.alpha != 0) add_products();
  for (std::int64_t i = 0; i < std::ssize(reference_.values); ++i) {
    const double old = s.beta == 0 ? 0 : s.beta * y_.line(0, 0)[i];
    const double bias = s.bias ? bias_.line(0, 0)[i / p.y.c % (s.groups * s.out_channels)] : 0;
    reference_.values[i] = activated(s.activation, s.alpha * reference_.values[i] + old + bias);
    reference_.magnitudes[i] = std::abs(s.alpha) * reference_.magnitudes[i] + std::abs(old) + std::abs(bias);
  }
}

/// A transposed convolution scatters here, where the kernels gather.
void ConvFixture::add_products() {
  const ConvProblem& p = call_.problem;
  for_each_point(p, p.transposed ? &ConvAxis::in : &ConvAxis::out, [&](const Sizes& near) {
    for_each_point(p, &ConvAxis::filter, [&](const Sizes& tap) {
      Sizes far{};
      for (int a = 0; a < kAxes; ++a) {
        const ConvAxis& axis = p.axis[a];
        far[a] = near[a] * axis.stride + tap[a] * axis.dilation - axis.pad;
        if (far[a] < 0 || far[a] >= (p.transposed ? axis.out : axis.in)) return;
      }
      for (int n = 0; n < p.batch; ++n) {
        for (int o = 0; o < p.groups * p.out_channels; ++o) {
          const int group = o / p.out_channels;
          const double* x =
              x_.line(0, 0) + n * p.x.n + group * p.in_channels * p.x.c + offset_of(p.x, p.transposed ? near : far);
          const double* w =
              w_.line(0, 0) + p.w_origin + group * p.w_group + o % p.out_channels * p.w.n + offset_of(p.w, tap);
          const std::int64_t at = n * p.y.n + o * p.y.c + offset_of(p.y, p.transposed ? far : near);
          for (int c = 0; c < p.in_channels; ++c) {
            reference_.values[at] += x[c * p.x.c] * w[c * p.w.c];
            reference_.magnitudes[at] += std::abs(x[c * p.x.c] * w[c * p.w.c]);
          }
        }
      }
    });
  });
}

}  // namespace cmpshim::test
