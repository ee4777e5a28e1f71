// Makes a healthy GPU's cuBLAS as slow as a CMP 50HX's, relative to the pipes that our kernels use. Preload it after
// libcmpshim.so, or alone. Each call runs the real routine, and then a kernel that spins on the same stream.
#include <dlfcn.h>

#include "interpose/cublas/cublas.hpp"
#include "interpose/cublaslt/cublaslt.hpp"
#include "interpose/vendor_functions.hpp"
#include "interpose/words.hpp"
#include "shim/cards.hpp"
#include "shim/ops/gemm.hpp"

namespace cmpshim::test {

int spin(long long clocks, Stream stream);

namespace {

thread_local bool inside = false;

void* real_library() {
  static void* const library =
      dlopen(("libcublas.so." + std::to_string(CUBLAS_VER_MAJOR)).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return library;
}

std::optional<GemmCall> decode(const cublas::Arguments& arguments) {
  cublas::HandleState state;
  CMPSHIM_FIND(real_library(), cublasGetStream_v2)(arguments.handle, &state.stream);
  CMPSHIM_FIND(real_library(), cublasGetPointerMode_v2)(arguments.handle, &state.pointer_mode);
  return to_gemm(arguments, state);
}

std::optional<GemmCall> decode(const cublaslt::Arguments& arguments) {
  static const auto functions = cublaslt::Functions::find(real_library());
  return to_gemm(functions, arguments);
}

int attribute(cudaDeviceAttr which) {
  int value = 0;
  cudaDeviceGetAttribute(&value, which, 0);
  return value;
}

/// Tensor work is padded against this GPU's HFMA2, and FFMA work against its FMUL and FADD.
void pad(const GemmCall& call) {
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
       call.stream);
}

template <class Decoder, class... Word>
int slowed(const char* name, Decoder decoder, Word... words) {
  const bool outermost = !std::exchange(inside, true);
  const int status = reinterpret_cast<int (*)(Word...)>(dlsym(real_library(), name))(words...);
  inside = !outermost;
  if (outermost && status == 0) {
    if (const auto call = decode(gather(decoder, Words{words...}.data()))) pad(*call);
  }
  return status;
}

}  // namespace

#define SLOWED(library, name, arity, ...)                          \
  int slow_##name(CMPSHIM_WORDS_##arity(Argument)) __asm__(#name); \
  int slow_##name(CMPSHIM_WORDS_##arity(Argument)) { return slowed(#name, __VA_ARGS__, CMPSHIM_WORDS_##arity()); }
CMPSHIM_SYMBOLS(SLOWED)

}  // namespace cmpshim::test
