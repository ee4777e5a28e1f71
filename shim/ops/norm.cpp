#include "shim/ops/norm.hpp"

namespace cmpshim {

bool has_whole_chunks(const NormCall& c) {
  const bool lines =
      c.inner == 1 ? all_aligned(c.weight, c.bias, c.length * size_of(c.type)) : all_aligned(c.inner * size_of(c.type));
  return lines && all_aligned(c.x, c.y);
}

double least_bytes(const NormCall& c) { return 2 * static_cast<double>(c.rows * c.length) * size_of(c.type); }

CallInfo info_of(const NormCall& c) {
  return {Op::norm, c.type, c.type, VendorMath::f32, {c.rows, c.length, 1, 1}, c.stream, 0, SIZE_MAX};
}

Signature signature_of(const NormCall& c) {
  return {Op::norm,
          c.type,
          {Trait::choice("kind", c.kind), Trait::size("rows", c.rows), Trait::size("length", c.length),
           Trait::size("inner", c.inner), Trait::flag("aligned", has_whole_chunks(c))}};
}

Work vendor_work(const NormCall& c, const Rates& /*rates*/) {
  constexpr std::array<double, kCount<NormKind>> kFfmaPerElement{9, 1, 7, 1};
  Work work{{}, least_bytes(c) * (c.kind == NormKind::group ? 1.5 : 1)};
  work.operations[Family::ffma] = kFfmaPerElement[index_of(c.kind)] * static_cast<double>(c.rows * c.length);
  return work;
}

}  // namespace cmpshim
