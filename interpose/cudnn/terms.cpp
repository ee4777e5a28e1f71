#include "interpose/cudnn/terms.hpp"

#include <algorithm>
#include <limits>

#include "shim/ops/conv.hpp"

namespace cmpshim::cudnn {
namespace {

constexpr std::int64_t kLargestSize = std::numeric_limits<int>::max();

std::optional<DType> dtype_of(std::int64_t type) {
  if (type == CUDNN_DATA_HALF) return DType::f16;
  if (type == CUDNN_DATA_BFLOAT16) return DType::bf16;
  if (type == CUDNN_DATA_FLOAT) return DType::f32;
  return std::nullopt;
}

bool all_from(const Numbers& numbers, std::size_t count, std::int64_t least, std::int64_t most = kLargestSize) {
  return numbers.size() == count && std::ranges::all_of(numbers, [&](auto n) { return n >= least && n <= most; });
}

bool is_sound(const Tensor& t, std::size_t rank) {
  return all_from(t.sizes, rank, 1) && all_from(t.strides, rank, 0, std::int64_t{1} << 40);
}

/// The stride of an axis of size 1 is arbitrary. Clearing it keeps it from hiding a layout or an alignment.
TensorStrides strides_of(const Tensor& t) {
  const auto stride = [&](std::size_t i) { return t.sizes[i] == 1 ? 0 : t.strides[i]; };
  TensorStrides s{stride(0), stride(1), {}};
  for (std::size_t i = 2; i < t.sizes.size(); ++i) s.space[kAxes - t.sizes.size() + i] = stride(i);
  return s;
}

/// Whether no two elements share an address.
bool is_one_to_one(const Tensor& t) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t i = 0; i < t.sizes.size(); ++i) {
    if (t.sizes[i] > 1) axes.emplace_back(t.strides[i], t.sizes[i]);
  }
  std::ranges::sort(axes);
  std::int64_t covered = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= covered) return false;
    covered += stride * (size - 1);
  }
  return true;
}

}  // namespace

std::optional<ConvProblem> to_problem(const Tensor& x, const Tensor& w, const Tensor& y, const Convolution& c,
                                      Pass pass) {
  const bool backward = pass == Pass::backward_data;
  const Tensor& result = pass == Pass::forward ? y : backward ? x : w;
  const std::size_t axes = c.strides.size();
  const auto type = dtype_of(x.type);
  if (!type || w.type != x.type || y.type != x.type || axes < 1 || axes > kAxes) return {};
  if (c.compute != CUDNN_DATA_FLOAT && !(c.compute == CUDNN_DATA_HALF && type == DType::f16)) return {};
  if (!is_sound(x, axes + 2) || !is_sound(w, axes + 2) || !is_sound(y, axes + 2) || !is_one_to_one(result)) return {};
  if (!all_from(c.pad_before, axes, 0) || !all_from(c.pad_after, axes, 0) || !all_from(c.strides, axes, 1) ||
      !all_from(c.dilations, axes, 1)) {
    return {};
  }
  const std::int64_t groups = x.sizes[1] / w.sizes[1];
  if (x.sizes[0] != y.sizes[0] || y.sizes[1] != w.sizes[0] || groups * w.sizes[1] != x.sizes[1] ||
      w.sizes[0] % groups != 0)
    return {};

  const auto narrow = [](std::int64_t n) { return static_cast<int>(n); };
  ConvProblem p{narrow(x.sizes[0]),
                narrow(groups),
                narrow(w.sizes[1]),
                narrow(w.sizes[0] / groups),
                {},
                strides_of(x),
                strides_of(w),
                strides_of(y),
                {}};
  for (std::size_t i = 0; i < axes; ++i) {
    const std::int64_t room =
        x.sizes[i + 2] + c.pad_before[i] + c.pad_after[i] - (w.sizes[i + 2] - 1) * c.dilations[i] - 1;
    if (room < 0 || y.sizes[i + 2] != room / c.strides[i] + 1) return {};
    ConvAxis& axis = p.axis[kAxes - axes + i];
    axis = {narrow(x.sizes[i + 2]), narrow(y.sizes[i + 2]), narrow(w.sizes[i + 2]),
            narrow(c.strides[i]),   narrow(c.dilations[i]), narrow(c.pad_before[i])};
    if (backward) std::swap(axis.in, axis.out);
  }
  p.w_group = groups == 1 ? 0 : p.w.n * p.out_channels;
  p.type = p.bias_type = *type;
  p.transposed = backward;
  if (backward) {
    std::swap(p.x, p.y);
    std::swap(p.w.n, p.w.c);
    std::swap(p.in_channels, p.out_channels);
  }
  p.z = p.y;
  if (c.mode == CUDNN_CONVOLUTION) mirror_filter(p);
  return p;
}

bool set_z(ConvProblem& problem, const Tensor& z, const Tensor& y) {
  const auto fits = [](std::int64_t size, std::int64_t whole) { return size == 1 || size == whole; };
  if (dtype_of(z.type) != problem.type || !is_sound(z, y.sizes.size()) || !std::ranges::equal(z.sizes, y.sizes, fits))
    return false;
  problem.z = strides_of(z);
  return true;
}

bool set_bias(ConvProblem& problem, const Tensor& bias, const Tensor& y) {
  const auto type = dtype_of(bias.type);
  Numbers per_channel(y.sizes.size(), 1);
  per_channel[1] = y.sizes[1];
  if (!type || (type != problem.type && type != DType::f32) || !is_sound(bias, y.sizes.size()) ||
      bias.sizes != per_channel)
    return false;
  problem.bias_type = *type;
  problem.bias_stride = strides_of(bias).c;
  return true;
}

bool has_buffers(const ConvCall& call, bool needs_bias) {
  const auto is_usable = [](const void* data, DType type) {
    return data != nullptr && reinterpret_cast<std::uintptr_t>(data) % size_of(type) == 0;
  };
  const ConvProblem& p = call.problem;
  return is_usable(call.x, p.type) && is_usable(call.w, p.type) && is_usable(call.y, p.type) &&
         (call.beta == 0 || (is_usable(call.z, p.type) && (call.z != call.y || p.z == p.y))) &&
         (!needs_bias || is_usable(call.bias, p.bias_type));
}

}  // namespace cmpshim::cudnn
