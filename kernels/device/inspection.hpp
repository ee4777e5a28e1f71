// What an operation supplies so that it can be tuned. Each function queues work on the call's stream, and returns a
// cudaError_t. kernels/core/inspection.cuh holds the kernels.
#pragma once

#include <cstdint>

#include "shim/call.hpp"
#include "shim/device.hpp"

namespace cmpshim {

inline constexpr int kSamples = 256;

/// What the scan saw, as bits.
enum Seen : std::uint8_t { kNonzeroInFirst = 1, kNonzeroInSecond = 2, kNotFinite = 4 };

/// One output before its activation, in fp64.
struct Terms {
  double sum;
  double magnitudes;
  double squares;
};

/// Device memory for the results.
struct Inspection {
  std::uint32_t seen;
  Terms terms[kSamples];
  float observed[kSamples];
};

/// The current device's copy. It is part of the library's image, so tuning works on a card with no memory to spare.
int find_inspection_results(Inspection*& results);

/// Adds to `seen` what the two inputs hold.
int scan_inputs(const GemmCall& call, Inspection* results);
int scan_inputs(const ConvCall& call, Inspection* results);

int compute_terms(const GemmCall& call, Inspection* results);
int compute_terms(const ConvCall& call, Inspection* results);

/// Gives each sampled output of `trial` the old value that it should read, or NaN if it reads none.
int reset_samples(const GemmCall& call, const GemmCall& trial);
int reset_samples(const ConvCall& call, const ConvCall& trial);
int read_samples(const GemmCall& trial, Inspection* results);
int read_samples(const ConvCall& trial, Inspection* results);

std::size_t scratch_bytes(const GemmCall& call);
std::size_t scratch_bytes(const ConvCall& call);

/// Makes `call` write to `scratch`, with the alignment that its own output has.
int redirect_output(GemmCall& call, void* scratch);
int redirect_output(ConvCall& call, void* scratch);

}  // namespace cmpshim
