#include "interpose/torch/decode.hpp"

#include <algorithm>
#include <cstring>

#include "interpose/cudnn/terms.hpp"

namespace cmpshim::torch {
namespace {

/// Python's bytes promise no alignment.
template <class Packed>
Packed read(const void* packed) {
  Packed fields;
  std::memcpy(&fields, packed, sizeof fields);
  return fields;
}

bool all_fit(std::initializer_list<Number> sizes) { return std::max(sizes) <= Number{1} << 30; }
int narrow(Number size) { return static_cast<int>(size); }
DType type_of(Number type) { return static_cast<DType>(type); }

std::optional<Call> to_call(const PackedAttention& p, Stream stream) {
  if (!all_fit({p.batch * p.heads, p.queries, p.keys, p.dim, p.value_dim}) || p.heads * p.queries > Number{1} << 40)
    return std::nullopt;
  const auto heads = [](const PackedHeads& t) { return HeadTensor{t.data, t.batch, t.head, t.row, t.col}; };
  return AttentionCall{type_of(p.type),
                       static_cast<MaskKind>(p.mask_kind),
                       type_of(p.mask_type),
                       narrow(p.batch),
                       narrow(p.kv_heads),
                       narrow(p.heads / p.kv_heads),
                       narrow(p.queries),
                       narrow(p.keys),
                       narrow(p.dim),
                       narrow(p.value_dim),
                       static_cast<float>(p.scale),
                       heads(p.q),
                       heads(p.k),
                       heads(p.v),
                       heads(p.mask),
                       heads(p.out),
                       static_cast<std::uint32_t>(p.plan),
                       stream,
                       p.log_sums};
}

Call to_call(const PackedNorm& p, Stream stream) {
  return NormCall{static_cast<NormKind>(p.norm),
                  type_of(p.type),
                  type_of(p.affine_type),
                  type_of(p.statistics_type),
                  p.rows,
                  p.length,
                  p.channels,
                  p.inner,
                  static_cast<float>(p.epsilon),
                  p.x,
                  p.y,
                  p.weight,
                  p.bias,
                  p.mean,
                  p.variance,
                  stream};
}

Call to_call(const PackedSoftmax& p, Stream stream) {
  return SoftmaxCall{type_of(p.type), type_of(p.output), p.outer, p.length, p.inner, p.x, p.y, stream};
}

Call to_call(const PackedPointwise& p, Stream stream) {
  PointwiseCall call{
      static_cast<Function>(p.function), type_of(p.type), p.rows, p.length, p.stride, {}, p.x, p.y, stream};
  std::ranges::copy(p.parameters, call.parameters);
  return call;
}

std::optional<Call> to_call(const PackedResample& p, Stream stream) {
  if (!all_fit({std::ranges::max(p.sizes), p.out[0] * p.out[1] * p.out[2]})) return std::nullopt;
  ResampleCall call{static_cast<Filter>(p.filter),
                    type_of(p.type),
                    p.align_corners != 0,
                    p.channels_last != 0,
                    narrow(p.axes),
                    narrow(p.sizes[0]),
                    narrow(p.sizes[1]),
                    {},
                    {p.strides[0], p.strides[1], {p.strides[2], p.strides[3], p.strides[4]}},
                    p.x,
                    p.y,
                    stream};
  for (int a = 0; a < kAxes; ++a) call.axis[a] = {narrow(p.sizes[2 + a]), narrow(p.out[a]), p.steps[a]};
  return call;
}

/// PyTorch's terms for a convolution are cuDNN's.
std::optional<Call> to_call(const PackedConv& p, Stream stream) {
  const auto numbers = [](const auto& array) { return cudnn::Numbers(std::begin(array), std::end(array)); };
  const auto tensor = [&](const PackedTensor& t) {
    return cudnn::Tensor{CUDNN_DATA_FLOAT, numbers(t.sizes), numbers(t.strides)};
  };
  const cudnn::Convolution convolution{CUDNN_DATA_FLOAT,   CUDNN_CROSS_CORRELATION, numbers(p.padding),
                                       numbers(p.padding), numbers(p.stride),       numbers(p.dilation)};
  const bool backward = p.transposed != 0;
  auto problem =
      cudnn::to_problem(tensor(backward ? p.y : p.x), tensor(p.w), tensor(backward ? p.x : p.y), convolution, backward);
  if (!problem) return std::nullopt;
  problem->type = problem->bias_type = type_of(p.type);
  return ConvCall{*problem, p.x.data, p.w.data, p.y.data, nullptr, p.bias, 1, 0, 0, stream};
}

Call to_call(const PackedEigh& p, Stream stream) {
  const bool upper = p.upper != 0;
  return EighCall{type_of(p.type),
                  upper,
                  p.wants_vectors != 0,
                  p.batch,
                  p.n,
                  p.batch_stride,
                  upper ? p.col_stride : p.row_stride,
                  upper ? p.row_stride : p.col_stride,
                  p.a,
                  p.values,
                  p.vectors,
                  p.faults,
                  stream};
}

}  // namespace

Op op_of(const void* packed) {
  constexpr std::array kOps{Op::attention, Op::norm, Op::softmax, Op::pointwise, Op::pointwise, Op::conv, Op::eigh};
  return kOps[index_of(read<Kind>(packed))];
}

std::optional<Call> decode(const void* packed, Stream stream) {
  switch (read<Kind>(packed)) {
    case Kind::attention:
      return to_call(read<PackedAttention>(packed), stream);
    case Kind::norm:
      return to_call(read<PackedNorm>(packed), stream);
    case Kind::softmax:
      return to_call(read<PackedSoftmax>(packed), stream);
    case Kind::pointwise:
      return to_call(read<PackedPointwise>(packed), stream);
    case Kind::resample:
      return to_call(read<PackedResample>(packed), stream);
    case Kind::conv:
      return to_call(read<PackedConv>(packed), stream);
    case Kind::eigh:
      return to_call(read<PackedEigh>(packed), stream);
  }
  return std::nullopt;
}

}  // namespace cmpshim::torch
