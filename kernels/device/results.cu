#include "kernels/core/intrinsics.cuh"
#include "kernels/device/inspection.hpp"

namespace cmpshim {

__device__ Inspection inspection_results;

int find_inspection_results(Inspection*& results) {
  return cudaGetSymbolAddress(reinterpret_cast<void**>(&results), inspection_results);
}

CMPSHIM_KERNEL(1, 1)
void hold_kernel(const std::int64_t clocks) {
  for (const std::int64_t start = clock64(); clock64() - start < clocks;) __nanosleep(1000);
}

int hold_stream(std::int64_t clocks, Stream stream) { return launch(hold_kernel, 1, 1, stream, clocks); }

}  // namespace cmpshim
