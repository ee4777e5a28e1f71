#include "shim/ops/softmax.hpp"

namespace cmpshim {

bool has_whole_chunks(const SoftmaxCall& c) {
  return c.inner == 1 && all_aligned(c.x, c.y, c.length * size_of(c.type));
}

double least_bytes(const SoftmaxCall& c) {
  return static_cast<double>(c.elements()) * (size_of(c.type) + size_of(c.output));
}

CallInfo info_of(const SoftmaxCall& c) {
  return {Op::softmax, c.type, c.output, VendorMath::f32, {c.outer * c.inner, c.length, 1, 1}, c.stream, 0, SIZE_MAX};
}

Signature signature_of(const SoftmaxCall& c) {
  return {Op::softmax,
          c.type,
          {Trait::size("outer", c.outer), Trait::size("length", c.length), Trait::size("inner", c.inner),
           Trait::choice("out", c.output), Trait::flag("aligned", has_whole_chunks(c))}};
}

Work vendor_work(const SoftmaxCall& c, const Rates& /*rates*/) {
  Work work{{}, least_bytes(c)};
  work.operations[Family::ffma] = 11 * static_cast<double>(c.elements());
  return work;
}

}  // namespace cmpshim
