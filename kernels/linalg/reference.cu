// Sampled outputs in fp64, against which the tuner checks each kernel.
#include "kernels/linalg/hermitian.cuh"
#include "kernels/linalg/sampled_matrix.cuh"

namespace cmpshim {

/// A sample is an element's real part, which the results must give back. Without vectors it is the mean eigenvalue, or
/// the root of their mean square.
template <>
struct View<EighCall> {
  EighCall c;

  CMPSHIM_DEVICE std::int64_t matrix(unsigned sample) const { return sampled_position(sample, 2, c.batch); }

  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const { return float_of_exponent(c.type, matrix(sample) * c.n); }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& block) const {
    const auto a = [&](std::int64_t row, std::int64_t col) {
      if (c.is_double()) return hermitian_at<double>(c, matrix(sample), row, col);
      const ComplexOf<float> z = hermitian_at<float>(c, matrix(sample), row, col);
      return ComplexOf<double>{z.re, z.im};
    };
    const double squares = block.sum_of(c.n * c.n, [&](std::int64_t i) {
      const ComplexOf<double> z = a(i / c.n, i % c.n);
      return add(mul(z.re, z.re), mul(z.im, z.im));
    });
    const double size = root_mean(squares, c.n);
    if (!is_of_usual_size(size)) return single_term(INFINITY);
    if (c.wants_vectors)
      return single_term(a(sampled_position(sample, 0, c.n), sampled_position(sample, 1, c.n)).re, size);
    if (sample % 2 == 0) return single_term(size);
    return single_term(
        mul(block.sum_of(c.n, [&](std::int64_t i) { return a(i, i).re; }), fine_reciprocal(static_cast<double>(c.n))),
        size);
  }

  CMPSHIM_DEVICE float observe(unsigned sample) const {
    double sum = 0;
    for (std::int64_t k = matrix(sample) * c.n; k < (matrix(sample) + 1) * c.n; ++k) {
      const double value = load_widened(real_of(c.type), c.values, k).re;
      const auto in_vector = [&](unsigned axis) {
        return load_widened(c.type, c.vectors, k * c.n + sampled_position(sample, axis, c.n));
      };
      const ComplexOf<double> u = in_vector(0);
      const ComplexOf<double> v = in_vector(1);
      sum = add(sum, mul(value, c.wants_vectors   ? add(mul(u.re, v.re), mul(u.im, v.im))
                                : sample % 2 == 0 ? value
                                                  : 1.0));
    }
    return static_cast<float>(c.wants_vectors   ? sum
                              : sample % 2 == 0 ? root_mean(sum, c.n)
                                                : mul(sum, fine_reciprocal(static_cast<double>(c.n))));
  }

  [[nodiscard]] Output output() const { return {c.values, DType::f32}; }

  [[nodiscard]] std::vector<Scanned> inputs() const {
    return {scanned_matrices(c.type, c.a, {c.batch, c.n, c.n}, {c.batch_stride, c.row_stride, c.col_stride})};
  }
};

Reference eigh_reference() { return reference_of<EighCall>(); }

}  // namespace cmpshim
