// Sampled outputs in fp64, against which the tuner checks each kernel.
#include "kernels/linalg/sampled_matrix.cuh"

namespace cmpshim {

/// A sample is an element's real part, which the results must give back. Without vectors it is the root of the mean
/// square of the singular values.
template <>
struct View<SvdCall> {
  SvdCall c;

  CMPSHIM_DEVICE std::int64_t matrix(unsigned sample) const { return sampled_position(sample, 2, c.batch); }
  CMPSHIM_DEVICE int row(unsigned sample) const { return static_cast<int>(sampled_position(sample, 0, c.m)); }
  CMPSHIM_DEVICE int col(unsigned sample) const { return static_cast<int>(sampled_position(sample, 1, c.n)); }
  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const { return float_of_exponent(c.type, matrix(sample) * c.n); }

  CMPSHIM_DEVICE ComplexOf<double> at(const Matrices& matrices, unsigned sample, int at_row, int at_col) const {
    return load_widened(c.type, matrices.data, matrices.offset(matrix(sample), at_row, at_col));
  }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& block) const {
    const double squares = block.sum_of(std::int64_t{c.m} * c.n, [&](std::int64_t i) {
      const ComplexOf<double> z = at(c.a, sample, static_cast<int>(i / c.n), static_cast<int>(i % c.n));
      return add(mul(z.re, z.re), mul(z.im, z.im));
    });
    const double size = root_mean(squares, c.n);
    if (!is_of_usual_size(size)) return single_term(INFINITY);
    return c.vectors == Vectors::none ? single_term(size)
                                      : single_term(at(c.a, sample, row(sample), col(sample)).re, size);
  }

  CMPSHIM_DEVICE float observe(unsigned sample) const {
    double sum = 0;
    for (int k = 0; k < c.n; ++k) {
      const double value = load_widened(real_of(c.type), c.values, matrix(sample) * c.n + k).re;
      double factor = value;
      if (c.vectors != Vectors::none) {
        const ComplexOf<double> u = at(c.u, sample, row(sample), k);
        const ComplexOf<double> v = at(c.vh, sample, k, col(sample));
        factor = add(mul(u.re, v.re), -mul(u.im, v.im));
      }
      sum = add(sum, mul(value, factor));
    }
    return static_cast<float>(c.vectors == Vectors::none ? root_mean(sum, c.n) : sum);
  }

  [[nodiscard]] Output output() const { return {c.values, DType::f32}; }

  [[nodiscard]] std::vector<Scanned> inputs() const {
    return {scanned_matrices(c.type, c.a.data, {c.batch, c.m, c.n}, {c.a.batch, c.a.row, c.a.col})};
  }
};

Reference svd_reference() { return reference_of<SvdCall>(); }

}  // namespace cmpshim
