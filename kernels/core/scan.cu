// Looks through an input for values that would make its trials untypical.
#include "kernels/core/reference.cuh"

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

}  // namespace cmpshim
