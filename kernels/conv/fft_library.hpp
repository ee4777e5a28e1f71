// Real FFTs by the application's own cuFFT. tests/emulator holds a twin.
#pragma once

#include <array>
#include <compare>

#include "shim/dispatch/candidate.hpp"

namespace cmpshim {

/// A batch of transforms in place. A line of n reals has room for n / 2 + 1 complex values. Nothing is normalised.
struct FftBatch {
  std::array<int, kAxes> sizes;  ///< a leading one may be 1
  int count;
  bool inverse;
  auto operator<=>(const FftBatch&) const = default;
};

/// Looks for cuFFT on the first call.
bool fft_is_available();

/// Makes sure that `run_fft` will succeed with this much work space, and queues nothing. Both return a cudaError_t.
int prepare_fft(const FftBatch& batch, std::size_t work_bytes);
int run_fft(const FftBatch& batch, void* data, void* work, Stream stream);

}  // namespace cmpshim
