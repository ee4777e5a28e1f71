#include <algorithm>
#include <utility>

#include "kernels/core/probe_intrinsics.cuh"
#include "kernels/device/probe.hpp"

namespace cmpshim::probe {
namespace {

constexpr int kThreads = 1024;  // a whole SM of sm_75, so that little else can run beside the block
constexpr int kChains = 16;
constexpr int kRepeats = 16;
constexpr int kTrials = 3;

struct Params {
  Word a, b;  // unknown to the compiler
  int rounds;
  int slot;  // negative: keep no time
};

__device__ Word elapsed[kCount<Family> * kTrials];
__device__ Word sink;

template <Family F>
CMPSHIM_DEVICE void issue(Word& x, Word& y, Word a, Word b) {
  const auto both = [&](auto f) {
    x = f(x);
    y = f(y);
  };
  if constexpr (F == Family::ffma) {
    both([&](Word v) { return as_word(fused_mul_add(as_float(v), as_float(a), as_float(b))); });
  } else if constexpr (F == Family::fmul_fadd) {
    x = as_word(mul(as_float(x), as_float(a)));
    y = as_word(add(as_float(y), as_float(b)));
  } else if constexpr (F == Family::hfma2) {
    both([&](Word v) { return half2_mul_add(half2_both_low(v), a, v); });
  } else if constexpr (F == Family::hfma2_mma) {
    both([&](Word v) { return half2_mul_add(v, a, b); });
  } else if constexpr (F == Family::widen) {
    both([](Word v) { return as_word(half2_high(v)); });
  } else if constexpr (F == Family::narrow) {
    x = half2_from(as_float(x), as_float(y));
    y ^= x;
  } else if constexpr (F == Family::tensor) {
    tensor_mul_add(a, b, x, y);
  } else if constexpr (F == Family::dp4a) {
    both([&](Word v) { return __dp4a(v, a, b); });
  } else if constexpr (F == Family::dp2a) {
    both([&](Word v) { return __dp2a_lo(v, a, b); });
  } else {
    integer_tensor_mul_add(a, b, x, y);
  }
}

double block_operations(Family family, int rounds) {
  const int per_issue = family == Family::tensor   ? kTensorOperations
                        : family == Family::imma   ? kIntegerTensorOperations
                        : family == Family::narrow ? 1
                                                   : 2;
  return 1.0 * kThreads * rounds * kRepeats * (kChains / 2) * per_issue;
}

}  // namespace

template <Family F>
CMPSHIM_KERNEL(kThreads, 1)
void issue_only(const Params params) {
  Word chain[kChains];
#pragma unroll
  for (int i = 0; i < kChains; ++i) chain[i] = params.a + thread_index() + i;
  const Word a = opaque(params.a + thread_index());
  const Word b = opaque(params.b + thread_index());
  barrier();
  const Word start = cycles();
#pragma unroll 1
  for (int round = 0; round < params.rounds; ++round) {
#pragma unroll
    for (int i = 0; i < kRepeats * kChains; i += 2) issue<F>(chain[i % kChains], chain[i % kChains + 1], a, b);
  }
  Word digest = 0;
#pragma unroll
  for (int i = 0; i < kChains; ++i) digest ^= chain[i];
  if (barrier_any(digest == params.b)) sink = digest;
  if (params.slot >= 0 && thread_index() == 0) elapsed[params.slot] = cycles() - start;
}

namespace {

template <std::size_t... F>
int launch_family(Family family, int blocks, int rounds, int slot, Stream stream, std::index_sequence<F...>) {
  constexpr std::array kernels{issue_only<static_cast<Family>(F)>...};
  return launch(kernels[index_of(family)], blocks, kThreads, stream, Params{0x3b003b00U, 0x2c002c00U, rounds, slot});
}

constexpr auto kAllFamilies = std::make_index_sequence<kCount<Family>>();

}  // namespace

int measure(PerFamily& per_clock) {
  constexpr int kRounds = 2;
  std::array<Word, kCount<Family> * kTrials> clocks{};
  cudaStream_t stream = nullptr;
  int error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (error != 0) return error;
  for (int slot = 0; slot < std::ssize(clocks) && error == 0; ++slot) {
    error = launch_family(static_cast<Family>(slot / kTrials), 1, kRounds, slot, stream, kAllFamilies);
  }
  if (error == 0) {
    error = cudaMemcpyFromSymbolAsync(clocks.data(), elapsed, sizeof clocks, 0, cudaMemcpyDeviceToHost, stream);
  }
  if (error == 0) error = cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);

  // A cold instruction cache or another process can only add clocks, so the least is the truest.
  for (std::size_t f = 0; f < kCount<Family> && error == 0; ++f) {
    const Word least = *std::min_element(&clocks[f * kTrials], &clocks[f * kTrials] + kTrials);
    per_clock.values[f] = block_operations(static_cast<Family>(f), kRounds) / least;
  }
  return error;
}

int saturate(Family family, int blocks, int rounds, Stream stream, double& operations) {
  operations = blocks * block_operations(family, rounds);
  return launch_family(family, blocks, rounds, -1, stream, kAllFamilies);
}

int check_kernel_image() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, issue_only<Family::ffma>);
}

}  // namespace cmpshim::probe
