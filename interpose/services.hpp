// What the command asks of the core library, so that an install holds the kernels once. Each has its own copy of the
// C++ runtime, so nothing is thrown from one to the other.
#pragma once

#include "shim/config/config.hpp"
#include "shim/dispatch/candidate.hpp"
#include "shim/hardware/device.hpp"
#include "shim/store/self_test.hpp"

namespace cmpshim {

struct Gpu {
  DeviceInfo info;
  Rates rates;
  std::string fault;  ///< why our kernels cannot run on it; then it has no rates
};

struct CudaSetup {
  int gpus = 0;
  std::string fault;          ///< why CUDA finds none
  bool lacks_driver = false;  ///< or has one that is too old
  int driver = 0;             ///< the CUDA release that it supports, as 13000 for 13.0
};

/// Raise the first number with any change to this file, to Candidate, to Config or to a call's struct.
inline constexpr std::uint64_t kServicesAbi = mixed(mixed(2, sizeof(Candidate)), sizeof(Call) << 8 | kKindNames.size());

struct CoreServices {
  std::uint64_t abi;
  std::vector<Candidate> (*candidates)();
  CudaSetup (*cuda_setup)();
  Gpu (*probe)(int ordinal);
  SelfTest (*repeat_self_test)(const Config& config, int ordinal);
};

}  // namespace cmpshim
