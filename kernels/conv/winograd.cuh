// Winograd's minimal filtering for filters of size 3. The transforms are in fp32 whatever the tensors' type, and
// their results are held in scratch as `Cell`: F32, or F16 for a half2 product.
//
// Each tile of the input and each filter is transformed to a few points. At each point the sum over input channels is a
// matrix product, so all of them together are one batched GEMM. Its results are transformed back to a tile of outputs.
#pragma once

#include <utility>

#include "kernels/conv/direct.cuh"
#include "kernels/conv/pieces.hpp"

namespace cmpshim {

template <int Rows, int Cols>
struct Coefficients {
  static constexpr int kRows = Rows;
  static constexpr int kCols = Cols;
  float at[Rows][Cols];
};

/// The three transforms of one axis, for `Outputs` outputs a tile. 1 is an axis that has no filter.
template <int Outputs>
struct Minimal;

template <>
struct Minimal<1> {
  static constexpr Coefficients<1, 1> input() { return {{{1}}}; }
  static constexpr Coefficients<1, 1> filter() { return input(); }
  static constexpr Coefficients<1, 1> output() { return input(); }
};

// clang-format off
/// Interpolation at 0, 1, -1 and infinity. The halves are on the output's side, so that no cell underflows fp16.
template <>
struct Minimal<2> {
  static constexpr Coefficients<4, 4> input() { return {{{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}}; }
  static constexpr Coefficients<4, 3> filter() { return {{{1, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 1}}}; }
  static constexpr Coefficients<2, 4> output() { return {{{1, .5, .5, 0}, {0, .5, -.5, -1}}}; }
};

/// At 0, 1, -1, 2, -2 and infinity.
template <>
struct Minimal<4> {
  static constexpr Coefficients<6, 6> input() {
    return {{{4, 0, -5, 0, 1, 0}, {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
             {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}}};
  }
  static constexpr Coefficients<6, 3> filter() {
    return {{{1.F / 4, 0, 0}, {-1.F / 6, -1.F / 6, -1.F / 6}, {-1.F / 6, 1.F / 6, -1.F / 6},
             {1.F / 24, 1.F / 12, 1.F / 6}, {1.F / 24, -1.F / 12, 1.F / 6}, {0, 0, 1}}};
  }
  static constexpr Coefficients<4, 6> output() {
    return {{{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}};
  }
};
// clang-format on

/// Calls f<i>() for each i below N. An unrolled loop gives the same machine code, but takes four times as long to
/// compile.
template <int N, class F>
CMPSHIM_DEVICE void for_each_constant(F f) {
  [&]<int... I>(std::integer_sequence<int, I...>) {
    (f.template operator()<I>(), ...);
  }(std::make_integer_sequence<int, N>());
}

/// Applies a matrix along the middle one of three axes. Its zeros and ones cost nothing.
template <auto Matrix, int Outer, int Inner>
CMPSHIM_DEVICE void apply_along(const float* from, float* to) {
  constexpr int kRows = decltype(Matrix())::kRows;
  constexpr int kCols = decltype(Matrix())::kCols;
  for_each_cell<Outer, Inner>([&](int outer, int inner) {
    for_each_constant<kRows>([&]<int Row>() {
      float sum = 0;
      bool started = false;
      for_each_constant<kCols>([&]<int Col>() {
        constexpr float kWeight = Matrix().at[Row][Col];
        if constexpr (kWeight != 0) {
          const float value = from[(outer * kCols + Col) * Inner + inner];
          const float term = kWeight == 1 ? value : kWeight == -1 ? -value : mul(kWeight, value);
          sum = started ? add(sum, term) : term;
          started = true;
        }
      });
      to[(outer * kRows + Row) * Inner + inner] = sum;
    });
  });
}

/// A matrix for the first axis, and another for each of the other two.
template <auto Deep, auto Flat>
struct Separable {
  static constexpr int kFromDeep = decltype(Deep())::kCols;
  static constexpr int kToDeep = decltype(Deep())::kRows;
  static constexpr int kFromFlat = decltype(Flat())::kCols;
  static constexpr int kToFlat = decltype(Flat())::kRows;
  static constexpr int kFrom = kFromDeep * kFromFlat * kFromFlat;
  static constexpr int kTo = kToDeep * kToFlat * kToFlat;

  /// `read(index)` gives the values in row-major order.
  template <class Read>
  static CMPSHIM_DEVICE void apply(Read read, float (&to)[kTo]) {
    float from[kFrom];
    float lines[kFromDeep * kFromFlat * kToFlat];
    float planes[kFromDeep * kToFlat * kToFlat];
#pragma unroll
    for (int i = 0; i < kFrom; ++i) from[i] = read(i);
    apply_along<Flat, kFromDeep * kFromFlat, 1>(from, lines);
    apply_along<Flat, kFromDeep, kToFlat>(lines, planes);
    apply_along<Deep, 1, kToFlat * kToFlat>(planes, to);
  }
};

template <int Side>
CMPSHIM_DEVICE Pixel point_in_cube(int index) {
  return {0, {index / (Side * Side), index / Side % Side, index % Side}};
}

/// One transform over a piece. The transformed data is [point][place][channel], with the strides given here.
struct TransformParams {
  ConvParams conv;
  Grid tiles;
  Piece piece;
  Pairs pairs;
  void* data;
  int point_stride, place_stride, channel_stride;

  template <class Cell>
  CMPSHIM_DEVICE typename Cell::Bits* cell(int place, int channel) const {
    return static_cast<typename Cell::Bits*>(data) + place * place_stride + channel * channel_stride;
  }

  /// The first output of a tile.
  CMPSHIM_DEVICE Pixel corner(int tile, int deep, int flat) const {
    const Pixel t = tiles[piece.first_tile + tile];
    return {t.image, {t.at[0] * deep, t.at[1] * flat, t.at[2] * flat}};
  }
};

template <class Cell, class Transform, class Read>
CMPSHIM_DEVICE void transform_to_scratch(const TransformParams& params, int place, int channel, Read read) {
  float points[Transform::kTo];
  Transform::apply(read, points);
  auto* to = params.cell<Cell>(place, channel);
#pragma unroll
  for (int i = 0; i < Transform::kTo; ++i) to[i * params.point_stride] = from_float<Cell>(points[i]);
}

/// A place is an output channel.
template <class T, class Cell, int Deep, int Flat>
CMPSHIM_KERNEL(Pairs::kThreads, 2)
void winograd_filter(const TransformParams params) {
  int out = 0;
  int in = 0;
  if (!params.pairs.deal(out, in)) return;
  const TensorStrides& s = params.conv.call.problem.w;
  const auto* filter = params.conv.w<T>(0) + (params.piece.first_channel + out) * s.n + in * s.c;
  transform_to_scratch<Cell, Separable<Minimal<Deep>::filter, Minimal<Flat>::filter>>(
      params, out, in, [&](int i) { return to_float<T>(load_readonly(filter + point_in_cube<3>(i).offset(s))); });
}

template <class T, class Cell, int Deep, int Flat>
CMPSHIM_KERNEL(Pairs::kThreads, 2)
void winograd_input(const TransformParams params) {
  int tile = 0;
  int channel = 0;
  if (!params.pairs.deal(tile, channel)) return;
  const ConvProblem& p = params.conv.call.problem;
  // The places that pad the piece repeat its last tile, since the product's guard looks at them too.
  Pixel corner = params.corner(smaller(tile, params.piece.tiles - 1), Deep, Flat);
#pragma unroll
  for (int a = 0; a < kAxes; ++a) corner.at[a] -= p.axis[a].pad;
  const auto* window = params.conv.x<T>(0) + channel * p.x.c + corner.offset(p.x);
  transform_to_scratch<Cell, Separable<Minimal<Deep>::input, Minimal<Flat>::input>>(params, tile, channel, [&](int i) {
    const Pixel step = point_in_cube<Flat + 2>(i);
    return to_float<T>(is_inside(p, corner, step, &ConvAxis::in) ? load_readonly(window + step.offset(p.x)) : 0);
  });
}

template <class T, class Cell, int Deep, int Flat>
CMPSHIM_KERNEL(Pairs::kThreads, 2)
void winograd_output(const TransformParams params) {
  using Transform = Separable<Minimal<Deep>::output, Minimal<Flat>::output>;
  int tile = 0;
  int channel = 0;
  if (!params.pairs.deal(tile, channel)) return;
  const auto* from = params.cell<Cell>(tile, channel);
  float values[Transform::kTo];
  Transform::apply([&](int i) { return to_float<Cell>(from[i * params.point_stride]); }, values);
  if constexpr (kIsF16<Cell>) {
    // Where its error could carry an output over the top of fp16, it is computed again, as one that overflowed is.
    const float limit = trusted_limit(T::kType, params.conv.call.alpha);
#pragma unroll
    for (float& value : values) value = fabsf(value) < limit ? value : kInfinity;
  }

  // Through shared memory, so that the loop need not be unrolled.
  auto& held = shared_memory<float[Transform::kTo][Pairs::kThreads]>();
#pragma unroll
  for (int i = 0; i < Transform::kTo; ++i) held[i][thread_index()] = values[i];
  const ConvProblem& p = params.conv.call.problem;
  const Pixel corner = params.corner(tile, Deep, Flat);
#pragma unroll 1
  for (int i = 0; i < Transform::kTo; ++i) {
    const Pixel step = point_in_cube<Flat>(i);
    if (is_inside(p, corner, step, &ConvAxis::out)) {
      store_checked<T, std::conditional_t<kIsF16<Cell>, Half2Policy, SplitPolicy>>(
          params.conv, output_number(p, corner, step), params.piece.first_channel + channel, held[i][thread_index()]);
    }
  }
}

}  // namespace cmpshim
