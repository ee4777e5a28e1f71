// Sampled outputs in fp64, against which the tuner checks each kernel.
#include "kernels/core/reference.cuh"
#include "kernels/linalg/hermitian.cuh"

namespace cmpshim {

/// A sample is an element's real part, which the results must give back. Without vectors it is the mean eigenvalue, or
/// the root of their mean square.
template <>
struct View<EighCall> {
  EighCall c;

  CMPSHIM_DEVICE std::int64_t matrix(unsigned sample) const { return sampled_position(sample, 2, c.batch); }

  /// The float that holds the first eigenvalue's exponent, where a NaN makes one in either precision.
  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const {
    return c.is_double() ? 2 * matrix(sample) * c.n + 1 : matrix(sample) * c.n;
  }

  template <class F>
  CMPSHIM_DEVICE ComplexOf<double> widened(F f) const {
    if (c.is_double()) return f(double{});
    const ComplexOf<float> z = f(float{});
    return {z.re, z.im};
  }

  CMPSHIM_DEVICE double root_mean(double squares) const {
    const double mean = mul(squares, fine_reciprocal(static_cast<double>(c.n)));
    return mean == 0 ? 0 : mul(mean, fine_inverse_root(mean));
  }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& block) const {
    const auto a = [&](std::int64_t row, std::int64_t col) {
      return widened([&]<class Real>(Real) { return hermitian_at<Real>(c, matrix(sample), row, col); });
    };
    const double size = root_mean(block.sum_of(c.n * c.n, [&](std::int64_t i) {
      const ComplexOf<double> z = a(i / c.n, i % c.n);
      return add(mul(z.re, z.re), mul(z.im, z.im));
    }));
    // The kernels leave matrices of such a size to the vendor.
    if (!(size < 1e13) || (size > 0 && size < 1e-13)) return single_term(INFINITY);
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
      const double value =
          c.is_double() ? static_cast<const double*>(c.values)[k] : static_cast<const float*>(c.values)[k];
      const auto in_vector = [&](unsigned axis) {
        return widened([&]<class Real>(Real) {
          return load_complex<Real>(c, c.vectors, k * c.n + sampled_position(sample, axis, c.n));
        });
      };
      const ComplexOf<double> u = in_vector(0);
      const ComplexOf<double> v = in_vector(1);
      sum = add(sum, mul(value, c.wants_vectors   ? add(mul(u.re, v.re), mul(u.im, v.im))
                                : sample % 2 == 0 ? value
                                                  : 1.0));
    }
    return static_cast<float>(c.wants_vectors   ? sum
                              : sample % 2 == 0 ? root_mean(sum)
                                                : mul(sum, fine_reciprocal(static_cast<double>(c.n))));
  }

  [[nodiscard]] Output output() const { return {c.values, DType::f32}; }

  /// The real parts, or for doubles their upper halves, which as floats are not finite where the doubles are not.
  [[nodiscard]] std::vector<Scanned> inputs() const {
    const std::int64_t floats = size_of(c.type) / 4;
    return {{static_cast<const float*>(c.a) + (c.is_double() ? 1 : 0),
             DType::f32,
             {1, 1, c.batch, c.n, c.n},
             {0, 0, floats * c.batch_stride, floats * c.row_stride, floats * c.col_stride}}};
  }
};

Reference eigh_reference() { return reference_of<EighCall>(); }

}  // namespace cmpshim
