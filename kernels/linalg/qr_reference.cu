// Sampled outputs in fp64, against which the tuner checks each kernel.
#include "kernels/linalg/sampled_matrix.cuh"

namespace cmpshim {

/// A sample is an element's real part, which Q R must give back. Without Q it is the norm of a column.
template <>
struct View<QrCall> : MatrixSamples<QrCall> {
  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const { return float_of(c.r, sample, 0, col(sample)); }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& block) const {
    const double size = root_mean(
        block.sum_of(c.m, [&](std::int64_t i) { return at(c.a, sample, static_cast<int>(i), col(sample)).square(); }),
        1);
    if (!is_of_usual_size(size)) return single_term(INFINITY);
    return c.vectors == Vectors::none ? single_term(size)
                                      : single_term(at(c.a, sample, row(sample), col(sample)).part[0], size);
  }

  CMPSHIM_DEVICE float observe(unsigned sample) const {
    double sum = 0;
    for (int k = 0; k < c.rank(); ++k) {
      const WideElement r = at(c.r, sample, k, col(sample));
      sum = add(sum, c.vectors == Vectors::none ? r.square() : (at(c.q, sample, row(sample), k) * r).part[0]);
    }
    return static_cast<float>(c.vectors == Vectors::none ? root_mean(sum, 1) : sum);
  }

  [[nodiscard]] Output output() const { return {c.r.data, DType::f32}; }
  [[nodiscard]] std::vector<Scanned> inputs() const { return {scanned(c.a, c.n)}; }
};

/// A sample is 1 plus the backward error of one of the normal equations, which does not depend on A's condition.
template <>
struct View<LstsqCall> : MatrixSamples<LstsqCall> {
  CMPSHIM_DEVICE int side(unsigned sample) const { return static_cast<int>(sampled_position(sample, 0, c.rhs)); }
  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const { return float_of(c.x, sample, col(sample), side(sample)); }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& block) const {
    const auto is_usual = [&](const Matrices& of, int column) {
      const double squares =
          block.sum_of(c.m, [&](std::int64_t i) { return at(of, sample, static_cast<int>(i), column).square(); });
      return squares > 1e-12 && squares < 1e12;
    };
    const bool of_a = is_usual(c.a, col(sample));
    return single_term(is_usual(c.b, side(sample)) && of_a ? 1 : INFINITY);
  }

  /// PyTorch solves a batch again that has a fault.
  CMPSHIM_DEVICE float observe(unsigned sample) const {
    if (c.faults[matrix(sample)] != 0) return 1;
    WideElement error{};
    double of_column = 0;
    double of_matrix = 0;
    double of_b = 0;
    double of_x = 0;
    for (int k = 0; k < c.n; ++k) of_x = add(of_x, at(c.x, sample, k, side(sample)).square());
    for (int i = 0; i < c.m; ++i) {
      WideElement residual = at(c.b, sample, i, side(sample)) * -1.0;
      of_b = add(of_b, residual.square());
      for (int k = 0; k < c.n; ++k) {
        const WideElement a = at(c.a, sample, i, k);
        residual = residual + a * at(c.x, sample, k, side(sample));
        of_matrix = add(of_matrix, a.square());
      }
      const WideElement own = at(c.a, sample, i, col(sample));
      error = error + own.conjugate() * residual;
      of_column = add(of_column, own.square());
    }
    const double squares = mul(of_column, add(mul(of_matrix, of_x), of_b));
    return static_cast<float>(add(1.0, mul(error.part[0], inverse_root(squares > 1e70 ? 1e70 : squares))));
  }

  [[nodiscard]] Output output() const { return {c.x.data, DType::f32}; }
  [[nodiscard]] std::vector<Scanned> inputs() const { return {scanned(c.a, c.n), scanned(c.b, c.rhs)}; }
};

Reference qr_reference() { return reference_of<QrCall>(); }
Reference lstsq_reference() { return reference_of<LstsqCall>(); }

}  // namespace cmpshim
