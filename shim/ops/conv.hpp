// A convolution over three spatial axes; one of fewer has leading axes of size 1. In each group:
//
//   Y[n,o,p] = activation(alpha * sum_{c,t} X[n,c,p * stride + t * dilation - pad] * W[o,c,t] + beta * Z[n,o,p] +
//   bias[o])
//
// When `transposed`, as in a backward-data pass, the roles of the positions are exchanged: X[p] meets W[t] in
// Y[p * stride + t * dilation - pad].
#pragma once

#include <functional>

#include "shim/call/operation.hpp"

namespace cmpshim {

inline constexpr int kAxes = 3;

/// Steps in elements. For W, `n` runs over a group's output channels and `c` over its input channels.
struct TensorStrides {
  std::int64_t n = 0;
  std::int64_t c = 0;
  std::int64_t space[kAxes] = {};
  bool operator==(const TensorStrides&) const = default;
  CMPSHIM_PACKED(n, c, space)
};

struct ConvAxis {
  int in = 1;
  int out = 1;
  int filter = 1;
  int stride = 1;
  int dilation = 1;
  int pad = 0;  ///< at the start; the padding at the end follows from `out`
  bool operator==(const ConvAxis&) const = default;
};

struct ConvProblem {
  int batch = 1;
  int groups = 1;
  int in_channels = 1;  ///< of one group
  int out_channels = 1;
  ConvAxis axis[kAxes];
  TensorStrides x, w, y, z;
  std::int64_t w_group = 0;
  std::int64_t w_origin = 0;  ///< of tap 0, which is not the first in memory when the filter is mirrored
  std::int64_t bias_stride = 1;
  DType type = DType::f32;  ///< of X, W, Y and Z
  DType bias_type = DType::f32;
  Activation activation = Activation::none;
  bool transposed = false;
  bool operator==(const ConvProblem&) const = default;

  [[nodiscard]] constexpr std::int64_t taps() const {
    return std::int64_t{axis[0].filter} * axis[1].filter * axis[2].filter;
  }
  [[nodiscard]] constexpr std::int64_t depth() const { return taps() * in_channels; }
  [[nodiscard]] constexpr std::int64_t pixels() const {
    return std::int64_t{batch} * axis[0].out * axis[1].out * axis[2].out;
  }
};

/// Z is not read when beta is 0, nor X and W when alpha is 0. Z may be Y.
struct ConvCall {
  ConvProblem problem;
  const void* x = nullptr;
  const void* w = nullptr;
  void* y = nullptr;
  const void* z = nullptr;
  const void* bias = nullptr;  ///< optional
  float alpha = 1;
  float beta = 0;
  std::uint32_t plan = 0;  ///< tells apart the vendor's ways to run one problem
  Stream stream = nullptr;

  static constexpr OpTraits kTraits{.only_in_pytorch = false,
                                    .uses_scratch_setting = true,
                                    .has_worst_case = true,
                                    .loads_a_library = true,
                                    .has_large_modules = true,
                                    .geometry = {"filter", "stride", "dilation", "groups"},
                                    .epilogue = {"bias", "beta"}};

  static ConvCall parse(Fields& f, DType type);
  [[nodiscard]] CallInfo info() const;
  void write_key(KeyWriter& key) const;
  void write_problem(KeyWriter& key) const;
  [[nodiscard]] Work vendor_work(const Rates& rates) const;
  [[nodiscard]] double least_vendor_share() const;
  bool halve();
  [[nodiscard]] bool is_repeatable() const;
  [[nodiscard]] double finish(double sum) const { return activated(problem.activation, sum); }
};

/// Gives the tensors of a problem the strides of packed ones, as PyTorch lays them out.
void pack_tensors(ConvProblem& problem, bool channels_last);

/// Reverses the filter along every axis, which turns a correlation into a true convolution.
void mirror_filter(ConvProblem& problem);

/// Calls `f` with plain convolutions that together are the call, until one gives a result other than 0, and returns
/// that. A transposed convolution is one for each remainder of the output position by the stride, with only the taps
/// that reach those outputs. That may be none: then the filter has size 0.
int for_each_phase(const ConvCall& call, const std::function<int(const ConvCall&)>& f);

std::int64_t phase_count(const ConvProblem& problem);

/// A phase with as many outputs and as many taps as any has.
ConvProblem largest_phase(const ConvProblem& problem);

Span input_span(const ConvCall& call);
Span filter_span(const ConvCall& call);
Span output_span(const ConvCall& call);

/// Multiply-adds of a direct convolution.
double products(const ConvProblem& problem);
double least_bytes(const ConvProblem& problem);

}  // namespace cmpshim
