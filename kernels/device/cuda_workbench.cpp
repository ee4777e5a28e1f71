#include "kernels/device/cuda_workbench.hpp"

#include <cmath>

#include "kernels/device/inspection.hpp"
#include "kernels/device/runtime.hpp"
#include "shim/verify.hpp"

namespace cmpshim {
namespace {

template <auto Destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    Destroy(handle);
  }
};

using Event = std::unique_ptr<CUevent_st, Destroyer<cudaEventDestroy>>;

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event));
  return Event(event);
}

/// Memory from a pool of our own, in stream order: cudaFree would wait for the whole device, and the default pool
/// belongs to the application.
class Scratch {
 public:
  Scratch(std::size_t bytes, int ordinal, cudaStream_t stream) : stream_(stream) {
    constexpr std::size_t kPoolGranule = std::size_t{32} << 20;
    std::size_t free = 0;
    std::size_t total = 0;
    // Half of what is free stays free, for the vendor and for the application's other threads.
    if (cudaMemGetInfo(&free, &total) != cudaSuccess || std::max(bytes, kPoolGranule) > free / 2) return;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, ordinal};
    cudaMemPool_t pool = nullptr;
    if (cudaMemPoolCreate(&pool, &properties) != cudaSuccess) return;
    pool_.reset(pool);
    if (cudaMallocFromPoolAsync(&data_, bytes, pool, stream) != cudaSuccess) data_ = nullptr;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  ~Scratch() {
    if (data_ == nullptr) return;
    cudaFreeAsync(data_, stream_);
    cudaStreamSynchronize(stream_);
  }

  [[nodiscard]] void* data() const { return data_; }

 private:
  cudaStream_t stream_;
  std::unique_ptr<CUmemPoolHandle_st, Destroyer<cudaMemPoolDestroy>> pool_;
  void* data_ = nullptr;
};

using BusyFlag = std::unique_ptr<std::atomic_flag, decltype([](std::atomic_flag* flag) { flag->clear(); })>;

template <class OpCall>
class CudaWorkbench final : public Workbench {
 public:
  CudaWorkbench(const OpCall& call, int ordinal, BusyFlag busy)
      : busy_(std::move(busy)),
        call_(call),
        trial_(call),
        ordinal_(ordinal),
        stream_(static_cast<cudaStream_t>(call.stream)) {
    check(find_inspection_results(results_));
  }

  bool has_ordinary_data() override {
    check(cudaMemsetAsync(&results_->seen, 0, sizeof results_->seen, stream_));
    check(scan_inputs(call_, results_));
    return download(&results_->seen, 1).front() == (kNonzeroInFirst | kNonzeroInSecond);
  }

  std::optional<Call> prepare_trial() override {
    if (!is_repeatable(call_)) {
      void* data = scratch_.emplace(scratch_bytes(call_), ordinal_, stream_).data();
      if (data == nullptr) return std::nullopt;
      check(redirect_output(trial_, data));
    }
    return trial_;
  }

  std::vector<Expected> expected() override {
    check(compute_terms(call_, results_));
    std::vector<Expected> expected;
    for (const Terms& terms : download(results_->terms, kSamples)) {
      expected.push_back({activated(activation_of(call_), terms.sum), terms.magnitudes, std::sqrt(terms.squares)});
    }
    return expected;
  }

  std::optional<std::vector<float>> observe(const std::function<bool()>& run) override {
    check(reset_samples(call_, trial_));
    if (!run()) return std::nullopt;
    check(read_samples(trial_, results_));
    return download(results_->observed, kSamples);
  }

  double time(const std::function<void()>& run) override {
    check(cudaEventRecord(start_.get(), stream_));
    run();
    check(cudaEventRecord(stop_.get(), stream_));
    check(cudaEventSynchronize(stop_.get()));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
    return milliseconds * 1e-3;
  }

 private:
  template <class T>
  std::vector<T> download(const T* from, std::size_t count) {
    std::vector<T> values(count);
    check(cudaMemcpyAsync(values.data(), from, count * sizeof(T), cudaMemcpyDeviceToHost, stream_));
    check(cudaStreamSynchronize(stream_));
    return values;
  }

  BusyFlag busy_;
  RelaxedCapture relaxed_;
  OpCall call_;
  OpCall trial_;
  int ordinal_;
  cudaStream_t stream_;
  Inspection* results_ = nullptr;
  Event start_ = make_event();
  Event stop_ = make_event();
  std::optional<Scratch> scratch_;
};

}  // namespace

std::unique_ptr<Workbench> open_cuda_workbench(const Call& call, int ordinal, std::atomic_flag& busy) {
  if (busy.test_and_set()) return nullptr;
  BusyFlag held(&busy);
  return std::visit(
      [&]<class OpCall>(const OpCall& typed) -> std::unique_ptr<Workbench> {
        return std::make_unique<CudaWorkbench<OpCall>>(typed, ordinal, std::move(held));
      },
      call);
}

}  // namespace cmpshim
