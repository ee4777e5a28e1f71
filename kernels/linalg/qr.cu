// Batched QR, and least squares through it, a matrix to a block.
#include "kernels/linalg/block_per_matrix.cuh"
#include "kernels/linalg/householder.cuh"

namespace cmpshim {

template <class Element>
struct QrShared {
  SharedMatrix<Element> matrix;
  typename Element::Real diagonal[kMostColumns];
};

/// Rows and columns are many only where the other side is short, and then most of a block would idle.
inline bool suits_a_block(int rank, double rows, double cols) {
  return rank <= kMostColumns && rows * cols * std::max(rank, kTeams) <= kMostProducts;
}

template <class Element>
class BlockQr {
 public:
  using OpCall = QrCall;
  using Shared = QrShared<Element>;

  static constexpr std::int64_t elements(const QrCall& c) { return std::int64_t{c.m} * c.n; }
  static bool supports(const QrCall& c) { return suits_a_block(c.rank(), c.m, std::max(c.n, c.inner())); }

  CMPSHIM_DEVICE BlockQr(const QrCall& call, std::int64_t matrix, Element* room)
      : call_(call), matrix_(matrix), w_{room, call.m, call.n} {}

  CMPSHIM_DEVICE void run() const {
    auto& diagonal = shared_memory<Shared>().diagonal;
    const Householder<Element> qr(w_, call_.rank(), diagonal);
    w_.load(call_.a, matrix_);
    barrier();
    qr.factor();
    for_each_team(0, call_.n, [&](int col, bool has_it) {
      for_own_rows(0, has_it ? call_.inner() : 0, [&](int row) {
        element_at<Element>(call_.r, matrix_, row, col) = row < col    ? w_[col][row]
                                                          : row == col ? Element::of(diagonal[row])
                                                                       : Element{};
      });
    });
    if (call_.vectors != Vectors::none) qr.form(call_.q, matrix_, call_.inner(), false, false);
  }

 private:
  const QrCall& call_;
  std::int64_t matrix_;
  BlockMatrix<Element> w_;
};

/// The block's matrix is A, or A^H where A is wide, and then the columns of B.
template <class Element>
class BlockLstsq {
  using Real = typename Element::Real;

 public:
  using OpCall = LstsqCall;
  using Shared = QrShared<Element>;

  static constexpr std::int64_t elements(const LstsqCall& c) { return c.longer() * (std::int64_t{c.rank()} + c.rhs); }
  static bool supports(const LstsqCall& c) { return suits_a_block(c.rank(), c.longer(), 1.0 * c.rank() + c.rhs); }

  CMPSHIM_DEVICE BlockLstsq(const LstsqCall& call, std::int64_t matrix, Element* room)
      : call_(call), matrix_(matrix), rank_(call.rank()), w_{room, call.longer(), rank_ + call.rhs} {}

  CMPSHIM_DEVICE void run() const {
    const bool is_wide = call_.m < call_.n;
    const BlockMatrix<Element> of_a{w_.data, w_.rows, rank_};
    of_a.load(is_wide ? call_.a.transposed() : call_.a, matrix_, is_wide);
    for_each_team(0, call_.rhs, [&](int col, bool has_it) {
      for_own_rows(0, has_it ? w_.rows : 0, [&](int row) {
        w_[rank_ + col][row] = row < call_.m ? element_at<Element>(call_.b, matrix_, row, col) : Element{};
      });
    });
    barrier();
    const Householder<Element> qr(is_wide ? of_a : w_, rank_, diagonal_);
    qr.factor();

    bool is_void = lacks_rank();
    for_each_team(0, call_.rhs, [&](int col, bool has_it) {
      Element* const x = w_[rank_ + col];
      if (is_wide) {
        solve_forwards(x, has_it);
        qr.multiply(x, 1, has_it, rank_, rank_);
      } else {
        solve_backwards(x, has_it);
      }
      for_own_rows(0, has_it ? w_.rows : 0, [&](int row) {
        element_at<Element>(call_.x, matrix_, row, col) = x[row];
        is_void |= !(x[row] * Real{0}).is_zero();
      });
    });
    is_void = barrier_any(is_void);
    if (thread_index() == 0) call_.faults[matrix_] = is_void ? 1 : 0;
  }

 private:
  /// Whether rounding may be all that is left of this thread's column. Another order of sums might leave nothing, for
  /// which PyTorch raises an error.
  CMPSHIM_DEVICE bool lacks_rank() const {
    const int col = thread_index();
    if (col >= rank_) return false;
    int above = kLeastExponent<Real>;
    for (int row = 0; row < col; ++row) above = std::max(above, w_[col][row].exponent());
    const Element own = Element::of(diagonal_[col]);
    return !(own * Real{0}).is_zero() || own.exponent() == kLeastExponent<Real> ||
           own.exponent() < above + Element::of(16 * kEpsilon<Real>).exponent();
  }

  CMPSHIM_DEVICE Element over_diagonal(Element z, int k) const {
    const Real scale = real_power_of_two<Real>(-Element::of(diagonal_[k]).exponent());
    const Real scaled = mul(diagonal_[k], scale);
    return z * mul(scaled, reciprocal(mul(scaled, scaled))) * scale;
  }

  /// Divides by R.
  CMPSHIM_DEVICE void solve_backwards(Element* x, bool has_it) const {
#pragma unroll 1
    for (int k = rank_ - 1; k >= 0; --k) {
      const bool has_head = has_it && k % kTeamLanes == team_lane();
      if (has_head) x[k] = over_diagonal(x[k], k);
      const Element factor = warp_sum(has_head ? x[k] * Real{-1} : Element{}, kTeamLanes);
      for_own_rows(0, has_it ? k : 0, [&](int row) { x[row] = x[row] + w_[k][row] * factor; });
    }
  }

  /// Divides by R^H.
  CMPSHIM_DEVICE void solve_forwards(Element* x, bool has_it) const {
#pragma unroll 1
    for (int k = 0; k < rank_; ++k) {
      Element sum{};
      for_own_rows(0, has_it ? k : 0, [&](int row) { sum = sum + w_[k][row].conjugate() * x[row]; });
      sum = warp_sum(sum, kTeamLanes);
      if (has_it && k % kTeamLanes == team_lane()) x[k] = over_diagonal(x[k] + sum * Real{-1}, k);
    }
  }

  const LstsqCall& call_;
  std::int64_t matrix_;
  int rank_;
  BlockMatrix<Element> w_;
  Real* diagonal_ = shared_memory<Shared>().diagonal;
};

std::vector<Candidate> qr_candidates() { return factorisation_candidates<BlockQr>(Op::qr, "qr_householder"); }
std::vector<Candidate> lstsq_candidates() { return factorisation_candidates<BlockLstsq>(Op::qr, "qr_lstsq"); }

}  // namespace cmpshim
