#include "interpose/cudnn/legacy.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "interpose/cudnn/terms.hpp"

namespace cmpshim::cudnn {
namespace {

/// Far from the small numbers that the graph API's first engines get.
constexpr std::uint32_t kLegacyPlans = 4'000'000'000;

using Ints = std::array<int, CUDNN_DIM_MAX>;

Numbers first_of(const Ints& values, int count) {
  return {values.begin(), values.begin() + std::clamp(count, 0, CUDNN_DIM_MAX)};
}

// What cannot be read comes back with no axes, which nothing accepts.

Tensor read(const Functions& f, cudnnTensorDescriptor_t descriptor) {
  cudnnDataType_t type{};
  int rank = 0;
  Ints sizes{};
  Ints strides{};
  if (descriptor == nullptr ||
      f.cudnnGetTensorNdDescriptor(descriptor, CUDNN_DIM_MAX, &type, &rank, sizes.data(), strides.data()) != 0)
    return {};
  return {type, first_of(sizes, rank), first_of(strides, rank)};
}

Tensor read(const Functions& f, cudnnFilterDescriptor_t descriptor) {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  int rank = 0;
  Ints sizes{};
  if (descriptor == nullptr ||
      f.cudnnGetFilterNdDescriptor(descriptor, CUDNN_DIM_MAX, &type, &format, &rank, sizes.data()) != 0 || rank < 3 ||
      (format != CUDNN_TENSOR_NCHW && format != CUDNN_TENSOR_NHWC)) {
    return {};
  }
  Tensor filter{type, first_of(sizes, rank), Numbers(rank, 1)};
  std::int64_t step = format == CUDNN_TENSOR_NHWC ? sizes[1] : 1;
  for (int i = rank - 1; i >= 2; step *= sizes[i], --i) filter.strides[i] = step;
  if (format == CUDNN_TENSOR_NCHW) filter.strides[1] = std::exchange(step, step * sizes[1]);
  filter.strides[0] = step;
  return filter;
}

Convolution read(const Functions& f, cudnnConvolutionDescriptor_t descriptor) {
  cudnnDataType_t compute{};
  cudnnConvolutionMode_t mode{};
  int axes = 0;
  Ints pads{};
  Ints strides{};
  Ints dilations{};
  if (descriptor == nullptr ||
      f.cudnnGetConvolutionNdDescriptor(descriptor, CUDNN_DIM_MAX - 2, &axes, pads.data(), strides.data(),
                                        dilations.data(), &mode, &compute) != 0) {
    return {};
  }
  return {
      compute, mode, first_of(pads, axes), first_of(pads, axes), first_of(strides, axes), first_of(dilations, axes)};
}

std::optional<Activation> read(const Functions& f, cudnnActivationDescriptor_t descriptor) {
  cudnnActivationMode_t mode{};
  cudnnNanPropagation_t nan{};
  double coefficient = 0;
  if (descriptor == nullptr || f.cudnnGetActivationDescriptor(descriptor, &mode, &nan, &coefficient) != 0)
    return std::nullopt;
  if (mode == CUDNN_ACTIVATION_IDENTITY) return Activation::none;
  if (mode == CUDNN_ACTIVATION_RELU) return nan == CUDNN_PROPAGATE_NAN ? Activation::relu : Activation::max0;
  return std::nullopt;
}

}  // namespace

std::optional<ConvCall> to_conv(const Functions& f, const Legacy& x) {
  constexpr std::array<int, 3> kAlgorithms{CUDNN_CONVOLUTION_FWD_ALGO_COUNT, CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT,
                                           CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT};
  const int algorithms = kAlgorithms[index_of(x.pass)];
  const bool backward = x.pass == Pass::backward_data;
  if (x.alpha == nullptr || x.beta == nullptr || x.algorithm < 0 || x.algorithm >= algorithms) return {};
  const Tensor input = read(f, x.input.descriptor);
  const Tensor output = read(f, x.output.descriptor);
  auto problem = to_problem(backward ? output : input, read(f, x.filter), backward ? input : output,
                            read(f, x.convolution), x.pass);
  int groups = 0;
  cudnnMathType_t math{};
  if (!problem || f.cudnnGetConvolutionGroupCount(x.convolution, &groups) != 0 || groups != problem->groups ||
      f.cudnnGetConvolutionMathType(x.convolution, &math) != 0) {
    return {};
  }
  if (x.fused) {
    const Tensor z = read(f, x.z.descriptor);
    const Tensor bias = read(f, x.bias.descriptor);
    const auto activation = read(f, x.activation);
    // A graph may lay z out in another way, and have an fp32 bias. This function refuses both.
    if (z.sizes != output.sizes || z.strides != output.strides || bias.type != output.type) return {};
    if (!activation || !set_z(*problem, z, output) || !set_bias(*problem, bias, output)) return {};
    problem->activation = *activation;
  }
  ConvCall call{*problem, x.input.data, x.w, const_cast<void*>(x.output.data), x.z.data, x.bias.data};
  std::memcpy(&call.alpha, x.alpha, sizeof call.alpha);
  std::memcpy(&call.beta, x.beta, sizeof call.beta);
  call.plan = kLegacyPlans + x.algorithm + algorithms * math;
  return has_buffers(call, x.fused) ? std::optional(call) : std::nullopt;
}

bool vendor_accepts(const Functions& f, const Legacy& x) {
  std::size_t needed = 0;
  const auto ask = [&]<class First, class Second, class Last, class Algorithm>(
                       cudnnStatus_t (*function)(cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t, Last,
                                                 Algorithm, std::size_t*),
                       First first, Second second, Last last) {
    return function(x.handle, first, second, x.convolution, last, static_cast<Algorithm>(x.algorithm), &needed);
  };
  auto* const input = x.input.descriptor;
  auto* const output = x.output.descriptor;
  const cudnnStatus_t status =
      x.pass == Pass::forward         ? ask(f.cudnnGetConvolutionForwardWorkspaceSize, input, x.filter, output)
      : x.pass == Pass::backward_data ? ask(f.cudnnGetConvolutionBackwardDataWorkspaceSize, x.filter, input, output)
                                      : ask(f.cudnnGetConvolutionBackwardFilterWorkspaceSize, input, output, x.filter);
  return status == CUDNN_STATUS_SUCCESS && needed <= (x.workspace.data == nullptr ? 0 : x.workspace.bytes);
}

}  // namespace cmpshim::cudnn
