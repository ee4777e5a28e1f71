// The one process-wide object.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "interpose/callers.hpp"
#include "interpose/core_abi.hpp"
#include "interpose/cudnn/descriptor_tracker.hpp"
#include "shim/dispatch/dispatcher.hpp"
#include "shim/store/status.hpp"

namespace cmpshim {

namespace driver {
class Loader;
}

class Process {
 public:
  /// Made on first use and never destroyed, so that threads can still call during exit. Null where we stand aside:
  /// after exit has begun, in the child of a fork that came after CUDA was in use, or if it could not be made.
  [[gnu::hot]] static Process* get() noexcept;

  /// Where decoding is slow, `fast_hash` is a quicker hash of the call, else 0. If a call with that hash has gone to
  /// the vendor for good, this counts another, and the caller passes it on undecoded. That is safe however rough the
  /// hash: the vendor is right for any call.
  ///
  /// Between two calls of a model the CPU's caches lose our code, so each page that this path touches costs more than
  /// its instructions. Its functions are marked hot, which puts them side by side.
  [[gnu::hot]] bool passes_through(const InterceptedCall& intercepted, Op op, std::uint64_t fast_hash);

  /// The path of any other intercepted call. `decode()` gives an optional Call; `describe_library()` a Library.
  /// `loosest` is the precision that the caller has asked for in the vendor's terms.
  template <class Decode, class DescribeLibrary>
  int intercept(const InterceptedCall& intercepted, Op op, const Decode& decode,
                const DescribeLibrary& describe_library, Vendor vendor, const Acceptance& accepts = {},
                std::uint64_t fast_hash = 0, Precision loosest = Precision::fast) {
    const auto pass_on = [&](Reason reason) {
      session_.report.count(op, {nullptr, reason});
      return intercepted.pass_on();
    };
    note_call();
    const Caller caller = classify_caller(intercepted.caller);
    if (caller == Caller::cublas) return pass_on(Reason::vendor_inside);
    if (session_.config.mode == Mode::vendor) return pass_on(Reason::mode);

    DeviceSlot& slot = current_slot();
    const std::optional<Call> call = decode();
    if (!call) return pass_on(Reason::unknown_call);

    Dispatcher* dispatcher = slot.by_library[index_of(intercepted.copy)].load(std::memory_order_acquire);
    if (dispatcher == nullptr)
      dispatcher = open_dispatcher(slot, index_of(intercepted.copy), [&] { return describe_library(); });
    if (dispatcher == nullptr) return pass_on(Reason::no_device);
    const Outcome outcome =
        dispatcher->dispatch(*call, vendor, {caller == Caller::cusolver ? Precision::exact : loosest}, accepts);
    if (outcome.has_run()) return 0;
    const int status = vendor(*call);
    if (outcome.left.problem != nullptr && fast_hash != 0)
      add_passthrough(intercepted, fast_hash, static_cast<int>(&slot - slots_.data()), outcome.left);
    return status;
  }

  enum class Framework : std::uint8_t { torch, ggml, count };

  /// The current device's dispatcher for a framework's own operations. Null if our kernels cannot run there.
  Dispatcher* dispatcher_for(Framework framework, Library (*describe_library)());

  /// Until it has one, asking for it may load our kernels into the card's memory.
  bool has_dispatcher_for(Framework framework) { return current_slot().by_library[place_of(framework)] != nullptr; }

  /// Null unless kernels are rewritten.
  driver::Loader* loader() noexcept;

  void note_call() {
    if (!has_had_a_call() && !called_.exchange(true)) status_.start();
  }

  /// Other than for a descriptor. Until then, CUDA may not be in use.
  static bool has_had_a_call() { return called_.load(std::memory_order_relaxed); }

  Session& session() { return session_; }
  StatusWriter& status() { return status_; }

  cudnn::DescriptorTracker cudnn_tracker;

 private:
  static constexpr int kMostDevices = 64;

  /// In `by_library`, after each LoadedLibrary.
  static std::size_t place_of(Framework framework) { return kCopyCount + index_of(framework); }

  struct DeviceSlot {
    std::array<std::atomic<Dispatcher*>, kCopyCount + index_of(Framework::count)> by_library{};
    std::atomic<std::uint64_t> attempts = 0;  ///< calls that found no dispatcher
    std::atomic<bool> failed = false;
    std::mutex mutex;
    std::unique_ptr<Device> device;
    std::map<std::string, Dispatcher> by_version;  ///< cuBLAS and cuBLASLt of one version share theirs
  };

  Process();
  static Process* make() noexcept;
  DeviceSlot& current_slot();

  static void add_passthrough(const InterceptedCall& intercepted, std::uint64_t fast_hash, int device,
                              LeftToVendor left);

  Dispatcher* open_dispatcher(DeviceSlot& slot, std::size_t index,
                              const std::function<Library()>& describe_library) noexcept;

  static inline std::atomic<bool> called_ = false;
  Session session_;
  StatusWriter status_{session_.config, session_.report, session_.log};
  std::atomic<driver::Loader*> loader_ = nullptr;
  std::atomic<bool> loader_failed_ = false;
  std::array<DeviceSlot, kMostDevices + 1> slots_;  ///< the last is for calls with no usable device
};

}  // namespace cmpshim
