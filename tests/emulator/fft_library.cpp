// The host twin of kernels/conv/fft_library.cpp: the discrete Fourier transform from its definition.
#include "kernels/conv/fft_library.hpp"

#include <complex>
#include <numbers>
#include <utility>

namespace cmpshim {
namespace {

using Values = std::vector<std::complex<double>>;

/// Transforms each line of `size` values that are `stride` apart.
void transform_axis(Values& values, int size, int stride, bool inverse) {
  Values roots(size);
  Values line(size);
  for (int i = 0; i < size; ++i) roots[i] = std::polar(1.0, (inverse ? 2 : -2) * std::numbers::pi * i / size);
  for (int start = 0; start < std::ssize(values); ++start) {
    if (start / stride % size != 0) continue;
    for (int i = 0; i < size; ++i) line[i] = std::exchange(values[start + i * stride], 0);
    for (int f = 0; f < size; ++f) {
      for (int i = 0; i < size; ++i) values[start + f * stride] += line[i] * roots[f * i % size];
    }
  }
}

}  // namespace

bool fft_is_available() { return true; }

int prepare_fft(const FftBatch& /*batch*/, std::size_t /*work_bytes*/) { return 0; }

int run_fft(const FftBatch& batch, void* data, void* /*work*/, Stream /*stream*/) {
  const auto [deep, high, wide] = batch.sizes;
  const int lines = deep * high;
  for (int cell = 0; cell < batch.count; ++cell) {
    const auto line = [&](int index) { return static_cast<float*>(data) + (cell * lines + index) * (wide + 2); };
    const auto spectrum = [&](int index) { return reinterpret_cast<std::complex<float>*>(line(index)); };
    Values values;
    for (int l = 0; l < lines; ++l) {
      // The other half of a real signal's spectrum mirrors the stored one.
      const int mirrored = (deep - l / high) % deep * high + (high - l % high) % high;
      for (int i = 0; i < wide; ++i) {
        values.emplace_back(!batch.inverse  ? line(l)[i]
                            : i <= wide / 2 ? spectrum(l)[i]
                                            : std::conj(spectrum(mirrored)[wide - i]));
      }
    }
    transform_axis(values, wide, 1, batch.inverse);
    transform_axis(values, high, wide, batch.inverse);
    transform_axis(values, deep, high * wide, batch.inverse);
    for (int at = 0; at < lines * wide; ++at) {
      if (batch.inverse) line(at / wide)[at % wide] = static_cast<float>(values[at].real());
      if (!batch.inverse && at % wide <= wide / 2) spectrum(at / wide)[at % wide] = values[at];
    }
  }
  return 0;
}

}  // namespace cmpshim
