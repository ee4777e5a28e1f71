// Sampled outputs in fp64, for tuning the operations that the PyTorch adapter brings.
#include "kernels/attention/mask.cuh"
#include "kernels/linalg/hermitian.cuh"
#include "kernels/pointwise/taps.cuh"
#include "kernels/reference/sampling.cuh"

namespace cmpshim {

struct ScanParams {
  Scanned tensor;
  Verification* results;
  int blocks;
};

/// Each thread takes runs of elements, so that it seldom divides.
CMPSHIM_KERNEL(kVerificationThreads, 1)
void scan_tensor_kernel(const ScanParams params) {
  constexpr int kRun = 8;
  const Scanned& t = params.tensor;
  const std::int64_t runs_in_line = ceil_div<std::int64_t>(t.sizes[4], kRun);
  const std::int64_t runs = t.elements() / t.sizes[4] * runs_in_line;
  Word seen = 0;
  for (std::int64_t run = std::int64_t{block_index()} * kVerificationThreads + thread_index(); run < runs;
       run += params.blocks * kVerificationThreads) {
    std::int64_t start = 0;
    std::int64_t rest = run / runs_in_line;
#pragma unroll
    for (int axis = 3; axis >= 0; rest /= t.sizes[axis--]) start += rest % t.sizes[axis] * t.strides[axis];
    const std::int64_t first = run % runs_in_line * kRun;
    for (std::int64_t i = first; i < smaller(first + kRun, t.sizes[4]); ++i) {
      const float value = load_element(t.data, t.type, start + i * t.strides[4]);
      const bool ordinary = fabsf(value) <= kFloatMax || (t.may_hold_minus_infinity && value < 0);
      seen |= !ordinary ? kNotFinite : value != 0 ? kNonzeroInFirst | kNonzeroInSecond : 0;
    }
  }
  if (seen != 0 && (params.results->seen & seen) != seen) atomic_or(&params.results->seen, seen);
}

int scan_tensor(const Scanned& tensor, Stream stream, Verification* results) {
  const auto blocks = static_cast<int>(std::clamp<std::int64_t>(tensor.elements() / 8192, 1, 2048));
  return launch(scan_tensor_kernel, blocks, kVerificationThreads, stream, {tensor, results, blocks});
}

CMPSHIM_DEVICE ReferenceSums single_term(double value, double spread = 0) {
  return {value, add(fabs(value), spread), mul(spread, spread)};
}

template <>
struct View<AttentionCall> {
  AttentionCall c;

  struct Position {
    int batch, head, query, column;
  };

  CMPSHIM_DEVICE Position position(unsigned sample) const {
    const int heads = c.kv_heads * c.group;
    const std::int64_t head = sampled_position(sample, 2, std::int64_t{c.batch} * heads);
    return {static_cast<int>(head / heads), static_cast<int>(head % heads),
            static_cast<int>(sampled_position(sample, 0, c.queries)),
            static_cast<int>(sampled_position(sample, 1, c.value_dim))};
  }

  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const {
    const Position at = position(sample);
    return c.out.offset(at.batch, at.head, at.query) + at.column;
  }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& block) const {
    const Position at = position(sample);
    double top = -INFINITY;
    double weights = 0;
    ReferenceSums own{};
    const auto rebase = [&](double to) {
      const double decay = top == to ? 1 : fine_exp(add(top, -to));
      weights = mul(weights, decay);
      own = {mul(own.sum, decay), mul(own.magnitudes, decay), mul(own.squares, mul(decay, decay))};
      top = to;
    };
    for (int key = thread_index(); key < c.keys; key += kVerificationThreads) {
      const double added = mask_term(c, at.batch, at.head, at.query, key);
      if (added == -INFINITY) continue;
      double score = 0;
      for (int i = 0; i < c.dim; ++i) {
        const double q = load_element(c.q.data, c.type, c.q.offset(at.batch, at.head, at.query) + i * c.q.col);
        score = add(
            score,
            mul(q, double{load_element(c.k.data, c.type, c.k.offset(at.batch, at.head / c.group, key) + i * c.k.col)}));
      }
      score = add(mul(score, double{c.scale}), added);
      if (score > top) rebase(score);
      const double weight = fine_exp(add(score, -top));
      const double term = mul(
          weight,
          double{load_element(c.v.data, c.type, c.v.offset(at.batch, at.head / c.group, key) + at.column * c.v.col)});
      weights = add(weights, weight);
      own = {add(own.sum, term), add(own.magnitudes, fabs(term)), add(own.squares, mul(term, term))};
    }
    rebase(block.largest(top));
    const double all = block.sum(weights);
    // fp32 holds large scores coarsely, as it does those of a row that a mask hides by a large number.
    const double coarseness = all == 0 ? 1 : fabs(top) > 1e3 ? INFINITY : add(1.0, mul(1e-4, mul(top, top)));
    const double share = all == 0 ? 0 : fine_reciprocal(all);
    const double sum = block.sum(own.sum);
    const double magnitudes = block.sum(own.magnitudes);
    return {mul(sum, share), mul(magnitudes, share), mul(block.sum(own.squares), mul(coarseness, mul(share, share)))};
  }

  [[nodiscard]] Output output() const { return {c.out.data, c.type}; }

  [[nodiscard]] std::vector<Scanned> inputs() const {
    const auto scanned = [&](const HeadTensor& t, int heads, int rows, int cols) {
      return Scanned{t.data, c.type, {1, c.batch, heads, rows, cols}, {0, t.batch, t.head, t.row, t.col}};
    };
    return {scanned(c.q, c.kv_heads * c.group, c.queries, c.dim), scanned(c.k, c.kv_heads, c.keys, c.dim),
            scanned(c.v, c.kv_heads, c.keys, c.value_dim)};
  }
};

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

template <>
struct View<SoftmaxCall> {
  SoftmaxCall c;

  CMPSHIM_DEVICE std::int64_t place(unsigned sample, std::int64_t along) const {
    return (sampled_position(sample, 0, c.outer) * c.length + along) * c.inner + sampled_position(sample, 2, c.inner);
  }
  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const {
    return place(sample, sampled_position(sample, 1, c.length));
  }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& block) const {
    const auto x = [&](std::int64_t i) -> double { return load_element(c.x, c.type, place(sample, i)); };
    double top = -INFINITY;
    for (std::int64_t i = thread_index(); i < c.length; i += kVerificationThreads) top = x(i) > top ? x(i) : top;
    top = block.largest(top);
    const double sum = block.sum_of(c.length, [&](std::int64_t i) { return fine_exp(add(x(i), -top)); });
    return single_term(mul(fine_exp(add(x(sampled_position(sample, 1, c.length)), -top)), fine_reciprocal(sum)), 1e-30);
  }

  [[nodiscard]] Output output() const { return {c.y, c.output}; }
  [[nodiscard]] std::vector<Scanned> inputs() const {
    return {{c.x, c.type, {1, 1, 1, 1, c.elements()}, {0, 0, 0, 0, 1}, true}};
  }
};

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

template struct Sampling<AttentionCall>;
template struct Sampling<NormCall>;
template struct Sampling<SoftmaxCall>;
template struct Sampling<PointwiseCall>;
template struct Sampling<ResampleCall>;
template struct Sampling<EighCall>;

}  // namespace cmpshim
