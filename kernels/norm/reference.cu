// Sampled outputs in fp64, against which the tuner checks each kernel.
#include "kernels/core/reference.cuh"

namespace cmpshim {

/// A row can have millions of elements, and fp64 is slow. So the samples lie in a few rows, and those of one row share
/// out its sums, which are taken about its first element.
template <>
struct View<NormCall> {
  static constexpr int kRows = 16;
  static constexpr int kParts = kSamples / kRows;
  NormCall c;

  CMPSHIM_DEVICE std::int64_t row_start(unsigned sample) const {
    return sampled_position(sample % kRows, 0, c.rows) * c.length;
  }
  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const {
    return row_start(sample) + sampled_position(sample, 1, c.length);
  }
  CMPSHIM_DEVICE double origin(unsigned sample) const {
    return c.kind == NormKind::rms ? 0 : load_element(c.x, c.type, row_start(sample));
  }

  CMPSHIM_DEVICE ReferenceSums partial(unsigned sample, const Block& block) const {
    const std::int64_t start = row_start(sample);
    const std::int64_t length = c.kind == NormKind::batch ? 0 : c.length;
    const double first = origin(sample);
    ReferenceSums own{};
#pragma unroll 4
    for (std::int64_t i = sample / kRows * kVerificationThreads + thread_index(); i < length;
         i += kParts * kVerificationThreads) {
      const double x = add(double{load_element(c.x, c.type, start + i)}, -first);
      own = {add(own.sum, x), 0, add(own.squares, mul(x, x))};
    }
    const double sum = block.sum(own.sum);
    return {sum, 0, block.sum(own.squares)};
  }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& block) const {
    const std::int64_t at = place(sample);
    const std::int64_t channel = at / c.inner % c.channels;
    double mean = 0;
    double variance = 0;
    if (c.kind == NormKind::batch) {
      mean = load_element(c.mean, c.statistics_type, channel);
      variance = load_element(c.variance, c.statistics_type, channel);
    } else {
      ReferenceSums row{};
      for (int part = sample % kRows; part < kSamples; part += kRows)
        row = {add(row.sum, block.partials[part].sum), 0, add(row.squares, block.partials[part].squares)};
      const double share = fine_reciprocal(static_cast<double>(c.length));
      const double offset = c.kind == NormKind::rms ? 0 : mul(row.sum, share);
      const double squares = add(row.squares, -mul(offset, row.sum));
      // Beyond fp32, where PyTorch's kernel and ours both overflow.
      if (!(squares < 1e38)) return single_term(INFINITY);
      mean = add(origin(sample), offset);
      variance = mul(squares, share);
    }
    const double weight = c.weight == nullptr ? 1 : load_element(c.weight, c.affine_type, channel);
    const double bias = c.bias == nullptr ? 0 : load_element(c.bias, c.affine_type, channel);
    const double standard =
        mul(add(double{load_element(c.x, c.type, at)}, -mean), fine_inverse_root(add(variance, double{c.epsilon})));
    return single_term(add(mul(standard, weight), bias), fabs(weight));
  }

  [[nodiscard]] Output output() const { return {c.y, c.type}; }
  [[nodiscard]] std::vector<Scanned> inputs() const { return {Scanned::flat(c.x, c.type, c.rows * c.length)}; }
};

Reference norm_reference() { return reference_of<NormCall>(); }

}  // namespace cmpshim
