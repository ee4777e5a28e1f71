// Makes a healthy GPU's cuBLAS and cuDNN as slow as a CMP 50HX's, relative to the pipes that our kernels use. Preload
// it after libcmpshim.so, or alone. Each call runs the real routine, and then a kernel that spins on the same stream.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include "interpose/cublas/cublas.hpp"
#include "interpose/cublaslt/cublaslt.hpp"
#include "interpose/cudnn/descriptor_tracker.hpp"
#include "interpose/cudnn/legacy.hpp"
#include "interpose/raw_args.hpp"
#include "shim/call/call.hpp"
#include "shim/hardware/cards.hpp"

namespace cmpshim::test {

int spin(long long clocks, Stream stream);

namespace {

thread_local bool inside = false;

void* real(const std::string& soname) { return dlopen(soname.c_str(), RTLD_LAZY | RTLD_NOLOAD); }

void* real_cublas() {
  static void* const library = real("libcublas.so." + std::to_string(CUBLAS_VER_MAJOR));
  return library;
}

void* real_cudnn() {
  static void* const library = real("libcudnn.so.9");
  return library;
}

void* real_cublaslt() { return real_cublas(); }

const cudnn::Functions& cudnn_functions() {
  static const auto functions = cudnn::Functions::find(real_cudnn());
  return functions;
}

cudnn::DescriptorTracker& tracker = *new cudnn::DescriptorTracker;

std::optional<Call> decode(const cublas::Arguments& arguments) {
  cublas::HandleState state;
  CMPSHIM_FIND(real_cublas(), cublasGetStream_v2)(arguments.handle, &state.stream);
  CMPSHIM_FIND(real_cublas(), cublasGetPointerMode_v2)(arguments.handle, &state.pointer_mode);
  return to_gemm(arguments, state);
}

std::optional<Call> decode(const cublaslt::Arguments& arguments) {
  static const auto functions = cublaslt::Functions::find(real_cublas());
  return to_gemm(functions, arguments);
}

std::optional<Call> decode(const cublaslt::Search& /*search*/) { return std::nullopt; }

std::optional<Call> on_stream_of(cudnnHandle_t handle, std::optional<ConvCall> call, cudnn::Pass pass) {
  if (!call) return std::nullopt;
  cudnn_functions().cudnnGetStream(handle, reinterpret_cast<cudaStream_t*>(&call->stream));
  return to_call(*call, pass);
}

std::optional<Call> decode(const cudnn::Legacy& call) {
  return on_stream_of(call.handle, to_conv(cudnn_functions(), call), call.pass);
}
std::optional<Call> decode(const cudnn::Execute& call) {
  const cudnn::DescriptorTracker::Execution execution = tracker.decode(call);
  return execution.graph == nullptr ? std::nullopt : on_stream_of(call.handle, execution.call(), execution.graph->pass);
}

template <class DescriptorCall>
std::optional<Call> decode(const DescriptorCall& call) {
  tracker.follow(cudnn_functions(), call);
  return std::nullopt;
}

int attribute(cudaDeviceAttr which) {
  int value = 0;
  cudaDeviceGetAttribute(&value, which, 0);
  return value;
}

/// Tensor work is padded against this GPU's HFMA2, and FFMA work against its FMUL and FADD.
void pad(const Call& call) {
  static const int capability =
      10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor);
  static const int sms = attribute(cudaDevAttrMultiProcessorCount);
  const double hfma2_per_clock = capability == 80 || capability == 90 ? 128 : 64;
  const double fmul_per_clock = capability >= 86 ? 128 : 64;
  const Rates card = published_rates(Card::cmp50hx);
  const PerFamily work = vendor_work(call, card).operations;
  const auto clocks = [&](Family slow, Family fast, double fast_per_clock) {
    return work[slow] / (card.per_sm[slow] / card.per_sm[fast] * fast_per_clock * sms);
  };
  spin(static_cast<long long>(clocks(Family::tensor, Family::hfma2, hfma2_per_clock) +
                              clocks(Family::ffma, Family::fmul_fadd, fmul_per_clock)),
       info_of(call).stream);
}

template <class Decoder, class... Word>
int slowed(void* library, const char* name, Decoder decoder, Word... words) {
  const bool outermost = !std::exchange(inside, true);
  const int status = reinterpret_cast<int (*)(Word...)>(dlsym(library, name))(words...);
  inside = !outermost;
  if (outermost && status == 0) {
    if (const auto call = decode(gather(decoder, RawArgs{words...}.data()))) pad(*call);
  }
  return status;
}

}  // namespace

#define SLOWED(library, name, arity, ...)                                         \
  int slow_##name(CMPSHIM_WORDS_##arity(Argument)) __asm__(#name);                \
  int slow_##name(CMPSHIM_WORDS_##arity(Argument)) {                              \
    return slowed(real_##library(), #name, __VA_ARGS__, CMPSHIM_WORDS_##arity()); \
  }
CMPSHIM_LIBRARY_SYMBOLS(SLOWED)

}  // namespace cmpshim::test
