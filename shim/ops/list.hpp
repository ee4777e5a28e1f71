// Every operation. The enum Op, the variant Call, the kernels' folders and the Python ABI all follow from this list.
#pragma once

#include "shim/ops/attention.hpp"
#include "shim/ops/attention_backward.hpp"
#include "shim/ops/conv.hpp"
#include "shim/ops/eigh.hpp"
#include "shim/ops/gemm.hpp"
#include "shim/ops/lstsq.hpp"
#include "shim/ops/norm.hpp"
#include "shim/ops/pointwise.hpp"
#include "shim/ops/qr.hpp"
#include "shim/ops/resample.hpp"
#include "shim/ops/softmax.hpp"
#include "shim/ops/svd.hpp"
#include "shim/ops/wgrad.hpp"

// A row has a name, the call's struct, and its folder in kernels/. A PART is a further kind of call, which pins and
// reports count under the OP above it. Tables' file names hash the first release's candidates in this order.
#define CMPSHIM_OPERATIONS(OP, PART)                           \
  OP(gemm, GemmCall, "gemm")                                   \
  OP(conv, ConvCall, "conv")                                   \
  PART(wgrad, WgradCall, "conv")                               \
  OP(attention, AttentionCall, "attention")                    \
  PART(attention_backward, AttentionBackwardCall, "attention") \
  OP(norm, NormCall, "norm")                                   \
  OP(softmax, SoftmaxCall, "softmax")                          \
  OP(pointwise, PointwiseCall, "pointwise")                    \
  PART(resample, ResampleCall, "pointwise")                    \
  OP(eigh, EighCall, "linalg")                                 \
  OP(svd, SvdCall, "linalg")                                   \
  OP(qr, QrCall, "linalg")                                     \
  PART(lstsq, LstsqCall, "linalg")
