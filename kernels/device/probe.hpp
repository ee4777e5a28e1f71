// Microbenchmarks of each instruction family. Every function returns a cudaError_t.
#pragma once

#include "shim/hardware/rates.hpp"

namespace cmpshim::probe {

/// Operations per clock on one SM of the current device. It takes a few milliseconds on a stream of its own.
int measure(PerFamily& per_clock);

/// Queues `blocks` blocks that issue nothing but `family`, and says how many operations they are in all.
int saturate(Family family, int blocks, int rounds, Stream stream, double& operations);

/// Whether the current device can run this build's kernels.
int check_kernel_image();

}  // namespace cmpshim::probe
