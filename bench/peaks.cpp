// Prints the card's limits, for the benchmarks that are written in Python.
#include "bench/harness.hpp"
#include "kernels/device/cuda_device.hpp"

int main() try {
  cmpshim::bench::measure_peaks(cmpshim::open_current_device()->info());
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
