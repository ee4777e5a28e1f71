// How the tuner checks a kernel on the GPU.
#pragma once

#include <cstdint>

#include "shim/call/call.hpp"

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

/// What each operation supplies, through kernels/core/reference.cuh. Its functions queue work on the call's stream, and
/// return a cudaError_t.
struct Reference {
  /// Adds to `seen` what the inputs hold.
  int (*scan)(const Call& call, Verification* results) = nullptr;
  int (*terms)(const Call& call, Verification* results) = nullptr;
  /// Reads the sampled outputs of `trial`. With no `results`, it resets each to the old value that it should read, or
  /// to NaN if it reads none.
  int (*samples)(const Call& call, const Call& trial, Verification* results) = nullptr;

  /// For a call that is not repeatable: they make it write to scratch, with the alignment that its own output has.
  std::size_t (*trial_bytes)(const Call& call) = nullptr;
  int (*redirect)(Call& call, void* scratch) = nullptr;
};

Reference reference_for(const Call& call);

/// Keeps a stream busy for about so many of the GPU's clocks.
int hold_stream(std::int64_t clocks, Stream stream);

}  // namespace cmpshim
