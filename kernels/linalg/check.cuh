// Holds what a driver returns to the bound of docs/precision.md, and marks a fault where it is beyond. The batched
// drivers report success for some results that are far off, such as those for a constant matrix.
#pragma once

#include "kernels/linalg/hermitian.cuh"

namespace cmpshim {

inline constexpr int kCheckSide = 16;
inline constexpr int kCheckThreads = kCheckSide * kCheckSide;

/// Along each side of a matrix.
constexpr int check_tiles(const EighCall& c) { return c.wants_vectors ? ceil_div<int>(c.n, kCheckSide) : 0; }

/// Some consecutive matrices of a call.
struct CheckParams {
  EighCall call;
  std::int64_t first;
  void* squares;  ///< of each tile's residual
};

template <class Real>
class EighCheck {
 public:
  struct Shared {
    ComplexOf<Real> a[kCheckSide][kCheckSide + 1], left[kCheckSide][kCheckSide + 1], right[kCheckSide][kCheckSide + 1];
    Real terms[kCheckThreads];
  };

  CMPSHIM_DEVICE EighCheck(const EighCall& call, std::int64_t matrix)
      : call_(call), matrix_(matrix), n_(static_cast<int>(call.n)), shared_(shared_memory<Shared>()) {
    // The bound is 8n epsilon. A quarter of it is left for the roundings here.
    tolerance_ = mul(static_cast<Real>(6 * n_), static_cast<Real>(sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52));
    // The squares of a faint matrix's residual would underflow.
    if (value(0) > -1 && value(n_ - 1) < 1) scale_ = static_cast<Real>(sizeof(Real) == 4 ? 0x1p32 : 0x1p320);
    Real squares = 0;
    for (int k = thread_index(); k < n_; k += kCheckThreads) squares = add(squares, square({value(k), 0}));
    value_squares_ = block_sum(squares);
  }

  /// Whether the eigenvalues have the matrix's trace and norm.
  CMPSHIM_DEVICE bool values_fit() const {
    Real squares = 0;
    Real excess = 0;
#pragma unroll 1
    for (int at = thread_index(); at < n_ * n_; at += kCheckThreads)
      squares = add(squares, square(entry(at / n_, at % n_)));
#pragma unroll 1
    for (int k = thread_index(); k < n_; k += kCheckThreads) excess = add(excess, add(entry(k, k).re, -value(k)));
    squares = block_sum(squares);
    excess = block_sum(excess);
    const Real gap = add(value_squares_, -squares);
    const Real widest = mul(add(tolerance_, tolerance_), value_squares_);
    return gap <= widest && -gap <= widest && square({excess, 0}) <= mul(allowed_squares(), static_cast<Real>(n_));
  }

  /// Whether AV - VL is within the bound, given what `tile_squares` found. One tile may hold nearly all of it.
  CMPSHIM_DEVICE bool vectors_fit(const Real* of_tiles, int count) const {
    Real squares = 0;
#pragma unroll 1
    for (int tile = thread_index(); tile < count; tile += kCheckThreads) squares = add(squares, of_tiles[tile]);
    return block_sum(squares) <= allowed_squares();
  }

  /// The sum of squares of one tile of AV - VL. It is NaN if an entry of that tile of V'V - I is beyond the bound.
  CMPSHIM_DEVICE Real tile_squares(int tile, int tiles) const {
    const int r = thread_index() / kCheckSide;
    const int c = thread_index() % kCheckSide;
    const int first_k = tile % tiles * kCheckSide;
    const int i = tile / tiles * kCheckSide + r;
    const int k = first_k + c;
    ComplexOf<Real> residual{};
    ComplexOf<Real> skew{};
#pragma unroll 1
    for (int first = 0; first < n_; first += kCheckSide) {
      shared_.a[r][c] = entry(i, first + c);
      shared_.left[r][c] = component(i, first + c);
      shared_.left[r][c].im = -shared_.left[r][c].im;
      shared_.right[r][c] = component(first_k + r, first + c);
      barrier();
#pragma unroll 4
      for (int j = 0; j < kCheckSide; ++j) {
        add_product(residual, shared_.a[r][j], shared_.right[c][j]);
        add_product(skew, shared_.left[r][j], shared_.right[c][j]);
      }
      barrier();
    }
    if (k < n_) add_product(residual, {-value(k), 0}, component(k, i));
    if (i == k && k < n_) skew.re = add(skew.re, Real{-1});
    const bool orthonormal = add(mul(skew.re, skew.re), mul(skew.im, skew.im)) <= mul(tolerance_, tolerance_);
    return block_sum(orthonormal ? square(residual) : static_cast<Real>(NAN));
  }

 private:
  CMPSHIM_DEVICE Real value(int k) const { return static_cast<const Real*>(call_.values)[matrix_ * n_ + k]; }

  CMPSHIM_DEVICE ComplexOf<Real> entry(int row, int col) const {
    return row < n_ && col < n_ ? hermitian_at<Real>(call_, matrix_, row, col) : ComplexOf<Real>{};
  }

  CMPSHIM_DEVICE ComplexOf<Real> component(int vector, int i) const {
    if (vector >= n_ || i >= n_) return {};
    return load_complex<Real>(call_, call_.vectors, (matrix_ * n_ + vector) * n_ + i);
  }

  CMPSHIM_DEVICE void add_product(ComplexOf<Real>& sum, ComplexOf<Real> x, ComplexOf<Real> y) const {
    sum.re = add(sum.re, mul(x.re, y.re));
    if (!call_.is_complex()) return;
    sum.re = add(sum.re, -mul(x.im, y.im));
    sum.im = add(sum.im, add(mul(x.re, y.im), mul(x.im, y.re)));
  }

  CMPSHIM_DEVICE Real square(ComplexOf<Real> z) const {
    const Real re = mul(z.re, scale_);
    const Real im = mul(z.im, scale_);
    return add(mul(re, re), mul(im, im));
  }

  CMPSHIM_DEVICE Real allowed_squares() const { return mul(mul(tolerance_, tolerance_), value_squares_); }

  CMPSHIM_DEVICE Real block_sum(Real term) const {
    const int thread = thread_index();
    shared_.terms[thread] = term;
    barrier();
    for (int i = kCheckSide; i < kCheckThreads && thread < kCheckSide; i += kCheckSide)
      shared_.terms[thread] = add(shared_.terms[thread], shared_.terms[thread + i]);
    barrier();
    Real sum = 0;
    for (int i = 0; i < kCheckSide; ++i) sum = add(sum, shared_.terms[i]);
    barrier();
    return sum;
  }

  const EighCall& call_;
  std::int64_t matrix_;
  int n_;
  Shared& shared_;
  Real tolerance_;
  Real scale_ = 1;
  Real value_squares_;  ///< times the scale's square, as all squares are
};

template <class Real>
CMPSHIM_KERNEL(kCheckThreads, 1)
void eigh_check_tile(const CheckParams params) {
  const int tiles = check_tiles(params.call);
  const EighCheck<Real> check(params.call, params.first + block_index() / (tiles * tiles));
  const Real squares = check.tile_squares(static_cast<int>(block_index() % (tiles * tiles)), tiles);
  if (thread_index() == 0) static_cast<Real*>(params.squares)[block_index()] = squares;
}

template <class Real>
CMPSHIM_KERNEL(kCheckThreads, 1)
void eigh_check_matrix(const CheckParams params) {
  const EighCall& call = params.call;
  const int count = check_tiles(call) * check_tiles(call);
  const EighCheck<Real> check(call, params.first + block_index());
  const bool values_fit = check.values_fit();
  const bool vectors_fit = check.vectors_fit(static_cast<const Real*>(params.squares) + block_index() * count, count);
  if (!values_fit || !vectors_fit) call.faults[call.batch] = 1;
}

}  // namespace cmpshim
