// Batched SVD, a matrix to a block.
//
// Jacobi's rotations turn A into U diag(S), without squaring it. U is the Q of that, which also completes it where A
// lacks rank. V is the Q of A^H U, so the rotations need not be gathered. With the columns in descending order, both R
// are diagonal but for rounding errors of the size of A's.
#include "kernels/linalg/block_per_matrix.cuh"
#include "kernels/linalg/householder.cuh"
#include "kernels/linalg/jacobi.cuh"

namespace cmpshim {

template <class Element>
class BlockSvd {
  using Real = typename Element::Real;

 public:
  using OpCall = SvdCall;

  struct Shared {
    SharedMatrix<Element> matrix;
    Real norms[kMostColumns];  ///< and later the diagonal of R
    float largest[kColumnThreads / 32][1];
    std::uint8_t order[kMostColumns];
  };

  static constexpr std::int64_t elements(const SvdCall& c) { return std::int64_t{c.m} * c.n; }

  static bool supports(const SvdCall& c) {
    return c.n <= kMostColumns && 1.0 * c.m * c.n * c.left_vectors() <= kMostProducts;
  }

  CMPSHIM_DEVICE BlockSvd(const SvdCall& call, std::int64_t matrix, Element* room)
      : call_(call), matrix_(matrix), shared_(shared_memory<Shared>()), w_{room, call.m, call.n} {}

  CMPSHIM_DEVICE void run() {
    const bool has_worked = load() && orthogonalise(w_);
    if (thread_index() == 0) call_.faults[matrix_] = has_worked ? 0 : 1;
    if (!has_worked) return;
    store_values();
    if (call_.vectors == Vectors::none) return;
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      if (side == 1) multiply_by_u();
      const Householder<Element> qr(w_, w_.cols, shared_.norms, shared_.order);
      qr.factor();
      qr.form(side == 0 ? call_.u : call_.vh.transposed(), matrix_, side == 0 ? call_.left_vectors() : call_.n, true,
              side == 1);
      barrier();
    }
  }

 private:
  CMPSHIM_DEVICE Element element_of(const Matrices& matrices, int row, int col) const {
    return element_at<Element>(matrices, matrix_, row, col);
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
  BlockMatrix<Element> w_;
  int exponent_ = 0;
};

std::vector<Candidate> svd_candidates() { return factorisation_candidates<BlockSvd>(Op::svd, "svd_jacobi"); }

}  // namespace cmpshim
