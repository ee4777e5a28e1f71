// Times the convolution rows of shapes.csv, channels first: our direct kernel, our fast algorithm where there is one,
// and cuDNN's fastest, beside the pipes' peaks. Every rate counts the FLOPs of a direct convolution.
#include <cudnn.h>

#include "bench/problems.hpp"

namespace cmpshim::bench {
namespace {

void check_cudnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}

/// cuDNN's own choice of its fastest algorithm, with TF32 off. Its descriptors last as long as the program.
std::function<void()> cudnn_run(cudnnHandle_t handle, const ConvCall& call) {
  const ConvProblem& p = call.problem;
  const int axes = p.axis[0] == ConvAxis() ? 2 : 3;
  const cudnnDataType_t type = std::array{CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT}[index_of(p.type)];
  const auto list = [&](std::vector<int> front, int ConvAxis::* member) {
    for (int a = kAxes - axes; a < kAxes; ++a) front.push_back(p.axis[a].*member);
    return front;
  };
  const auto tensor = [&](int channels, int ConvAxis::* extent) {
    cudnnTensorDescriptor_t t = nullptr;
    check_cudnn(cudnnCreateTensorDescriptor(&t));
    check_cudnn(
        cudnnSetTensorNdDescriptorEx(t, CUDNN_TENSOR_NCHW, type, axes + 2, list({p.batch, channels}, extent).data()));
    return t;
  };
  auto* const x = tensor(p.in_channels, &ConvAxis::in);
  auto* const y = tensor(p.out_channels, &ConvAxis::out);
  cudnnFilterDescriptor_t w = nullptr;
  cudnnConvolutionDescriptor_t c = nullptr;
  check_cudnn(cudnnCreateFilterDescriptor(&w));
  const auto channels =
      p.transposed ? std::vector{p.in_channels, p.out_channels} : std::vector{p.out_channels, p.in_channels};
  check_cudnn(
      cudnnSetFilterNdDescriptor(w, type, CUDNN_TENSOR_NCHW, axes + 2, list(channels, &ConvAxis::filter).data()));
  check_cudnn(cudnnCreateConvolutionDescriptor(&c));
  check_cudnn(cudnnSetConvolutionNdDescriptor(c, axes, list({}, &ConvAxis::pad).data(),
                                              list({}, &ConvAxis::stride).data(), list({}, &ConvAxis::dilation).data(),
                                              CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  check_cudnn(cudnnSetConvolutionMathType(c, p.type == DType::f32 ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH));

  static constexpr float kOne = 1;
  static constexpr float kZero = 0;
  int found = 0;
  cudnnConvolutionFwdAlgoPerf_t forward{};
  cudnnConvolutionBwdDataAlgoPerf_t backward{};
  check_cudnn(p.transposed ? cudnnFindConvolutionBackwardDataAlgorithm(handle, w, x, c, y, 1, &found, &backward)
                           : cudnnFindConvolutionForwardAlgorithm(handle, x, w, c, y, 1, &found, &forward));
  const std::size_t bytes = std::max(forward.memory, backward.memory);
  return [=, space = device_bytes(bytes)] {
    check_cudnn(call.problem.transposed
                    ? cudnnConvolutionBackwardData(handle, &kOne, w, call.w, x, call.x, c, backward.algo, space.get(),
                                                   bytes, &kZero, y, call.y)
                    : cudnnConvolutionForward(handle, &kOne, x, call.x, w, call.w, c, forward.algo, space.get(), bytes,
                                              &kZero, y, call.y));
  };
}

/// Winograd and FFT, which alone have a typical bound of their own.
bool is_fast_algorithm(const Candidate& candidate) { return candidate.typical_factor != 1; }

void measure(const Shape& shape, OurKernels& direct, OurKernels& fast, cudnnHandle_t handle, const Peaks& peaks) {
  const Problem problem = make_problem(shape);
  const auto& call = std::get<ConvCall>(problem.call);
  const ConvProblem& p = call.problem;
  std::vector<std::function<void()>> runs{cudnn_run(handle, call), [&] { direct.run(call); }};
  const bool has_fast = fast.try_to_run(call);
  if (has_fast) runs.emplace_back([&] { fast.run(call); });
  const std::vector<double> seconds = time_each(runs);

  const auto tflops = [&](std::size_t i) { return problem.flops / seconds[i] / 1e12; };
  const auto cells = [&](OurKernels& kernels, std::size_t i) {
    return fmt::format("{} | {:.1f} | {:.1e}", kernels.last_choice(), tflops(i),
                       sampled_error(kernels.device(), call, runs[i]));
  };
  const double share = tflops(1) * 1e12 / peaks.of(p.type);
  fmt::print("| {} | {} | {} | {:.1f}% | {} | {:.1f} |\n", shape.name, name_of(p.type), cells(direct, 1), 100 * share,
             has_fast ? cells(fast, 2) : "- | - | -", tflops(0));
}

}  // namespace
}  // namespace cmpshim::bench

int main(int argc, char** argv) try {
  using namespace cmpshim;
  using namespace cmpshim::bench;
  const std::vector<Shape> shapes = read_shapes(argc > 1 ? argv[1] : "bench/shapes.csv", Op::conv);
  OurKernels direct(Op::conv, [](const Candidate& c) { return !is_fast_algorithm(c); });
  OurKernels fast(Op::conv, is_fast_algorithm);
  cudnnHandle_t handle = nullptr;
  check_cudnn(cudnnCreate(&handle));
  const Peaks peaks = measure_peaks(direct.device().info());

  fmt::print(
      "| shape | type | direct kernel | TFLOPS | error | share | fast algorithm | TFLOPS | error | cuDNN "
      "|\n|---|---|---|---|---|---|---|---|---|---|\n");
  for (const Shape& shape : shapes) measure(shape, direct, fast, handle, peaks);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
