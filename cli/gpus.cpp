#include "cli/gpus.hpp"

#include <cuda_runtime_api.h>

#include <cmath>
#include <fstream>

#include "shim/dispatch/dispatcher.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

std::string cuda_release(int number) { return fmt::format("{}.{}", number / 1000, number % 1000 / 10); }

}  // namespace

int count_gpus(std::string& cause) {
  const CudaSetup setup = core().cuda_setup();
  cause = !setup.lacks_driver ? setup.fault
          : setup.driver == 0
              ? "no NVIDIA driver is installed"
              : fmt::format("the driver, {}, is too old for this build with CUDA {}", driver_version(), cuda_version());
  return setup.gpus;
}

Gpu usable_gpu(int ordinal) {
  std::string cause;
  const int count = count_gpus(cause);
  if (count == 0) throw DeviceError("no GPU was found: " + cause);
  if (ordinal >= count) throw DeviceError(fmt::format("there is no GPU {}; the last is {}", ordinal, count - 1));
  Gpu gpu = core().probe(ordinal);
  if (!gpu.fault.empty()) throw DeviceError(fmt::format("GPU {} cannot be used: {}", ordinal, gpu.fault));
  return gpu;
}

std::string fingerprint_start(const Config& config, const Gpu& gpu) {
  return card_fingerprint(SelectionContext(config, {}, gpu.info, [&] { return gpu.rates; }), gpu.info);
}

Json describe_gpu(const Gpu& gpu) {
  const DeviceInfo& info = gpu.info;
  Json json{{"device", info.ordinal},
            {"name", info.name},
            {"compute_capability", fmt::format("{}.{}", info.compute_capability / 10, info.compute_capability % 10)},
            {"sms", info.sms}};
  if (!gpu.fault.empty()) {
    json["fault"] = gpu.fault;
    return json;
  }
  json["throttled"] = describe_throttle(gpu.rates.throttled);
  // The values that one operation of each family computes or converts
  constexpr PerFamily kFlop{{2, 1, 4, 4, 1, 2, 2, 8, 4, 2}};
  for (std::size_t f = 0; f < kCount<Family>; ++f) {
    const double tflops = std::round(gpu.rates.per_sm.values[f] * info.sms * kFlop.values[f] / 1e10) / 100;
    json["rates"][std::string(kNames<Family>[f])] = {{"tflops", tflops}, {"throttled", gpu.rates.throttled[f]}};
  }
  return json;
}

std::string driver_version() {
  const int supported = core().cuda_setup().driver;
  if (supported == 0) return "";
  std::ifstream about("/proc/driver/nvidia/version");
  for (std::string word; about >> word && word != "GCC";) {
    if (std::isdigit(static_cast<unsigned char>(word.front())) != 0 && word.find('.') != std::string::npos)
      return fmt::format("{}, for CUDA {}", word, cuda_release(supported));
  }
  return "for CUDA " + cuda_release(supported);
}

std::string cuda_version() { return cuda_release(CUDART_VERSION); }

}  // namespace cmpshim::cli
