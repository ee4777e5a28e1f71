// Sampled outputs in fp64, against which the tuner checks each kernel.
#include "kernels/core/reference.cuh"
#include "kernels/pointwise/taps.cuh"

namespace cmpshim {

/// Its terms are just the input: the host applies the function.
template <>
struct View<PointwiseCall> {
  PointwiseCall c;

  CMPSHIM_DEVICE std::int64_t place(unsigned sample, std::int64_t stride) const {
    return sampled_position(sample, 0, c.rows) * stride + sampled_position(sample, 1, c.length);
  }
  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const { return place(sample, c.y_stride()); }
  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& /*block*/) const {
    return single_term(load_element(c.x, c.type, place(sample, c.stride)));
  }

  [[nodiscard]] Output output() const { return {c.y, c.type}; }
  [[nodiscard]] std::vector<Scanned> inputs() const {
    return {{c.x, c.type, {1, 1, 1, c.rows, c.length}, {0, 0, 0, c.stride, 1}}};
  }

  /// The trials of a call that works in place write packed rows.
  static std::size_t trial_bytes(const PointwiseCall& call) { return call.rows * call.length * size_of(call.type); }
  static int redirect(PointwiseCall& call, void* scratch) {
    call.y = scratch;
    return 0;
  }
};

template <>
struct View<ResampleCall> {
  View(const ResampleCall& call) : c(call), maps{{call, 0}, {call, 1}, {call, 2}} {}
  ResampleCall c;
  AxisMap maps[kAxes];

  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const {
    const std::int64_t channel = sampled_position(sample, 1, c.channels);
    const std::int64_t pixel = sampled_position(sample, 0, c.pixels());
    return sampled_position(sample, 2, c.batch) * c.channels * c.pixels() +
           (c.channels_last ? pixel * c.channels + channel : channel * c.pixels() + pixel);
  }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& /*block*/) const {
    const auto pixel = static_cast<int>(sampled_position(sample, 0, c.pixels()));
    const int at[kAxes] = {pixel / c.axis[2].out / c.axis[1].out, pixel / c.axis[2].out % c.axis[1].out,
                           pixel % c.axis[2].out};
    const std::int64_t plane =
        sampled_position(sample, 2, c.batch) * c.strides.n + sampled_position(sample, 1, c.channels) * c.strides.c;
    ReferenceSums all{};
    with_stencil_type(c, [&]<class Stencil>(std::type_identity<Stencil>) {
      Stencil(maps, c.filter, at).for_each(c.strides, [&](std::int64_t offset, double weight) {
        const double term = mul(weight, double{load_element(c.x, c.type, plane + offset)});
        all = {add(all.sum, term), add(all.magnitudes, fabs(term)), add(all.squares, mul(term, term))};
      });
    });
    return all;
  }

  [[nodiscard]] Output output() const { return {c.y, c.type}; }

  [[nodiscard]] std::vector<Scanned> inputs() const {
    const TensorStrides& s = c.strides;
    return {{c.x,
             c.type,
             {c.batch, c.channels, c.axis[0].in, c.axis[1].in, c.axis[2].in},
             {s.n, s.c, s.space[0], s.space[1], s.space[2]}}};
  }
};

Reference pointwise_reference() { return reference_of<PointwiseCall>(); }
Reference resample_reference() { return reference_of<ResampleCall>(); }

}  // namespace cmpshim
