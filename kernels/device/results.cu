#include "kernels/device/inspection.hpp"

namespace cmpshim {

__device__ Inspection inspection_results;

int find_inspection_results(Inspection*& results) {
  return cudaGetSymbolAddress(reinterpret_cast<void**>(&results), inspection_results);
}

}  // namespace cmpshim
