#include "kernels/core/intrinsics.cuh"
#include "kernels/device/verification.hpp"

namespace cmpshim {

__device__ Verification verification_results;

int find_verification_results(Verification*& results) {
  return cudaGetSymbolAddress(reinterpret_cast<void**>(&results), verification_results);
}

CMPSHIM_KERNEL(1, 1)
void hold_kernel(const std::int64_t clocks) {
  for (const std::int64_t start = clock64(); clock64() - start < clocks;) __nanosleep(1000);
}

int hold_stream(std::int64_t clocks, Stream stream) { return launch(hold_kernel, 1, 1, stream, clocks); }

}  // namespace cmpshim
