// The cards of this machine.
#pragma once

#include "cli/install.hpp"
#include "cli/output.hpp"
#include "shim/config/config.hpp"

namespace cmpshim::cli {

/// 0, with the cause, if there is none that CUDA can use.
int count_gpus(std::string& cause);

/// Throws unless our kernels can run on it.
Gpu usable_gpu(int ordinal);

/// How the names of its tables begin.
std::string fingerprint_start(const Config& config, const Gpu& gpu);

/// Nothing in it tells whose card it is.
Json describe_gpu(const Gpu& gpu);

/// Such as "580.1.2, for CUDA 13.0". Empty if there is no driver.
std::string driver_version();

/// That this was built with.
std::string cuda_version();

}  // namespace cmpshim::cli
