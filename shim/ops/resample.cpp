#include "shim/ops/resample.hpp"

namespace cmpshim {
namespace {

std::int64_t input_pixels(const ResampleCall& c) { return std::int64_t{c.axis[0].in} * c.axis[1].in * c.axis[2].in; }

}  // namespace

double least_bytes(const ResampleCall& c) {
  return static_cast<double>(c.pixels() + input_pixels(c)) * c.batch * c.channels * size_of(c.type);
}

CallInfo info_of(const ResampleCall& c) {
  return {Op::pointwise, c.type, c.type, VendorMath::f32, {1, c.outputs(), 1, 1}, c.stream};
}

Signature signature_of(const ResampleCall& c) {
  return {Op::pointwise,
          c.type,
          {Trait::choice("function", c.filter), Trait::size("axes", c.axes), Trait::size("batch", c.batch),
           Trait::size("channels", c.channels), Trait::size("in", input_pixels(c)), Trait::size("out", c.pixels()),
           Trait::flag("channels_last", c.channels_last)}};
}

Work vendor_work(const ResampleCall& c, const Rates& /*rates*/) {
  Work work{{}, least_bytes(c)};
  work.operations[Family::ffma] = (c.taps() - 1) * static_cast<double>(c.outputs());
  return work;
}

}  // namespace cmpshim
