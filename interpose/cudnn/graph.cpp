#include "interpose/cudnn/graph.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>

namespace cmpshim::cudnn {
namespace {

/// Whether everything that was set is among `known`, or is 0 or false. Newer attributes default to that.
bool has_only(const Snapshot& snapshot, std::initializer_list<int> known) {
  return std::ranges::all_of(snapshot.attributes, [&](const auto& entry) {
    const auto& [name, value] = entry;
    const bool zero = value.children.empty() && value.reals.empty() &&
                      std::ranges::count(value.numbers, 0) == std::ssize(value.numbers);
    return zero || std::ranges::count(known, name) > 0;
  });
}

struct GraphTensor : Tensor, ConvGraph::Buffer {
  bool is_virtual;
};

std::optional<GraphTensor> tensor_of(const Snapshot& operation, int name) {
  const auto t = operation.child(name);
  if (t == nullptr || t->number(CUDNN_ATTR_TENSOR_VECTOR_COUNT, 1) != 1 ||
      !has_only(*t, {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_ATTR_TENSOR_DIMENSIONS,
                     CUDNN_ATTR_TENSOR_STRIDES, CUDNN_ATTR_TENSOR_VECTOR_COUNT, CUDNN_ATTR_TENSOR_VECTORIZED_DIMENSION,
                     CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_ATTR_TENSOR_IS_VIRTUAL})) {
    return std::nullopt;
  }
  return GraphTensor{
      {t->number(CUDNN_ATTR_TENSOR_DATA_TYPE), (*t)[CUDNN_ATTR_TENSOR_DIMENSIONS].numbers,
       (*t)[CUDNN_ATTR_TENSOR_STRIDES].numbers},
      {t->number(CUDNN_ATTR_TENSOR_UNIQUE_ID), std::max<std::int64_t>(t->number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT), 1)},
      t->number(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0};
}

/// The attributes of the three convolution operations, by their role.
struct Roles {
  int alpha, beta, convolution, input, filter, output;
};

constexpr Roles kForward{
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y};
constexpr Roles kBackward{
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX};
constexpr Roles kOfFilter{
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY};

std::optional<Convolution> convolution_of(const std::shared_ptr<const Snapshot>& c) {
  if (c == nullptr || !has_only(*c, {CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_ATTR_CONVOLUTION_CONV_MODE,
                                     CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES,
                                     CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS,
                                     CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS})) {
    return std::nullopt;
  }
  const std::int64_t mode = c->number(CUDNN_ATTR_CONVOLUTION_CONV_MODE, -1);
  if (mode != CUDNN_CONVOLUTION && mode != CUDNN_CROSS_CORRELATION) return std::nullopt;
  return Convolution{
      c->number(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, -1),     mode,
      (*c)[CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS].numbers,   (*c)[CUDNN_ATTR_CONVOLUTION_POST_PADDINGS].numbers,
      (*c)[CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES].numbers, (*c)[CUDNN_ATTR_CONVOLUTION_DILATIONS].numbers};
}

/// What follows the convolution: each operation takes the result of the one before.
struct Chain {
  GraphTensor result;
  std::vector<std::pair<GraphTensor, double>> addends{};
  Activation activation = Activation::none;

  /// False if the operation does not continue the chain, or is not one that our epilogue can do there.
  bool extend(const Snapshot& operation) {
    const auto kind = operation.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    auto first = tensor_of(operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    auto second = tensor_of(operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    const auto output = tensor_of(operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    double first_scale = operation.real(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1);
    double second_scale = operation.real(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1);
    if (kind == nullptr || !first || !output || output->sizes != result.sizes || !result.is_virtual ||
        activation != Activation::none ||
        !has_only(operation, {CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                              CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_ATTR_OPERATION_POINTWISE_YDESC,
                              CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2})) {
      return false;
    }
    if (second && second->id == result.id) {
      std::swap(first, second);
      std::swap(first_scale, second_scale);
    }
    const bool is_float =
        result.type == CUDNN_DATA_FLOAT || result.type == CUDNN_DATA_HALF || result.type == CUDNN_DATA_BFLOAT16;
    if (first->id != result.id || first_scale != 1 || !is_float || !is_known(*kind)) return false;

    const std::int64_t mode = kind->number(CUDNN_ATTR_POINTWISE_MODE, -1);
    if (mode == CUDNN_POINTWISE_ADD && second && !second->is_virtual) {
      addends.emplace_back(*second, second_scale);
    } else if (mode == CUDNN_POINTWISE_RELU_FWD && is_plain_relu(*kind)) {
      activation = kind->number(kNanPropagation) == CUDNN_PROPAGATE_NAN ? Activation::relu : Activation::max0;
    } else if (mode == CUDNN_POINTWISE_GELU_APPROX_TANH_FWD) {
      activation = Activation::gelu;
    } else {
      return false;
    }
    result = *output;
    return true;
  }

 private:
  static constexpr int kNanPropagation = CUDNN_ATTR_POINTWISE_NAN_PROPAGATION;

  /// Frontends also set the parameters of other modes, which have no effect.
  static bool is_known(const Snapshot& kind) {
    const std::int64_t math = kind.number(CUDNN_ATTR_POINTWISE_MATH_PREC, -1);
    return (math == CUDNN_DATA_FLOAT || math == CUDNN_DATA_HALF) &&
           has_only(kind,
                    {CUDNN_ATTR_POINTWISE_MODE, CUDNN_ATTR_POINTWISE_MATH_PREC, kNanPropagation,
                     CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP, CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP,
                     CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, CUDNN_ATTR_POINTWISE_ELU_ALPHA,
                     CUDNN_ATTR_POINTWISE_SOFTPLUS_BETA, CUDNN_ATTR_POINTWISE_SWISH_BETA, CUDNN_ATTR_POINTWISE_AXIS});
  }

  static bool is_plain_relu(const Snapshot& kind) {
    return kind.real(CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP, 0) == 0 &&
           kind.real(CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, 0) == 0 &&
           kind.real(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, FLT_MAX) >= FLT_MAX;
  }
};

bool add_terms(ConvGraph& graph, const Chain& chain) {
  for (const auto& [addend, scale] : chain.addends) {
    if (!graph.bias && scale == 1 && set_bias(graph.call.problem, addend, chain.result)) {
      graph.bias = addend;
    } else if (!graph.z && set_z(graph.call.problem, addend, chain.result)) {
      graph.z = addend;
      graph.call.beta = static_cast<float>(scale);
    } else {
      return false;
    }
  }
  return true;
}

bool is_a(const std::shared_ptr<const Snapshot>& snapshot, cudnnBackendDescriptorType_t type) {
  return snapshot != nullptr && snapshot->type == type;
}

bool is_convolution(const std::shared_ptr<const Snapshot>& operation) {
  return is_a(operation, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) ||
         is_a(operation, CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) ||
         is_a(operation, CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR);
}

}  // namespace

bool has_convolution(const Snapshot& graph) {
  return std::ranges::any_of(graph[CUDNN_ATTR_OPERATIONGRAPH_OPS].children, is_convolution);
}

std::optional<ConvGraph> to_conv_graph(const Snapshot& graph) {
  Snapshots rest = graph[CUDNN_ATTR_OPERATIONGRAPH_OPS].children;
  const auto found = std::ranges::find_if(rest, is_convolution);
  if (found == rest.end() || !has_only(graph, {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_ATTR_OPERATIONGRAPH_OPS}))
    return {};
  const auto operation = std::move(*found);
  rest.erase(found);

  const bool backward = operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
  const bool of_filter = operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;
  const Pass pass = backward ? Pass::backward_data : of_filter ? Pass::backward_filter : Pass::forward;
  if (of_filter && !rest.empty()) return {};
  const Roles& roles = backward ? kBackward : of_filter ? kOfFilter : kForward;
  const auto input = tensor_of(*operation, roles.input);
  const auto filter = tensor_of(*operation, roles.filter);
  const auto output = tensor_of(*operation, roles.output);
  const auto convolution = convolution_of(operation->child(roles.convolution));
  if (!input || !filter || !output || !convolution || input->is_virtual || filter->is_virtual ||
      !has_only(*operation, {roles.alpha, roles.beta, roles.convolution, roles.input, roles.filter, roles.output})) {
    return {};
  }

  // The operations may be listed in any order.
  Chain chain{*output};
  while (!rest.empty()) {
    const auto next = std::ranges::find_if(rest, [&](const auto& other) {
      return is_a(other, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) && chain.extend(*other);
    });
    if (next == rest.end()) return {};
    rest.erase(next);
  }
  const Tensor& y = chain.result;
  const auto problem = to_problem(backward ? y : *input, *filter, backward ? *input : y, *convolution, pass);
  const auto beta = static_cast<float>(operation->real(roles.beta, 0));
  if (!problem || chain.result.is_virtual || (beta != 0 && output->is_virtual)) return {};

  ConvGraph result{{*problem}, *input, *filter, chain.result, {}, {}, pass};
  result.call.problem.activation = chain.activation;
  result.call.alpha = static_cast<float>(operation->real(roles.alpha, 1));
  result.call.beta = beta;
  if (beta != 0) result.z = result.y;
  return add_terms(result, chain) ? std::optional(result) : std::nullopt;
}

std::optional<ConvCall> bind(const ConvGraph& graph, const VariantPack& pack) {
  const auto ids = pack.ids();
  const auto pointers = pack.pointers();
  if (!pack.is_plain()) return {};
  if (std::ranges::any_of(ids, [&](std::int64_t id) { return std::ranges::count(ids, id) > 1; })) return {};
  const auto buffer = [&](std::optional<ConvGraph::Buffer> wanted) -> void* {
    const auto found = wanted ? std::ranges::find(ids, wanted->id) : ids.end();
    if (found == ids.end()) return nullptr;
    const std::int64_t address = pointers[found - ids.begin()];
    return address % wanted->alignment == 0 ? std::bit_cast<void*>(address) : nullptr;
  };
  ConvCall call = graph.call;
  call.x = buffer(graph.x);
  call.w = buffer(graph.w);
  call.y = buffer(graph.y);
  call.z = buffer(graph.z);
  call.bias = buffer(graph.bias);
  if (graph.z && call.z == nullptr) return {};
  return has_buffers(call, graph.bias.has_value()) ? std::optional(call) : std::nullopt;
}

}  // namespace cmpshim::cudnn
