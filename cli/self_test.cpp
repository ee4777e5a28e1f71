// `cmpshim self-test`: runs kernels as they were compiled and as they are rewritten, and compares the results.
#include "cli/commands.hpp"
#include "cli/gpus.hpp"
#include "cli/rewriting.hpp"
#include "cli/self_test_kernels.h"
#include "interpose/driver/api.hpp"
#include "rewrite/image.hpp"

namespace cmpshim::cli {
namespace {

using driver::find;

constexpr std::array kSelfTestNames{"witness", "tile", "branches", "dot_products"};
constexpr unsigned kSelfTestThreads = 1U << 17;

/// What it takes from the driver is freed by the process's end.
struct SelfTestRunner : driver::Api {
  CMPSHIM_DRIVER_FUNCTION(cuInit);
  CMPSHIM_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain);
  CMPSHIM_DRIVER_FUNCTION(cuCtxSetCurrent);
  CMPSHIM_DRIVER_FUNCTION(cuMemAlloc);
  CMPSHIM_DRIVER_FUNCTION(cuMemcpyHtoD);
  CMPSHIM_DRIVER_FUNCTION(cuMemcpyDtoH);
  CMPSHIM_DRIVER_FUNCTION(cuModuleLoadData);
  CMPSHIM_DRIVER_FUNCTION(cuModuleGetFunction);
  CMPSHIM_DRIVER_FUNCTION(cuLaunchKernel);
  std::array<CUdeviceptr, 3> arrays{};

  void open(CUdevice device) {
    CUcontext context = nullptr;
    check(cuDevicePrimaryCtxRetain(&context, device));
    check(cuCtxSetCurrent(context));
    std::uint64_t state = 0;
    for (CUdeviceptr& array : arrays) {
      std::vector<float> numbers(kSelfTestThreads);
      for (float& number : numbers) number = static_cast<float>(static_cast<int>((state = mixed(state, 1)) >> 57) - 64);
      check(cuMemAlloc(&array, sizeof(float) * numbers.size()));
      check(cuMemcpyHtoD(array, numbers.data(), sizeof(float) * numbers.size()));
    }
  }

  /// The bits of each kernel's results. A wrong stall shows when a warp has its scheduler to itself, and a missing
  /// wait when it has not. So each runs as one warp, and on the whole card.
  std::vector<std::vector<std::uint32_t>> results_of(const void* image) {
    CUmodule module = nullptr;
    check(cuModuleLoadData(&module, image));
    std::vector<std::vector<std::uint32_t>> results;
    for (const char* name : kSelfTestNames) {
      CUfunction kernel = nullptr;
      check(cuModuleGetFunction(&kernel, module, name));
      std::vector<std::uint32_t>& bits = results.emplace_back();
      for (const auto& [blocks, threads] : {std::pair(1U, 32U), std::pair(kSelfTestThreads / 1024, 1024U)}) {
        std::array<void*, 3> parameters{&arrays[0], &arrays[1], &arrays[2]};
        check(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, nullptr, parameters.data(), nullptr));
        const std::size_t count = std::size_t{blocks} * threads;
        bits.resize(bits.size() + count);
        check(cuMemcpyDtoH(&bits[bits.size() - count], arrays[2], sizeof(float) * count));
      }
    }
    return results;
  }
};

void compare_with_stock(SelfTestRunner& runner, const rewrite::Target& target, SelfTest& found) {
  const rewrite::Bytes image(reinterpret_cast<const char*>(kSelfTestKernels), sizeof kSelfTestKernels);
  const auto stock = runner.results_of(image.data());
  found.result = SelfTest::Result::failed;
  const rewrite::Rewritten rewritten = rewrite::ImagePlan(image, {&target, 1}).carry_out({}, nullptr);
  if (!rewritten.image || rewritten.counts.skipped != RewriteCounts().skipped)
    throw DeviceError("its kernels could not be rewritten");
  const auto ours = runner.results_of(rewritten.image->data());
  for (std::size_t kernel = 0; kernel < kSelfTestNames.size(); ++kernel) {
    const bool must_differ = kernel == 0 && target.replacements.ffma;
    if ((ours[kernel] != stock[kernel]) == must_differ) continue;
    throw DeviceError(must_differ ? "the rewritten code is not what ran"
                                  : fmt::format("the kernel \"{}\" gave another result", kSelfTestNames[kernel]));
  }
  found.result = SelfTest::Result::passed;
}

SelfTest test_card(const Config& config, int ordinal) {
  SelfTest found;
  try {
    SelfTestRunner runner{{driver::open_driver()}};
    runner.check(runner.cuInit(0));
    const int architecture = runner.architecture(ordinal);
    found.throttled = (config.assume_card ? published_rates(*config.assume_card) : usable_gpu(ordinal).rates).throttled;
    const rewrite::Target target{architecture, replacements_for(found.throttled, Precision::balanced)};
    if (!target.replacements.any() || !rewrite::is_known_architecture(architecture))
      return {SelfTest::Result::not_needed, found.throttled};
    runner.open(ordinal);
    compare_with_stock(runner, target, found);
  } catch (const std::runtime_error& error) {
    found.cause = error.what();
  }
  return found;
}

}  // namespace

int self_test(const Options& options) {
  setenv("CMPSHIM_REWRITE", "off", 1);  // this process may be under the preload too
  const Config config = load_config(std::getenv);
  const SelfTest found = test_card(config, options.device);
  fmt::print("{}\n",
             options.json ? found.json() : fmt::format("Rewriting: {}.", self_test_text(found, config.precision)));
  return found.stands_in_the_way() ? 1 : 0;
}

}  // namespace cmpshim::cli
