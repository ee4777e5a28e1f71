// Decodes descriptors that the real cuDNN made. Graphs, engines and plans cannot be finalised without a GPU, so those
// steps are told to the tracker alone.
#include <gtest/gtest.h>

#include <numeric>

#include "bench/allocations.hpp"
#include "interpose/cudnn/descriptor_tracker.hpp"
#include "interpose/cudnn/legacy.hpp"
#include "tests/support/conv_fixture.hpp"

namespace cmpshim::cudnn {
namespace {

alignas(16) std::array<double, 64> memory;
const Functions kFunctions = Functions::find(RTLD_DEFAULT);

/// [2, 8, 10, 12] through 6 filters of 3 x 2 in 2 groups, to [2, 6, 5, 11]
ConvProblem expected_problem() {
  ConvProblem p = test::problem_of({.batch = 2,
                                    .groups = 2,
                                    .in_channels = 4,
                                    .out_channels = 3,
                                    .size = {1, 10, 12},
                                    .filter = {1, 3, 2},
                                    .pad = {0, 1, 0},
                                    .stride = {1, 2, 1}},
                                   DType::f16);
  for (TensorStrides* s : {&p.x, &p.w, &p.y, &p.z}) s->space[0] = 0;
  return p;
}

class CudnnGraph : public testing::Test {
 protected:
  enum Id : std::uint8_t { kX = 1, kW, kY, kZ, kBias, kVirtual };

  ~CudnnGraph() override { destroy_all(); }

  Descriptor make(cudnnBackendDescriptorType_t type) {
    Descriptor& made = all.emplace_back();
    EXPECT_EQ(cudnnBackendCreateDescriptor(type, &made), 0);
    tracker.follow(kFunctions, Create{type, &made});
    return made;
  }

  void destroy_all() {
    for (Descriptor descriptor : std::exchange(all, {})) {
      tracker.follow(kFunctions, Destroy{descriptor});
      cudnnBackendDestroyDescriptor(descriptor);
    }
  }

  template <class T>
  void set(Descriptor on, int name, cudnnBackendAttributeType_t type, std::vector<T> values, bool real = true) {
    const SetAttribute call{on, static_cast<cudnnBackendAttributeName_t>(name), type, std::ssize(values),
                            values.data()};
    if (real) {
      EXPECT_EQ(cudnnBackendSetAttribute(on, call.name, type, call.count, call.values), 0) << "attribute " << name;
    }
    tracker.follow(kFunctions, call);
  }

  void link(Descriptor on, int name, std::vector<Descriptor> children, bool real = true) {
    set(on, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::move(children), real);
  }

  Descriptor finish(Descriptor descriptor, bool real = true) {
    if (real) {
      EXPECT_EQ(cudnnBackendFinalize(descriptor), 0);
    }
    tracker.follow(kFunctions, Finalize{descriptor});
    return descriptor;
  }

  Descriptor tensor(int id, const Numbers& sizes) {
    Descriptor t = make(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(t, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{id >= kVirtual ? CUDNN_DATA_FLOAT : type});
    set(t, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, sizes);
    set(t, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64,
        Numbers{sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3], 1});
    set(t, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, Numbers{id});
    set(t, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, Numbers{alignment});
    set(t, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, std::vector<std::uint8_t>{id >= kVirtual});
    return finish(t);
  }

  Descriptor output(int id) { return tensor(id, {2, 6, 5, 11}); }

  Descriptor convolution(int result, Pass pass = Pass::forward) {
    Descriptor c = make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(c, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
        std::vector{type == CUDNN_DATA_DOUBLE ? type : CUDNN_DATA_FLOAT});
    set(c, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, std::vector{CUDNN_CROSS_CORRELATION});
    set(c, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, Numbers{2});
    set(c, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, Numbers{1, 0});
    set(c, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, Numbers{0, 0});
    set(c, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, Numbers{2, 1});
    set(c, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, Numbers{1, 1});
    // The attributes of the three operations come in the same order: alpha, beta, the convolution, w, x and y.
    const int first =
        std::array{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA}[index_of(pass)];
    Descriptor op = make(std::array{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                                    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR}[index_of(pass)]);
    set(op, first, CUDNN_TYPE_DOUBLE, std::vector{2.0});
    set(op, first + 1, CUDNN_TYPE_DOUBLE, std::vector{0.0});
    link(op, first + 2, {finish(c)});
    link(op, first + 3, {tensor(kW, {6, 4, 3, 2})});
    link(op, first + 4, {tensor(kX, {2, 8, 10, 12})});
    link(op, first + 5, {output(result)});
    return finish(op);
  }

  Descriptor pointwise(cudnnPointwiseMode_t mode, int from, int to, Descriptor other = nullptr, float other_scale = 1) {
    Descriptor kind = make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set(kind, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, std::vector{mode});
    set(kind, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, std::vector{CUDNN_DATA_FLOAT});
    if (clip) set(kind, CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, CUDNN_TYPE_DOUBLE, std::vector{6.0});
    Descriptor op = make(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    link(op, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {finish(kind)});
    link(op, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {output(from)});
    if (other != nullptr) link(op, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {other});
    link(op, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {output(to)});
    set(op, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, std::vector{other_scale});
    return finish(op);
  }

  /// By way of a heuristic, as PyTorch makes its plans.
  Descriptor config_of(std::vector<Descriptor> operations) {
    Descriptor graph = make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    link(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, std::move(operations), false);
    if (dynamic) set(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS + 2, CUDNN_TYPE_BOOLEAN, std::vector<std::uint8_t>{1}, false);
    Descriptor heuristic = make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    link(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph}, false);
    Descriptor config = make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    tracker.follow(kFunctions, GetAttribute{heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                            nullptr, &config});
    return config;
  }

  /// Everything that it was made from is destroyed.
  Descriptor plan_of(std::vector<Descriptor> operations) {
    Descriptor config = config_of(std::move(operations));
    Descriptor plan = make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    link(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {config}, false);
    all.pop_back();
    destroy_all();
    all.push_back(plan);
    return finish(plan, false);
  }

  DescriptorTracker::Execution execute(Descriptor plan, const Numbers& ids = {kBias, kY, kZ, kW, kX}) {
    std::vector<void*> pointers;
    for (const auto id : ids) pointers.push_back(&memory[id + offset]);
    Descriptor pack = make(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids);
    set(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers);
    return tracker.decode({nullptr, plan, finish(pack)});
  }

  DescriptorTracker tracker;
  std::vector<Descriptor> all;
  cudnnDataType_t type = CUDNN_DATA_HALF;
  int alignment = 8;
  int offset = 0;  ///< of every buffer, in doubles
  bool clip = false;
  bool dynamic = false;
};

TEST_F(CudnnGraph, APlanOutlivesItsSourcesAndMapsBuffersByRole) {
  const ConvCall call = execute(plan_of({convolution(kY)})).call().value();
  EXPECT_EQ(call.problem, expected_problem());
  EXPECT_EQ(std::tuple(call.x, call.w, call.y, call.bias), std::tuple(&memory[kX], &memory[kW], &memory[kY], nullptr));
  EXPECT_EQ(std::pair(call.alpha, call.beta), std::pair(2.0F, 0.0F));
}

TEST_F(CudnnGraph, BackwardDataIsATransposedConvolution) {
  const ConvCall call = execute(plan_of({convolution(kY, Pass::backward_data)})).call().value();
  const ConvProblem& p = call.problem;
  EXPECT_EQ(std::pair(call.x, call.y), (std::pair<const void*, void*>(&memory[kY], &memory[kX])));
  EXPECT_EQ(std::tuple(p.transposed, p.in_channels, p.out_channels, p.w.n, p.w.c, p.w_group),
            std::tuple(true, 3, 4, 6, 24, 72));
  EXPECT_EQ(p.axis[1], (ConvAxis{5, 10, 3, 2, 1, 1}));
}

TEST_F(CudnnGraph, AFiltersGradientKeepsTheNamesOfTheForwardPassAndMustStandAlone) {
  const DescriptorTracker::Execution execution = execute(plan_of({convolution(kY, Pass::backward_filter)}));
  const auto call = std::get<WgradCall>(to_call(execution.call().value(), execution.graph->pass));
  EXPECT_EQ(call.problem, expected_problem());
  EXPECT_EQ(std::tuple(call.x, call.result(), call.y, call.alpha),
            std::tuple(&memory[kX], &memory[kW], &memory[kY], 2.0F));
  EXPECT_FALSE(execute(plan_of({convolution(kVirtual, Pass::backward_filter),
                                pointwise(CUDNN_POINTWISE_RELU_FWD, kVirtual, kY)}))
                   .call());
}

TEST_F(CudnnGraph, AnAddedTensorABiasAndAnActivationInAnyOrder) {
  const ConvCall call =
      execute(plan_of({pointwise(CUDNN_POINTWISE_RELU_FWD, kVirtual + 2, kY),
                       pointwise(CUDNN_POINTWISE_ADD, kVirtual, kVirtual + 1, output(kZ), 3), convolution(kVirtual),
                       pointwise(CUDNN_POINTWISE_ADD, kVirtual + 1, kVirtual + 2, tensor(kBias, {1, 6, 1, 1}))}))
          .call()
          .value();
  EXPECT_EQ(std::tuple(call.y, call.z, call.bias, call.beta),
            std::tuple(&memory[kY], &memory[kZ], &memory[kBias], 3.0F));
  EXPECT_EQ(call.problem.activation, Activation::max0);
}

TEST_F(CudnnGraph, WhatWeDoNotKnowIsLeftToTheVendor) {
  const auto expect_left = [](const DescriptorTracker::Execution& execution) {
    EXPECT_TRUE(execution.is_convolution);
    EXPECT_FALSE(execution.call());
  };
  expect_left(execute(plan_of({convolution(kY)}), {kX, kY}));
  expect_left(execute(plan_of({convolution(kY)}), {kX, kW, kY, kW}));
  expect_left(execute(plan_of({convolution(kVirtual), pointwise(CUDNN_POINTWISE_TANH_FWD, kVirtual, kY)})));
  expect_left(execute(plan_of({convolution(kZ), pointwise(CUDNN_POINTWISE_RELU_FWD, kZ, kY)})));
  expect_left(execute(plan_of({convolution(kVirtual), pointwise(CUDNN_POINTWISE_RELU_FWD, kVirtual, kVirtual + 1),
                               pointwise(CUDNN_POINTWISE_ADD, kVirtual + 1, kY, output(kZ))})));
  alignment = 16;
  expect_left(execute(plan_of({convolution(kY)})));
  alignment = 8;
  clip = true;
  expect_left(execute(plan_of({convolution(kVirtual), pointwise(CUDNN_POINTWISE_RELU_FWD, kVirtual, kY)})));
  dynamic = true;
  expect_left(execute(plan_of({convolution(kY)})));
  dynamic = false;
  type = CUDNN_DATA_DOUBLE;
  expect_left(execute(plan_of({convolution(kY)})));
}

TEST_F(CudnnGraph, AnotherKindOfGraphIsNoConvolution) {
  EXPECT_FALSE(execute(plan_of({pointwise(CUDNN_POINTWISE_RELU_FWD, kZ, kY)})).is_convolution);
}

TEST_F(CudnnGraph, AnAddressThatIsUsedAgainStartsEmpty) {
  Descriptor plan = plan_of({convolution(kY)});
  tracker.follow(kFunctions, Destroy{plan});
  tracker.follow(kFunctions, Create{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, &plan});
  EXPECT_FALSE(execute(finish(plan, false)).call());
}

TEST_F(CudnnGraph, AFastHashTellsPlansAndAlignmentsApartButNotAddresses) {
  Descriptor plan = plan_of({convolution(kY)});
  const std::uint64_t first = execute(plan).fast_hash;
  EXPECT_NE(first, 0U);
  offset = 2;
  EXPECT_EQ(execute(plan).fast_hash, first);
  offset = 1;
  EXPECT_NE(execute(plan).fast_hash, first);
  offset = 0;
  EXPECT_NE(execute(plan, {kX, kY}).fast_hash, first);
  EXPECT_NE(execute(plan_of({convolution(kY)})).fast_hash, first);
}

TEST_F(CudnnGraph, APlanAtAnAddressThatIsUsedAgainHasANewFastHash) {
  const auto fast_hash_of_a_new_plan = [&] {
    Descriptor plan = memory.data();
    tracker.follow(kFunctions, Create{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, &plan});
    link(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {config_of({convolution(kY)})}, false);
    const std::uint64_t fast_hash = execute(finish(plan, false)).fast_hash;
    tracker.follow(kFunctions, Destroy{plan});
    return fast_hash;
  };
  EXPECT_NE(fast_hash_of_a_new_plan(), fast_hash_of_a_new_plan());
}

TEST_F(CudnnGraph, APackThatOverridesOrOverflowsIsLeftToTheVendor) {
  Descriptor plan = plan_of({convolution(kY)});
  Numbers ids(17);
  std::iota(ids.begin(), ids.end(), 1);
  EXPECT_FALSE(execute(plan, ids).call());
  ids.pop_back();
  EXPECT_TRUE(execute(plan, ids).call());

  Descriptor pack = all.back();
  set(pack, CUDNN_ATTR_VARIANT_PACK_INTERMEDIATES, CUDNN_TYPE_INT64, Numbers{0}, false);
  const DescriptorTracker::Execution execution = tracker.decode({nullptr, plan, finish(pack, false)});
  EXPECT_EQ(std::tuple(execution.is_convolution, execution.call().has_value(), execution.fast_hash),
            std::tuple(true, false, 0U));
}

TEST_F(CudnnGraph, ANewPackForEachCallAllocatesNothingAndStartsEmpty) {
  Descriptor plan = plan_of({convolution(kY)});
  ASSERT_TRUE(execute(plan).call());
  Descriptor pack = all.back();
  const std::array<std::int64_t, 3> ids{kX, kW, kY};
  const std::array<void*, 3> pointers{&memory[1], &memory[2], &memory[3]};
  const std::size_t before = bench::allocations();
  tracker.follow(kFunctions, Destroy{pack});
  tracker.follow(kFunctions, Create{CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack});
  EXPECT_FALSE(tracker.decode({nullptr, plan, finish(pack, false)}).call());
  tracker.follow(kFunctions, SetAttribute{pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, 3, ids.data()});
  tracker.follow(kFunctions,
                 SetAttribute{pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, pointers.data()});
  EXPECT_TRUE(tracker.decode({nullptr, plan, finish(pack, false)}).call());
  EXPECT_EQ(bench::allocations(), before);
}

class CudnnLegacy : public testing::Test {
 protected:
  CudnnLegacy() {
    for (auto* t : {&x, &y, &bias}) cudnnCreateTensorDescriptor(t);
    cudnnCreateFilterDescriptor(&w);
    cudnnCreateConvolutionDescriptor(&convolution);
    cudnnCreateActivationDescriptor(&activation);
    describe(CUDNN_TENSOR_NCHW, CUDNN_CROSS_CORRELATION);
  }

  void describe(cudnnTensorFormat_t format, cudnnConvolutionMode_t mode) {
    cudnnSetTensor4dDescriptor(x, format, CUDNN_DATA_HALF, 2, 8, 10, 12);
    cudnnSetTensor4dDescriptor(y, format, CUDNN_DATA_HALF, 2, 6, 5, 11);
    cudnnSetTensor4dDescriptor(bias, format, CUDNN_DATA_HALF, 1, 6, 1, 1);
    cudnnSetFilter4dDescriptor(w, CUDNN_DATA_HALF, format, 6, 4, 3, 2);
    cudnnSetConvolution2dDescriptor(convolution, 1, 0, 2, 1, 1, 1, mode, CUDNN_DATA_FLOAT);
    cudnnSetConvolutionGroupCount(convolution, 2);
  }

  std::optional<ConvCall> decode_forward() {
    return to_conv(kFunctions, forward(nullptr, &two, x, &memory[1], w, &memory[2], convolution, {}, nullptr, 0, &two,
                                       y, &memory[3]));
  }

  std::optional<ConvCall> decode_fused(cudnnActivationMode_t mode) { return decode_fused(mode, y); }

  std::optional<ConvCall> decode_fused(cudnnActivationMode_t mode, cudnnTensorDescriptor_t z) {
    cudnnSetActivationDescriptor(activation, mode, CUDNN_PROPAGATE_NAN, 0);
    return to_conv(kFunctions, bias_activation(nullptr, &two, x, &memory[1], w, &memory[2], convolution, {}, nullptr, 0,
                                               &two, z, &memory[4], bias, &memory[5], activation, y, &memory[3]));
  }

  const float two = 2;
  cudnnTensorDescriptor_t x{}, y{}, bias{};
  cudnnFilterDescriptor_t w{};
  cudnnConvolutionDescriptor_t convolution{};
  cudnnActivationDescriptor_t activation{};
};

TEST_F(CudnnLegacy, Forward) {
  const ConvCall call = decode_forward().value();
  EXPECT_EQ(call.problem, expected_problem());
  EXPECT_EQ(std::tuple(call.x, call.w, call.y, call.z, call.beta),
            std::tuple(&memory[1], &memory[2], &memory[3], &memory[3], 2.0F));
}

TEST_F(CudnnLegacy, ChannelsLastAndATrueConvolution) {
  describe(CUDNN_TENSOR_NHWC, CUDNN_CONVOLUTION);
  const ConvProblem p = decode_forward().value().problem;
  EXPECT_EQ(p.x, (TensorStrides{960, 1, {0, 96, 8}}));
  EXPECT_EQ(p.w, (TensorStrides{24, 1, {0, -8, -4}}));
  EXPECT_EQ(p.w_origin, 20);
}

TEST_F(CudnnLegacy, BackwardData) {
  const auto call = to_conv(kFunctions, backward_data(nullptr, &two, w, &memory[2], y, &memory[3], convolution, {},
                                                      nullptr, 0, &two, x, &memory[1]));
  EXPECT_TRUE(call.value().problem.transposed);
  EXPECT_EQ(call.value().problem.y, expected_problem().x);
  EXPECT_EQ(call.value().y, &memory[1]);
}

TEST_F(CudnnLegacy, BackwardFilter) {
  const auto decode = [&](int algorithm) {
    return to_conv(kFunctions, backward_filter(nullptr, &two, x, &memory[1], y, &memory[3], convolution,
                                               static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm), nullptr, 0,
                                               &two, w, &memory[2]));
  };
  const WgradCall call{decode(6).value()};
  EXPECT_EQ(call.problem, expected_problem());
  EXPECT_EQ(std::tuple(call.x, call.result(), call.y, call.beta), std::tuple(&memory[1], &memory[2], &memory[3], 2.0F));
  EXPECT_FALSE(call.is_repeatable());
  EXPECT_FALSE(decode(7));
}

TEST_F(CudnnLegacy, BiasAndActivation) {
  const ConvCall call = decode_fused(CUDNN_ACTIVATION_RELU).value();
  EXPECT_EQ(std::tuple(call.z, call.bias, call.problem.activation),
            std::tuple(&memory[4], &memory[5], Activation::relu));
  EXPECT_FALSE(decode_fused(CUDNN_ACTIVATION_TANH));
}

TEST_F(CudnnLegacy, AZOfAnotherLayoutAndABiasOfAnotherTypeAreLeftToTheVendor) {
  cudnnTensorDescriptor_t z{};
  cudnnCreateTensorDescriptor(&z);
  cudnnSetTensor4dDescriptor(z, CUDNN_TENSOR_NCHW, CUDNN_DATA_HALF, 2, 6, 5, 11);
  EXPECT_TRUE(decode_fused(CUDNN_ACTIVATION_RELU, z));
  cudnnSetTensor4dDescriptor(z, CUDNN_TENSOR_NHWC, CUDNN_DATA_HALF, 2, 6, 5, 11);
  EXPECT_FALSE(decode_fused(CUDNN_ACTIVATION_RELU, z));
  cudnnSetTensor4dDescriptor(bias, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, 6, 1, 1);
  EXPECT_FALSE(decode_fused(CUDNN_ACTIVATION_RELU));
}

TEST_F(CudnnLegacy, SizesThatDisagreeAreLeftToTheVendor) {
  cudnnSetConvolutionGroupCount(convolution, 1);
  EXPECT_FALSE(decode_forward());
  cudnnSetConvolutionGroupCount(convolution, 2);
  cudnnSetTensor4dDescriptor(y, CUDNN_TENSOR_NCHW, CUDNN_DATA_HALF, 2, 6, 6, 11);
  EXPECT_FALSE(decode_forward());
}

}  // namespace
}  // namespace cmpshim::cudnn
