#include "interpose/services.hpp"

#include "interpose/driver/cards.hpp"
#include "kernels/candidates.hpp"
#include "kernels/device/cuda_device.hpp"
#include "kernels/device/runtime.hpp"

namespace cmpshim {
namespace {

CudaSetup cuda_setup() {
  CudaSetup setup;
  cudaDriverGetVersion(&setup.driver);
  if (const int error = cudaGetDeviceCount(&setup.gpus))
    return {0, cuda_error_text(error), error == cudaErrorInsufficientDriver, setup.driver};
  return setup;
}

Gpu probe_card(int ordinal) {
  Gpu gpu{{"unknown", ordinal}, {}, {}};
  try {
    check(cudaSetDevice(ordinal));
    gpu.info = current_device_info();
    if (gpu.info.compute_capability < 75) throw DeviceError("its compute capability is below 7.5");
    gpu.rates = open_current_device(Loading::on_first_use)->measured_rates();
  } catch (const DeviceError& error) {
    gpu.fault = error.what();
  }
  return gpu;
}

SelfTest repeat_self_test(const Config& config, int ordinal) {
  try {
    return driver::self_test_of({driver::open_driver()}, config, ordinal, driver::Repeat::yes);
  } catch (const DeviceError& error) {
    return {.cause = error.what()};
  }
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const CoreServices cmpshim_core_services{
    kServicesAbi, all_candidates, cuda_setup, probe_card, repeat_self_test};

}  // namespace cmpshim
