// The part of the CUDA runtime that kernels/device uses, on the host. All work is done at once.
//
// The variable EMULATED_CARD names the card whose rates the probe finds, or with commas, one for each device. Without a
// name, nothing is throttled. Time is counted, not measured: each of our launches takes 10 microseconds, and a stretch
// with none, EMULATED_VENDOR_US. EMULATED_FREE gives the bytes that are free. With EMULATED_CAPTURE,
// every stream says that it is being captured.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>

#include "kernels/device/probe.hpp"
#include "kernels/device/verification.hpp"
#include "shim/hardware/cards.hpp"
#include "shim/util/text.hpp"
#include "tests/emulator/block.hpp"

struct CUevent_st {
  std::int64_t grids = 0;
};

namespace {

constexpr int kClockKilohertz = 1'500'000;

thread_local int chosen_device = 0;

std::vector<std::string> cards() {
  std::vector<std::string> names(1);
  for (const char* c = std::getenv("EMULATED_CARD"); c != nullptr && *c != 0; ++c) {
    if (*c == ',') names.emplace_back();
    if (*c != ',') names.back() += *c;
  }
  return names;
}

template <class T, class Value>
cudaError_t give(T* to, Value value) {
  *to = value;
  return cudaSuccess;
}

}  // namespace

namespace cmpshim {

int find_verification_results(Verification*& results) {
  static Verification storage;
  return give(&results, &storage);
}

int hold_stream(std::int64_t /*clocks*/, Stream /*stream*/) { return 0; }
int probe::check_kernel_image() { return 0; }

int probe::measure(PerFamily& per_clock) {
  per_clock = {{64, 64, 64, 64, 64, 16, 512, 64, 64, 1024}};
  if (const std::string card = cards().at(chosen_device); !card.empty()) {
    const FamilySet throttled = published_rates(parse_name<Card>(card)).throttled;
    for (std::size_t f = 0; f < kCount<Family>; ++f) per_clock.values[f] /= throttled[f] ? 32 : 1;
  }
  return 0;
}

}  // namespace cmpshim

extern "C" int emulated_launches_without_a_stream() { return cmpshim::emulator::launches_without_a_stream; }

cudaError_t cudaGetDevice(int* device) { return give(device, chosen_device); }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, static_cast<int>(cards().size())); }
cudaError_t cudaSetDevice(int device) { return give(&chosen_device, device); }
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
const char* cudaGetErrorString(cudaError_t /*error*/) { return "an emulated error"; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {.name = "Emulator"};
  properties->major = 7;
  properties->minor = 5;
  return give(&properties->multiProcessorCount, 56);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  return give(value, which == cudaDevAttrGlobalMemoryBusWidth ? 1280 : kClockKilohertz);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, const void* /*kernel*/) { return cudaSuccess; }

cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  return give(status,
              std::getenv("EMULATED_CAPTURE") != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
}
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t /*stream*/) {
  std::memset(to, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t /*stream*/) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return give(event, new CUevent_st); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t /*stream*/) {
  return give(&event->grids, cmpshim::emulator::grids());
}
cudaError_t cudaEventQuery(cudaEvent_t /*event*/) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t /*event*/) { return cudaSuccess; }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const char* vendor = std::getenv("EMULATED_VENDOR_US");
  const auto launches = static_cast<float>(end->grids - start->grids);
  return give(milliseconds, 1e-3F * (launches > 0        ? 10 * launches
                                     : vendor == nullptr ? 1
                                                         : std::strtof(vendor, nullptr)));
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* /*properties*/) {
  return give(pool, reinterpret_cast<cudaMemPool_t>(pool));
}
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*which*/, void* /*value*/) {
  return cudaSuccess;
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*which*/, void* /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *total = std::size_t{1} << 32;
  const char* bytes = std::getenv("EMULATED_FREE");
  return give(free, bytes != nullptr ? std::strtoull(bytes, nullptr, 10) : *total);
}

cudaError_t cudaMallocFromPoolAsync(void** memory, std::size_t bytes, cudaMemPool_t /*pool*/, cudaStream_t /*stream*/) {
  return give(memory, std::malloc(bytes));
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t /*stream*/) {
  std::free(memory);
  return cudaSuccess;
}
