// What the Python package and the core library know of each other. It is private: both come from one build.
//
// The package packs a call into 8-byte fields, of which the first is its Kind. It has checked the call against
// PyTorch's rules, and no size is 0. Enumerators have the numbers of shim/.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cmpshim::torch {

/// Raise it with any change to this file, and `ABI` in cmpshim/_core.py with it.
inline constexpr int kAbi = 3;

using Number = std::int64_t;

// NOLINTNEXTLINE(performance-enum-size): it is a field
enum class Kind : Number { attention, norm, softmax, pointwise, resample, conv, eigh };

struct PackedHeads {
  void* data;
  Number batch, head, row, col;
};

struct PackedAttention {
  Kind kind;
  Number type, mask_kind, mask_type, batch, heads, kv_heads, queries, keys, dim, value_dim, plan;
  double scale;
  PackedHeads q, k, v, mask, out;
  float* log_sums;
};

struct PackedNorm {
  Kind kind;
  Number norm, type, affine_type, statistics_type, rows, length, channels, inner;
  double epsilon;
  void *x, *y, *weight, *bias, *mean, *variance;
};

struct PackedSoftmax {
  Kind kind;
  Number type, output, outer, length, inner;
  void *x, *y;
};

struct PackedPointwise {
  Kind kind;
  Number function, type, rows, length, stride;
  double parameters[3];
  void *x, *y;
};

/// Like the next, it always has three axes. Those that the call lacks come first, and have size 1.
struct PackedResample {
  Kind kind;
  Number filter, type, align_corners, channels_last, axes;
  Number sizes[5], strides[5], out[3];
  double steps[3];
  void *x, *y;
};

struct PackedTensor {
  void* data;
  Number sizes[5], strides[5];
};

struct PackedConv {
  Kind kind;
  Number type, transposed, stride[3], padding[3], dilation[3];
  PackedTensor x, w, y;
  void* bias;
};

struct PackedEigh {
  Kind kind;
  Number type, upper, wants_vectors, batch, n, batch_stride, row_stride, col_stride;
  void *a, *values, *vectors;
  int* faults;
};

/// How the core calls back, with the `context` of the call that it is working on. A signal's handler can raise before a
/// Python function has begun, and ctypes then returns garbage. So each stores its result, as the last thing that it
/// does.
struct Host {
  /// Runs PyTorch's kernel once without changing any tensor of the call. Gives 0 if that worked, -1 for lack of memory,
  /// else 1.
  void (*trial)(void* context, Number* result);
  /// Gives memory from PyTorch's allocator, until the call returns or the next loan. 0 if there is none.
  void (*allocate)(void* context, std::size_t bytes, Number* result);
};

/// Results of `cmpshim_torch_run`. Any other is the seconds that our kernel saved, less the host's time for it.
inline constexpr double kLeftToTorch = -1e9;
inline constexpr double kCannotGain = -2e9;  ///< left to PyTorch, as every call of this operation on this device is

enum class Demand : std::uint8_t { none, while_it_pays, always };

}  // namespace cmpshim::torch
