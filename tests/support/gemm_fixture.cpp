#include "tests/support/gemm_fixture.hpp"

#include <cmath>

#include "shim/dispatch/verify.hpp"

namespace cmpshim::test {
namespace {

Strides strides_for(std::int64_t rows, std::int64_t cols, bool along_cols, int pad) {
  const std::int64_t leading = (along_cols ? cols : rows) + pad;
  return along_cols ? Strides{leading, 1, rows * leading} : Strides{1, leading, cols * leading};
}

DType scalar_type(const GemmCase& spec) { return accumulates_in_f16(spec.math) ? DType::f16 : DType::f32; }

}  // namespace

GemmCall GemmFixture::outline(const GemmCase& s, DType type) {
  GemmCall call;
  const DType output = s.f32_output ? DType::f32 : type;
  call.problem = {s.m,
                  s.n,
                  s.k,
                  s.batch,
                  strides_for(s.m, s.k, s.a_along_k, s.pad),
                  strides_for(s.n, s.k, s.b_along_k, s.pad),
                  strides_for(s.m, s.n, s.d_along_n, s.pad + (s.separate_c ? 8 : 0)),
                  strides_for(s.m, s.n, s.d_along_n, s.pad),
                  {0, 1, s.n},
                  type,
                  output,
                  output,
                  s.activation,
                  s.math,
                  s.pointer_arrays};
  if (s.shared_b) call.problem.b.batch = 0;
  return call;
}

GemmFixture::GemmFixture(const GemmCase& s, DType type)
    : spec_(s),
      call_(outline(s, type)),
      random_(s.seed),
      a_(type, {s.batch, s.m, s.k}, call_.problem.a, s.offset, s.a, random_),
      b_(type, {s.batch, s.n, s.k}, call_.problem.b, s.offset, s.b, random_),
      c_(call_.problem.output, {s.batch, s.m, s.n}, call_.problem.c, s.offset, s.c, random_),
      d_(call_.problem.output, {s.batch, s.m, s.n}, call_.problem.d, s.offset,
         s.beta == 0 || s.separate_c ? constant(NAN) : s.c, random_),
      bias_(call_.problem.output, {s.batch, 1, s.n}, call_.problem.bias, s.offset, small_integers(), random_),
      alpha_(scalar_type(s), {1, 1, 1}, {}, 0, constant(s.alpha), random_),
      beta_(scalar_type(s), {1, 1, 1}, {}, 0, constant(s.beta), random_) {
  const auto address = [&](const Tensor& t) { return s.pointer_arrays ? t.pointer_array() : t.data(); };
  call_.a = address(a_);
  call_.b = address(b_);
  call_.c = address(s.separate_c ? c_ : d_);
  call_.d = address(d_);
  call_.bias = s.bias ? bias_.data() : nullptr;
  call_.alpha = s.device_scalars ? Scalar{0, alpha_.data()} : Scalar{s.alpha, nullptr};
  call_.beta = s.device_scalars ? Scalar{0, beta_.data()} : Scalar{s.beta, nullptr};
  compute_reference();
}

void GemmFixture::compute_reference() {
  const GemmCase& s = spec_;
  reference_.plain = s.beta == 0 && !s.bias && s.activation != Activation::gelu;
  for (std::int64_t line = 0; line < s.batch * s.m; ++line) {
    const auto [batch, i] = std::div(line, s.m);
    const double* a = a_.line(batch, i);
    for (std::int64_t j = 0; j < s.n; ++j) {
      const double* b = b_.line(batch, j);
      double sum = 0;
      double magnitude = 0;
      for (std::int64_t k = 0; k < (s.alpha == 0 ? 0 : s.k); ++k) {
        sum += a[k] * b[k];
        magnitude += std::abs(a[k] * b[k]);
      }
      const double c = s.beta == 0 ? 0 : s.beta * (s.separate_c ? c_ : d_).line(batch, i)[j];
      const double bias = s.bias ? bias_.line(batch, 0)[j] : 0;
      reference_.values.push_back(activated(s.activation, s.alpha * sum + c + bias));
      reference_.magnitudes.push_back(std::abs(s.alpha) * magnitude + std::abs(c) + std::abs(bias));
    }
  }
}

}  // namespace cmpshim::test
