// What an operation supplies so that it can be tuned. Each function queues work on the call's stream, and returns a
// cudaError_t. kernels/core/verification.cuh holds the kernels.
#pragma once

#include <cstdint>

#include "shim/hardware/device.hpp"
#include "shim/ops/call.hpp"

namespace cmpshim {

inline constexpr int kSamples = 256;

/// What the scan saw, as bits.
enum Seen : std::uint8_t { kNonzeroInFirst = 1, kNonzeroInSecond = 2, kNotFinite = 4 };

/// One output before its activation, in fp64.
struct ReferenceSums {
  double sum;
  double magnitudes;
  double squares;
};

/// Device memory for the results.
struct Verification {
  std::uint32_t seen;
  ReferenceSums partials[kSamples];  ///< sums that several samples share
  ReferenceSums terms[kSamples];
  float observed[kSamples];
};

/// The current device's copy. It is part of the library's image, so tuning works on a card with no memory to spare.
int find_verification_results(Verification*& results);

/// Adds to `seen` what the two inputs hold.
int scan_inputs(const GemmCall& call, Verification* results);
int scan_inputs(const ConvCall& call, Verification* results);

int compute_terms(const GemmCall& call, Verification* results);
int compute_terms(const ConvCall& call, Verification* results);

/// Gives each sampled output of `trial` the old value that it should read, or NaN if it reads none.
int reset_samples(const GemmCall& call, const GemmCall& trial);
int reset_samples(const ConvCall& call, const ConvCall& trial);
int read_samples(const GemmCall& trial, Verification* results);
int read_samples(const ConvCall& trial, Verification* results);

std::size_t scratch_bytes(const GemmCall& call);
std::size_t scratch_bytes(const ConvCall& call);

/// Makes `call` write to `scratch`, with the alignment that its own output has.
int redirect_output(GemmCall& call, void* scratch);
int redirect_output(ConvCall& call, void* scratch);

/// The same for the other operations, from kernels/reference/. None of them reads its output.
template <class OpCall>
struct Sampling {
  static int scan(const OpCall& call, Verification* results);
  static int terms(const OpCall& call, Verification* results);
  static int samples(const OpCall& trial, Verification* results);
};

template <Signed OpCall>
int scan_inputs(const OpCall& call, Verification* results) {
  return Sampling<OpCall>::scan(call, results);
}
template <Signed OpCall>
int compute_terms(const OpCall& call, Verification* results) {
  return Sampling<OpCall>::terms(call, results);
}
template <Signed OpCall>
int reset_samples(const OpCall& /*call*/, const OpCall& trial) {
  return Sampling<OpCall>::samples(trial, nullptr);
}
template <Signed OpCall>
int read_samples(const OpCall& trial, Verification* results) {
  return Sampling<OpCall>::samples(trial, results);
}

/// Only a pointwise call can work in place. Its trials write packed rows.
inline bool is_repeatable(const PointwiseCall& call) { return call.x != call.y; }
inline std::size_t scratch_bytes(const PointwiseCall& call) { return call.rows * call.length * size_of(call.type); }
inline int redirect_output(PointwiseCall& call, void* scratch) {
  call.y = scratch;
  return 0;
}

/// Keeps a stream busy for about so many of the GPU's clocks.
int hold_stream(std::int64_t clocks, Stream stream);

}  // namespace cmpshim
