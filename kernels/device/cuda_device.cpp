#include "kernels/device/cuda_device.hpp"

#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include "kernels/device/cuda_tuning_context.hpp"
#include "kernels/device/loading.hpp"
#include "kernels/device/probe.hpp"
#include "kernels/device/runtime.hpp"

namespace cmpshim {
namespace {

bool may_be_capturing(Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusActive;
  return cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &status) != cudaSuccess ||
         status != cudaStreamCaptureStatusNone;
}

/// Compiling all of them from PTX would take minutes, so such a build is left to load each at its launch. So is the
/// rest after a failure.
void load_kernels() {
  for (const void* kernel : registered_kernels()) {
    cudaFuncAttributes attributes{};
    if (cudaFuncGetAttributes(&attributes, kernel) != cudaSuccess) return;
    if (attributes.binaryVersion / 10 != attributes.ptxVersion / 10) return;
  }
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(DeviceInfo info) : info_(std::move(info)) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }

  Rates measured_rates() override {
    if (!rates_) rates_ = measure();
    return *rates_;
  }

  std::unique_ptr<TuningContext> open_tuning_context(const Call& call) override {
    return may_be_capturing(info_of(call).stream) ? nullptr : open_cuda_tuning_context(call, pool_, tuning_);
  }

  /// Not in a capture: there an allocation would become part of the application's graph.
  std::shared_ptr<void> take_scratch(std::size_t bytes, Stream stream) override {
    return may_be_capturing(stream) ? nullptr : pool_.take(bytes, static_cast<cudaStream_t>(stream));
  }

  [[nodiscard]] std::string describe_error(int launch_result) const override { return cuda_error_text(launch_result); }

  void begin_range(const char* name) override {
    nvtxEventAttributes_t range{NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    range.messageType = NVTX_MESSAGE_TYPE_ASCII;
    range.message.ascii = name;
    nvtxDomainRangePushEx(domain_, &range);
  }

  void end_range() override { nvtxDomainRangePop(domain_); }

 private:
  [[nodiscard]] double attribute(cudaDeviceAttr which) const {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, info_.ordinal));
    return value;
  }

  [[nodiscard]] Rates measure() const {
    const RelaxedCapture relaxed;
    PerFamily per_clock;
    check(probe::measure(per_clock));
    Rates rates{per_clock, throttled_families(per_clock), 0, info_.sms, info_.compute_capability};
    const double hertz = 1e3 * attribute(cudaDevAttrClockRate);
    for (double& rate : rates.per_sm.values) rate *= hertz;
    rates.bytes_per_second =
        2e3 * attribute(cudaDevAttrMemoryClockRate) * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
    return rates;
  }

  DeviceInfo info_;
  ScratchPool pool_{info_.ordinal};
  std::optional<Rates> rates_;
  std::atomic_flag tuning_;
  nvtxDomainHandle_t domain_ = nvtxDomainCreateA("cmpshim");
};

}  // namespace

int current_device() {
  int ordinal = -1;
  return cudaGetDevice(&ordinal) == cudaSuccess ? ordinal : -1;
}

int device_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::size_t free_bytes() {
  const RelaxedCapture relaxed;
  std::size_t free = 0;
  std::size_t total = 0;
  return cudaMemGetInfo(&free, &total) == cudaSuccess ? free : 0;
}

Context current_context() {
  const int ordinal = current_device();
  static auto* const get_id = [] {
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void* function = driver == nullptr ? nullptr : dlsym(driver, "cuCtxGetId");
    if (function == nullptr) dlerror();
    return reinterpret_cast<int (*)(void* context, unsigned long long* id)>(function);
  }();
  unsigned long long id = 0;
  // A thread has no context until it first needs one.
  if (get_id != nullptr && get_id(nullptr, &id) != 0 && cudaSetDevice(ordinal) == cudaSuccess) get_id(nullptr, &id);
  return {ordinal, id};
}

DeviceInfo current_device_info() {
  int ordinal = 0;
  check(cudaGetDevice(&ordinal));
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal));
  return {properties.name, ordinal, 10 * properties.major + properties.minor, properties.multiProcessorCount};
}

std::unique_ptr<Device> open_current_device(Loading loading) {
  const RelaxedCapture relaxed;
  DeviceInfo info = current_device_info();
  if (const int error = probe::check_kernel_image(); error != 0) {
    throw DeviceError(info.name + " (sm_" + std::to_string(info.compute_capability) + "): " + cuda_error_text(error));
  }
  if (loading == Loading::at_once) load_kernels();
  return std::make_unique<CudaDevice>(std::move(info));
}

}  // namespace cmpshim
