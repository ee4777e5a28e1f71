// Batched SVD, a matrix to a block.
//
// Jacobi's rotations turn A into U diag(S), without squaring it. U is the Q of that, which also completes it where A
// lacks rank. V is the Q of A^H U, so the rotations need not be gathered. With the columns in descending order, both R
// are diagonal but for rounding errors of the size of A's.
#include "kernels/core/streaming.cuh"
#include "kernels/linalg/householder.cuh"
#include "kernels/linalg/jacobi.cuh"

namespace cmpshim {

/// A larger matrix is worked on in scratch.
inline constexpr int kSvdSharedBytes = 44 << 10;

struct SvdParams {
  SvdCall call;
  std::int64_t first;
  void* scratch;  ///< null if the matrices fit shared memory
};

template <class Element>
class BlockSvd {
  using Real = typename Element::Real;

 public:
  CMPSHIM_DEVICE explicit BlockSvd(const SvdParams& params)
      : call_(params.call), matrix_(params.first + block_index()), shared_(shared_memory<Shared>()) {
    Element* const in_scratch = static_cast<Element*>(params.scratch);
    w_ = {in_scratch == nullptr ? shared_.matrix : in_scratch + std::int64_t{block_index()} * call_.m * call_.n,
          call_.m, call_.n};
  }

  /// Returns whether it has given the results.
  CMPSHIM_DEVICE bool run() {
    if (!load() || !orthogonalise(w_)) return false;
    store_values();
    if (call_.vectors == Vectors::none) return true;
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      if (side == 1) multiply_by_u();
      const Householder<Element> qr(w_, shared_.order);
      const Matrices to = side == 0 ? call_.u : Matrices{call_.vh.data, call_.vh.batch, call_.vh.col, call_.vh.row};
      qr.factor();
      qr.form(static_cast<Element*>(to.data) + to.offset(matrix_, 0, 0), static_cast<int>(to.row),
              static_cast<int>(to.col), side == 0 ? call_.left_vectors() : call_.n, side == 1);
      barrier();
    }
    return true;
  }

 private:
  struct Shared {
    Element matrix[kSvdSharedBytes / sizeof(Element)];
    Real norms[kMostColumns];
    float largest[kColumnThreads / 32][1];
    std::uint8_t order[kMostColumns];
  };

  CMPSHIM_DEVICE Element element_of(const Matrices& matrices, int row, int col) const {
    return static_cast<const Element*>(matrices.data)[matrices.offset(matrix_, row, col)];
  }

  /// Scales the largest element to about 1. It refuses a matrix that is not finite, or beyond 2^100 either way.
  CMPSHIM_DEVICE bool load() {
    float largest[1] = {};
    for_each_team(0, w_.cols, [&](int col, bool has_it) {
      for_own_rows(0, has_it ? w_.rows : 0, [&](int row) {
        w_[col][row] = element_of(call_.a, row, col);
        for (const Real part : w_[col][row].part)
          largest[0] =
              larger_or_nan(part == 0 ? 0 : larger_or_nan(fabsf(static_cast<float>(part)), 0x1p-120F), largest[0]);
      });
    });
    block_reduce(largest, shared_.largest, LargerOrNan());
    exponent_ = largest[0] == 0 ? 0 : exponent_of(largest[0]);
    if (exponent_ < -100 || exponent_ >= 100) return false;
    for (int at = thread_index(); at < w_.rows * w_.cols; at += kColumnThreads)
      w_.data[at] = w_.data[at] * Real{power_of_two(-exponent_)};
    barrier();
    return true;
  }

  /// Also sorts the columns.
  CMPSHIM_DEVICE void store_values() const {
    for_each_team(0, w_.cols, [&](int col, bool has_it) {
      // Lifted, so that the squares of a negligible column do not underflow.
      Real squares = 0;
      for_own_rows(0, w_.rows, [&](int row) { squares = add(squares, (w_[col][row] * Real{0x1p40}).square()); });
      squares = warp_sum(squares, kTeamLanes);
      const Real norm = squares < kNegligible<Real> ? 0 : mul(mul(squares, inverse_root(squares)), Real{0x1p-40});
      if (has_it && team_lane() == 0) shared_.norms[col] = norm;
    });
    barrier();
    if (const int col = thread_index(); col < w_.cols) {
      const Real own = shared_.norms[col];
      int rank = 0;
      for (int other = 0; other < w_.cols; ++other)
        rank += shared_.norms[other] > own || (shared_.norms[other] == own && other < col) ? 1 : 0;
      shared_.order[rank] = static_cast<std::uint8_t>(col);
      static_cast<Real*>(call_.values)[matrix_ * w_.cols + rank] = mul(own, Real{power_of_two(exponent_)});
    }
    barrier();
  }

  /// Replaces the matrix by A^H U, with its columns in the same order.
  CMPSHIM_DEVICE void multiply_by_u() {
    w_.rows = call_.n;
    for_each_team(0, w_.cols, [&](int col, bool has_it) {
      for_own_rows(0, has_it ? w_.rows : 0, [&](int row) {
        Element sum{};
#pragma unroll 4
        for (int k = 0; k < call_.m; ++k)
          sum = sum + (element_of(call_.a, k, row) * Real{power_of_two(-exponent_)}).conjugate() *
                          element_of(call_.u, k, col);
        w_[shared_.order[col]][row] = sum;
      });
    });
    barrier();
  }

  const SvdCall& call_;
  std::int64_t matrix_;
  Shared& shared_;
  BlockMatrix<Element> w_{};
  int exponent_ = 0;
};

template <class Element>
CMPSHIM_KERNEL(kColumnThreads, 1)
void svd_jacobi(const SvdParams params) {
  const bool has_worked = BlockSvd<Element>(params).run();
  if (thread_index() == 0) params.call.faults[params.first + block_index()] = has_worked ? 0 : 1;
}

namespace {

template <class Element>
struct BatchedSvd {
  using OpCall = SvdCall;

  /// One block takes a whole matrix, so a larger one would make a long trial, and lose it.
  static bool supports(const SvdCall& c) {
    constexpr double kMostProducts = 0x1p25;
    const int vectors = c.vectors == Vectors::none ? c.n : c.left_vectors();
    return c.n <= kMostColumns && 1.0 * c.m * c.n * vectors <= kMostProducts && c.batch <= kLargestGrid;
  }

  static Work work(const SvdCall& c, Sms /*sms*/) { return {{}, c.least_bytes()}; }

  static std::size_t scratch(const SvdCall& c, std::size_t limit) {
    if (matrix_bytes(c) <= kSvdSharedBytes) return sizeof(Chunk);
    return std::min<std::size_t>(c.batch, limit / matrix_bytes(c)) * matrix_bytes(c);
  }

  static int queue(const SvdCall& c, Scratch scratch) {
    const bool is_small = matrix_bytes(c) <= kSvdSharedBytes;
    const std::int64_t at_once = is_small ? c.batch : static_cast<std::int64_t>(scratch.bytes / matrix_bytes(c));
    int error = 0;
    for (std::int64_t first = 0; first < c.batch && error == 0; first += at_once) {
      error = launch(svd_jacobi<Element>, std::min(at_once, c.batch - first), kColumnThreads, c.stream,
                     {c, first, is_small ? nullptr : scratch.data});
    }
    return error;
  }

  static Candidate candidate(DType type) {
    Candidate c = candidate_of<BatchedSvd>(Op::svd, type, "svd_jacobi");
    c.needs.reset();
    return c;
  }

 private:
  static std::size_t matrix_bytes(const SvdCall& c) { return sizeof(Element) * c.m * c.n; }
};

}  // namespace

std::vector<Candidate> svd_candidates() {
  return of_generation(3, {BatchedSvd<MatrixElement<float, false>>::candidate(DType::f32),
                           BatchedSvd<MatrixElement<double, false>>::candidate(DType::f64),
                           BatchedSvd<MatrixElement<float, true>>::candidate(DType::c64),
                           BatchedSvd<MatrixElement<double, true>>::candidate(DType::c128)});
}

}  // namespace cmpshim
