// Runs a factorisation that gives each matrix of a batch to one block, in shared memory or else in scratch.
//
// A `Method<Element>` has a type `OpCall`, a `Shared` that starts with a `SharedMatrix`, a constructor from the call,
// the matrix's number and the room for it, and `run()`. Its static `elements(call)` is the size of that room, and
// `supports(call)` is as for any kernel.
#pragma once

#include "kernels/core/streaming.cuh"
#include "kernels/linalg/columns.cuh"

namespace cmpshim {

inline constexpr std::size_t kSharedMatrixBytes = 44 << 10;

/// Of multiply-adds for one matrix. More would make a long trial, and lose it.
inline constexpr double kMostProducts = 0x1p25;

template <class Element>
using SharedMatrix = Element[kSharedMatrixBytes / sizeof(Element)];

template <class OpCall>
struct MatrixParams {
  OpCall call;
  std::int64_t first;
  void* scratch;  ///< null if the matrices fit shared memory
};

template <template <class> class Method, class Element>
CMPSHIM_KERNEL(kColumnThreads, 1)
void factorise(const MatrixParams<typename Method<Element>::OpCall> params) {
  using Own = Method<Element>;
  Element* const room = params.scratch == nullptr
                            ? shared_memory<typename Own::Shared>().matrix
                            : static_cast<Element*>(params.scratch) + block_index() * Own::elements(params.call);
  Own(params.call, params.first + block_index(), room).run();
}

template <template <class> class Method, class Element>
struct BlockPerMatrix {
  using OpCall = typename Method<Element>::OpCall;

  static bool supports(const OpCall& c) { return c.batch <= kLargestGrid && Method<Element>::supports(c); }
  static Work work(const OpCall& c, Sms /*sms*/) { return {{}, c.least_bytes()}; }

  /// 0 would mean that the limit is too small.
  static std::size_t scratch(const OpCall& c, std::size_t limit) {
    if (bytes(c) <= kSharedMatrixBytes) return sizeof(Chunk);
    return std::min<std::size_t>(c.batch, limit / bytes(c)) * bytes(c);
  }

  static int queue(const OpCall& c, Scratch scratch) {
    const bool is_small = bytes(c) <= kSharedMatrixBytes;
    const std::int64_t at_once = is_small ? c.batch : static_cast<std::int64_t>(scratch.bytes / bytes(c));
    int error = 0;
    for (std::int64_t first = 0; first < c.batch && error == 0; first += at_once) {
      error = launch(factorise<Method, Element>, std::min(at_once, c.batch - first), kColumnThreads, c.stream,
                     {c, first, is_small ? nullptr : scratch.data});
    }
    return error;
  }

 private:
  static std::size_t bytes(const OpCall& c) { return sizeof(Element) * Method<Element>::elements(c); }
};

template <template <class> class Method>
std::vector<Candidate> factorisation_candidates(Op op, const std::string& name) {
  std::vector<Candidate> list{candidate_of<BlockPerMatrix<Method, MatrixElement<float, false>>>(op, DType::f32, name),
                              candidate_of<BlockPerMatrix<Method, MatrixElement<double, false>>>(op, DType::f64, name),
                              candidate_of<BlockPerMatrix<Method, MatrixElement<float, true>>>(op, DType::c64, name),
                              candidate_of<BlockPerMatrix<Method, MatrixElement<double, true>>>(op, DType::c128, name)};
  for (Candidate& candidate : list) candidate.needs.reset();
  return of_generation(3, list);
}

}  // namespace cmpshim
