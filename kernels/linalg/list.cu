// Batched eigh: our copy of the matrices, one of cuSOLVER's batched drivers, and our check of its result.
#include "kernels/core/streaming.cuh"
#include "kernels/linalg/check.cuh"
#include "kernels/linalg/solver_library.hpp"

namespace cmpshim {

inline constexpr int kEighThreads = 128;

CMPSHIM_KERNEL(1, 1)
void eigh_clear_fault(const EighCall call) { call.faults[call.batch] = 0; }

/// One block for each matrix. The drivers get no value that is not finite, or so large that its square is not; nor a
/// matrix so small that they would take its elements for zeros. Such a call is marked as a fault.
template <class Real>
CMPSHIM_KERNEL(kEighThreads, 1)
void eigh_copy(const EighCall call) {
  constexpr Real kLargest = sizeof(Real) == 4 ? 1e15 : 1e150;
  const std::int64_t matrix = block_index();
  const auto n = static_cast<int>(call.n);
  auto* to = static_cast<Real*>(call.vectors) + matrix * n * n * (call.is_complex() ? 2 : 1);
  bool wild = false;
  bool nonzero = false;
  bool sizeable = false;
  for (int at = thread_index(); at < n * n; at += kEighThreads) {
    ComplexOf<Real> z = hermitian_at<Real>(call, matrix, at % n, at / n);
    const Real size = add(z.re < 0 ? -z.re : z.re, z.im < 0 ? -z.im : z.im);
    nonzero = nonzero || size != 0;
    sizeable = sizeable || size > 1 / kLargest;
    if (!(size < kLargest)) {
      wild = true;
      z = {0, 0};
    }
    to[call.is_complex() ? 2 * at : at] = z.re;
    if (call.is_complex()) to[2 * at + 1] = z.im;
  }
  const bool faint = !barrier_any(sizeable);
  if (wild || (faint && nonzero)) call.faults[call.batch] = 1;
}

namespace {

template <EighDriver Driver, int LargestOrder>
struct BatchedEigh {
  using OpCall = EighCall;

  static bool supports(const EighCall& c) {
    return c.n <= LargestOrder && c.batch <= kLargestGrid && has_driver(Driver);
  }
  static Work work(const EighCall& c, Sms /*sms*/) {
    return {{}, c.least_bytes() * (Driver == EighDriver::syev ? 1 : 2)};
  }

  static std::size_t scratch(const EighCall& c, std::size_t limit) { return part_that_fits(c, limit).bytes; }

  static int queue(const EighCall& c, Scratch scratch) {
    const std::int64_t at_once = part_that_fits(c, scratch.bytes).batch;
    int error = launch(eigh_clear_fault, 1, 1, c.stream, c);
    if (error == 0)
      error = launch(c.is_double() ? eigh_copy<double> : eigh_copy<float>, c.batch, kEighThreads, c.stream, c);
    for (std::int64_t first = 0; first < c.batch && error == 0; first += at_once) {
      EighCall part = c;
      part.batch = std::min(at_once, c.batch - first);
      advance(part.vectors, first * c.n * c.n * size_of(c.type));
      advance(part.values, first * c.n * (c.is_double() ? 8 : 4));
      part.faults = c.faults + first;
      error = run_driver(Driver, part, scratch);
      if (error == 0) error = (c.is_double() ? check<double> : check<float>)({c, first, scratch.data}, part.batch);
    }
    return error;
  }

 private:
  /// The driver is done with the scratch.
  template <class Real>
  static int check(const CheckParams& params, std::int64_t matrices) {
    const EighCall& c = params.call;
    const std::int64_t tiles = matrices * check_tiles(c) * check_tiles(c);
    const int error = tiles == 0 ? 0 : launch(eigh_check_tile<Real>, tiles, kCheckThreads, c.stream, params);
    return error != 0 ? error : launch(eigh_check_matrix<Real>, matrices, kCheckThreads, c.stream, params);
  }

  struct Part {
    std::int64_t batch;
    std::size_t bytes;  ///< 0 if not even one matrix fits
  };

  /// The drivers refuse about 32,000 matrices, and work out their work space in 32 bits.
  static Part part_that_fits(EighCall c, std::size_t limit) {
    const std::int64_t whole = c.batch;
    const std::int64_t most = std::min<std::int64_t>(1 << 14, (1 << 26) / (c.n * c.n));
    for (std::int64_t parts = ceil_div(whole, most); limit > 0; parts *= 2) {
      c.batch = ceil_div(whole, parts);
      const std::size_t of_check = sizeof(double) * c.batch * check_tiles(c) * check_tiles(c);
      const std::size_t bytes = std::max({driver_work_bytes(Driver, c).value_or(SIZE_MAX), of_check, std::size_t{1}});
      if (bytes != SIZE_MAX && bytes <= limit) return {c.batch, bytes};
      if (c.batch == 1) break;
    }
    return {1, 0};
  }
};

using Jacobi = BatchedEigh<EighDriver::syevj, 256>;

/// Jacobi's residual is some five times the other's. Below `fast`, it serves only a cuSOLVER that has no other.
struct JacobiAlone : Jacobi {
  static bool supports(const EighCall& c) { return Jacobi::supports(c) && !has_driver(EighDriver::syev); }
};

}  // namespace

std::vector<Candidate> eigh_candidates() {
  std::vector<Candidate> list;
  for (const DType type : {DType::f32, DType::f64, DType::c64, DType::c128}) {
    list.push_back(candidate_of<BatchedEigh<EighDriver::syev, 1024>>(Op::eigh, type, "eigh_syev"));
    list.push_back(candidate_of<JacobiAlone>(Op::eigh, type, "eigh_syevj_alone"));
    list.emplace_back(candidate_of<Jacobi>(Op::eigh, type, "eigh_syevj")).precision = Precision::fast;
  }
  for (Candidate& candidate : list) candidate.needs.reset();
  return list;
}

}  // namespace cmpshim
