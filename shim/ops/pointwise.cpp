#include "shim/ops/pointwise.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "shim/dispatch/verify.hpp"

namespace cmpshim {

double evaluate(const PointwiseCall& c, double x) {
  const auto [first, second, third] = c.parameters;
  const auto softplus = [](double z) { return std::max(z, 0.0) + std::log1p(std::exp(-std::abs(z))); };
  switch (c.function) {
    case Function::silu:
      return x / (1 + std::exp(-x));
    case Function::gelu:
      return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case Function::gelu_tanh:
      return activated(Activation::gelu, x);
    case Function::sigmoid:
      return 1 / (1 + std::exp(-x));
    case Function::tanh:
      return std::tanh(x);
    case Function::mish:
      return x * std::tanh(softplus(x));
    case Function::softplus:
      return x * first > second ? x : softplus(x * first) / first;
    case Function::elu:
      return second * (x > 0 ? x : first * std::expm1(x * third));
    case Function::softsign:
      return x / (1 + std::abs(x));
    case Function::softshrink:
      return std::abs(x) <= first ? 0 : x - std::copysign(first, x);
  }
  return NAN;
}

bool has_aligned_rows(const PointwiseCall& c) {
  return all_aligned(c.x, c.y, c.rows == 1 ? 0 : (c.length | c.stride) * size_of(c.type));
}

double least_bytes(const PointwiseCall& c) { return 2 * static_cast<double>(c.rows * c.length) * size_of(c.type); }

CallInfo info_of(const PointwiseCall& c) {
  return {Op::pointwise, c.type, c.type, VendorMath::f32, {1, c.rows * c.length, 1, 1}, c.stream};
}

Signature signature_of(const PointwiseCall& c) {
  return {Op::pointwise,
          c.type,
          {Trait::choice("function", c.function), Trait::size("elements", c.rows * c.length),
           Trait::flag("strided", c.rows > 1), Trait::flag("aligned", has_aligned_rows(c))}};
}

Work vendor_work(const PointwiseCall& c, const Rates& /*rates*/) {
  constexpr std::array<double, kCount<Function>> kFfmaPerElement{10, 7, 7, 7, 5.5, 20, 20, 4, 6, 0};
  Work work{{}, least_bytes(c)};
  work.operations[Family::ffma] = kFfmaPerElement[index_of(c.function)] * static_cast<double>(c.rows * c.length);
  return work;
}

}  // namespace cmpshim
