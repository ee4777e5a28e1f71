// The kernels around the transforms of an FFT convolution, by overlap and save.
//
// A window of the input gives a tile of outputs, smaller by the filter's size less one. Scratch holds cells, each one
// window, filter or tile of one channel: first as reals, then as its spectrum.
#pragma once

#include "kernels/conv/direct.cuh"
#include "kernels/conv/pieces.hpp"

namespace cmpshim {

struct FftParams {
  ConvParams conv;
  Piece piece;
  Grid cells;  ///< the reals of a cell, with the two that pad each line. Its "image" is the cell's number
  Grid tiles;
  int tile_size[kAxes];
  Divisor channels;  ///< cells in each filter or tile
  float* data;
  int count;  ///< threads
  float scale;

  CMPSHIM_DEVICE Pixel corner(int tile) const {
    const Pixel t = tiles[piece.first_tile + tile];
    return {t.image, {t.at[0] * tile_size[0], t.at[1] * tile_size[1], t.at[2] * tile_size[2]}};
  }
};

inline constexpr int kFftThreads = 256;

CMPSHIM_DEVICE int fft_thread() { return static_cast<int>(block_index()) * kFftThreads + thread_index(); }

/// Fills cells with filters, or with windows of the input. A thread writes one real.
template <class T, bool IsInput>
CMPSHIM_KERNEL(kFftThreads, 1)
void fft_fill(const FftParams params) {
  if (fft_thread() >= params.count) return;
  const ConvProblem& p = params.conv.call.problem;
  Pixel step = params.cells[fft_thread()];
  int place = step.image;
  const int channel = params.channels.take(place);
  step.image = 0;
  Pixel corner{params.piece.first_channel + place, {}};
  if constexpr (IsInput) {
    corner = params.corner(place);
#pragma unroll
    for (int a = 0; a < kAxes; ++a) corner.at[a] -= p.axis[a].pad;
  }
  const TensorStrides& s = IsInput ? p.x : p.w;
  const auto* from =
      (IsInput ? params.conv.x<T>(0) : params.conv.w<T>(0)) + corner.offset(s) + channel * s.c + step.offset(s);
  params.data[fft_thread()] =
      to_float<T>(is_inside(p, corner, step, IsInput ? &ConvAxis::in : &ConvAxis::filter) ? load_readonly(from) : 0);
}

template <class T>
CMPSHIM_KERNEL(kFftThreads, 1)
void fft_store(const FftParams params) {
  if (fft_thread() >= params.count) return;
  const ConvProblem& p = params.conv.call.problem;
  const Pixel step = params.cells[fft_thread()];
  int tile = step.image;
  const int channel = params.channels.take(tile);
  const Pixel corner = params.corner(tile);
  const bool in_tile =
      step.at[0] < params.tile_size[0] && step.at[1] < params.tile_size[1] && step.at[2] < params.tile_size[2];
  if (!in_tile || !is_inside(p, corner, step, &ConvAxis::out)) return;
  store_checked<T>(params.conv, output_number(p, corner, step), params.piece.first_channel + channel,
                   mul(params.data[fft_thread()], params.scale));
}

struct alignas(8) Complex {
  float re, im;
};

struct SpectraParams {
  const Complex* filters;
  const Complex* inputs;
  Complex* outputs;
  Divisor frequencies, channel_blocks;
  int in_channels, out_channels;
  int count;
};

inline constexpr int kSpectraChannels = 4;

/// At each frequency, the inputs times the filters' conjugates, summed over the input channels.
template <int Channels>
CMPSHIM_KERNEL(kFftThreads, 1)
void fft_multiply(const SpectraParams params) {
  int tile = fft_thread();
  if (tile >= params.count) return;
  const int frequency = params.frequencies.take(tile);
  const int first = params.channel_blocks.take(tile) * Channels;
  const int cell = params.frequencies.value;
  Complex sums[Channels] = {};
#pragma unroll 2
  for (int c = 0; c < params.in_channels; ++c) {
    const Complex x = params.inputs[(tile * params.in_channels + c) * cell + frequency];
#pragma unroll
    for (int j = 0; j < Channels; ++j) {
      const Complex w =
          params.filters[(smaller(first + j, params.out_channels - 1) * params.in_channels + c) * cell + frequency];
      sums[j] = {add(sums[j].re, add(mul(x.re, w.re), mul(x.im, w.im))),
                 add(sums[j].im, add(mul(x.im, w.re), -mul(x.re, w.im)))};
    }
  }
#pragma unroll
  for (int j = 0; j < Channels; ++j) {
    if (first + j < params.out_channels)
      params.outputs[(tile * params.out_channels + first + j) * cell + frequency] = sums[j];
  }
}

}  // namespace cmpshim
