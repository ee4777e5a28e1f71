// Sampled outputs in fp64, against which the tuner checks each kernel.
#include "kernels/linalg/sampled_matrix.cuh"

namespace cmpshim {

/// A sample is an element's real part, which the results must give back. Without vectors it is the root of the mean
/// square of the singular values.
template <>
struct View<SvdCall> : MatrixSamples<SvdCall> {
  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const { return float_of_exponent(c.type, matrix(sample) * c.n); }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& block) const {
    const double squares = block.sum_of(std::int64_t{c.m} * c.n, [&](std::int64_t i) {
      return at(c.a, sample, static_cast<int>(i / c.n), static_cast<int>(i % c.n)).square();
    });
    const double size = root_mean(squares, c.n);
    if (!is_of_usual_size(size)) return single_term(INFINITY);
    return c.vectors == Vectors::none ? single_term(size)
                                      : single_term(at(c.a, sample, row(sample), col(sample)).part[0], size);
  }

  CMPSHIM_DEVICE float observe(unsigned sample) const {
    double sum = 0;
    for (int k = 0; k < c.n; ++k) {
      const double value = load_widened(real_of(c.type), c.values, matrix(sample) * c.n + k).re;
      const double factor = c.vectors == Vectors::none
                                ? value
                                : (at(c.u, sample, row(sample), k) * at(c.vh, sample, k, col(sample))).part[0];
      sum = add(sum, mul(value, factor));
    }
    return static_cast<float>(c.vectors == Vectors::none ? root_mean(sum, c.n) : sum);
  }

  [[nodiscard]] Output output() const { return {c.values, DType::f32}; }
  [[nodiscard]] std::vector<Scanned> inputs() const { return {scanned(c.a, c.n)}; }
};

Reference svd_reference() { return reference_of<SvdCall>(); }

}  // namespace cmpshim
