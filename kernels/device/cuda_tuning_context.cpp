#include "kernels/device/cuda_tuning_context.hpp"

#include <cmath>
#include <utility>

#include "kernels/device/runtime.hpp"
#include "kernels/device/verification.hpp"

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

using BusyFlag = std::unique_ptr<std::atomic_flag, decltype([](std::atomic_flag* flag) { flag->clear(); })>;

class CudaTuningContext final : public TuningContext {
 public:
  CudaTuningContext(const Call& call, ScratchPool& pool, BusyFlag busy)
      : busy_(std::move(busy)),
        call_(call),
        trial_(call),
        pool_(pool),
        stream_(static_cast<cudaStream_t>(info_of(call).stream)) {
    check(find_verification_results(results_));
  }

  CudaTuningContext(const CudaTuningContext&) = delete;
  CudaTuningContext& operator=(const CudaTuningContext&) = delete;

  /// Waiting for the stream hands the scratch back to the driver now.
  ~CudaTuningContext() override {
    if (std::exchange(scratch_, nullptr) != nullptr) cudaStreamSynchronize(stream_);
  }

  /// An event, unlike a query of the stream, also covers what it shares with the default stream.
  bool has_caught_up() override {
    if (!std::exchange(marked_, true)) check(cudaEventRecord(start_.get(), stream_));
    const cudaError_t state = cudaEventQuery(start_.get());
    if (state != cudaErrorNotReady) check(state);
    return state == cudaSuccess;
  }

  bool has_ordinary_data() override {
    check(cudaMemsetAsync(&results_->seen, 0, sizeof results_->seen, stream_));
    check(reference_.scan(call_, results_));
    return download(&results_->seen, 1).front() == (kNonzeroInFirst | kNonzeroInSecond);
  }

  std::optional<Call> prepare_trial(const Call& part) override {
    call_ = trial_ = part;
    if (is_repeatable(call_)) return trial_;
    scratch_ = nullptr;
    scratch_ = pool_.take(reference_.trial_bytes(call_), stream_);
    if (scratch_ == nullptr) return std::nullopt;
    check(reference_.redirect(trial_, scratch_.get()));
    return trial_;
  }

  std::vector<Expected> expected() override {
    check(reference_.terms(call_, results_));
    std::vector<Expected> expected;
    for (const ReferenceSums& terms : download(results_->terms, kSamples)) {
      expected.push_back({finished(call_, terms.sum), terms.magnitudes, std::sqrt(terms.squares)});
    }
    return expected;
  }

  std::optional<std::vector<float>> observe(const std::function<bool()>& run) override {
    check(reference_.samples(call_, trial_, nullptr));
    if (!run()) return std::nullopt;
    check(reference_.samples(trial_, trial_, results_));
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

  void hold(double seconds) override {
    constexpr double kFastestClock = 2e9;
    check(hold_stream(static_cast<std::int64_t>(seconds * kFastestClock), stream_));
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
  Call call_;
  Call trial_;
  Reference reference_ = reference_for(call_);
  ScratchPool& pool_;
  cudaStream_t stream_;
  Verification* results_ = nullptr;
  bool marked_ = false;
  Event start_ = make_event();
  Event stop_ = make_event();
  std::shared_ptr<void> scratch_;
};

}  // namespace

std::unique_ptr<TuningContext> open_cuda_tuning_context(const Call& call, ScratchPool& pool, std::atomic_flag& busy) {
  if (busy.test_and_set()) return nullptr;
  return std::make_unique<CudaTuningContext>(call, pool, BusyFlag(&busy));
}

}  // namespace cmpshim
