#include "interpose/process.hpp"

#include <pthread.h>

#include <bit>
#include <cstdlib>

#include "interpose/driver/loader.hpp"
#include "interpose/passthrough_cache.hpp"
#include "kernels/candidates.hpp"
#include "kernels/device/cuda_device.hpp"

namespace cmpshim {
namespace {

/// A call that is still inside by then is waiting for the GPU or an interpreter, and perhaps for ever.
constexpr double kLongestWaitAtExit = 2;

std::atomic<Process*> instance = nullptr;
std::atomic<bool> standing_aside = false;
std::mutex making;

std::atomic<int> devices = 0;  ///< 0 until one is open
constinit thread_local PassthroughCache passthroughs;

/// The return address stands for the kind of caller.
std::uint64_t passthrough_hash(const InterceptedCall& intercepted, std::uint64_t fast_hash, int device) {
  return mixed(mixed(mixed(fast_hash, device), index_of(intercepted.copy)),
               reinterpret_cast<std::uintptr_t>(intercepted.caller)) |
         1;
}

/// Threads that no longer exist may hold the parent's locks, so the child never touches its Process.
void start_child() {
  instance = nullptr;
  if (Process::has_had_a_call() || !making.try_lock()) {
    standing_aside = true;
  } else {
    making.unlock();
  }
}

// From the time of loading, since a fork can also come while the Process is being made.
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, start_child);

void finish() {
  Process* process = instance;
  if (standing_aside.exchange(true) || process == nullptr) return;
  Session& session = process->session();
  session.shutdown.close(kLongestWaitAtExit);
  try {
    process->status().finish();
    session.report.write(session.config, session.log);
  } catch (const std::exception& error) {
    session.log.warn_of(error);
  }
}

}  // namespace

Process::Process() : session_(load_config(secure_getenv), all_candidates()) {}

Process* Process::get() noexcept {
  if (standing_aside.load(std::memory_order_relaxed)) return nullptr;
  Process* process = instance.load(std::memory_order_acquire);
  return process != nullptr ? process : make();
}

[[gnu::cold, gnu::noinline]] Process* Process::make() noexcept {
  const std::lock_guard lock(making);
  if (instance != nullptr || standing_aside) return instance;
  try {
    instance = new Process;
    std::atexit(finish);
  } catch (const std::exception& error) {
    standing_aside = true;
    Log(LogLevel::warn).warn_of(error);
  }
  return instance;
}

driver::Loader* Process::loader() noexcept {
  const driver::Api* api = driver::hooked_driver();
  if (loader_ != nullptr || api == nullptr || loader_failed_ || !session_.config.rewrites()) return loader_;
  try {
    auto made = std::make_unique<driver::Loader>(*api, session_.config, session_.log);
    driver::Loader* known = nullptr;
    return loader_.compare_exchange_strong(known, made.get()) ? made.release() : known;
  } catch (const std::exception& error) {
    loader_failed_ = true;
    session_.log.warn_of(error);
    return nullptr;
  }
}

Process::DeviceSlot& Process::current_slot() {
  const int ordinal = current_device();
  return slots_[ordinal >= 0 && ordinal < kMostDevices ? ordinal : kMostDevices];
}

bool Process::passes_through(const InterceptedCall& intercepted, Op op, std::uint64_t fast_hash) {
  const int count = devices.load(std::memory_order_relaxed);
  if (fast_hash == 0 || count == 0) return false;
  const LeftToVendor* left =
      passthroughs.find(passthrough_hash(intercepted, fast_hash, count == 1 ? 0 : current_device()));
  if (left != nullptr) session_.report.count(op, {nullptr, left->reason}, left->problem);
  return left != nullptr;
}

void Process::add_passthrough(const InterceptedCall& intercepted, std::uint64_t fast_hash, int device,
                              LeftToVendor left) {
  passthroughs.add(passthrough_hash(intercepted, fast_hash, device), left);
}

Dispatcher* Process::dispatcher_for(Framework framework, Library (*describe_library)()) {
  note_call();
  DeviceSlot& slot = current_slot();
  Dispatcher* dispatcher = slot.by_library[place_of(framework)].load(std::memory_order_acquire);
  return dispatcher != nullptr ? dispatcher : open_dispatcher(slot, place_of(framework), describe_library);
}

Dispatcher* Process::open_dispatcher(DeviceSlot& slot, std::size_t index,
                                     const std::function<Library()>& describe_library) noexcept {
  // A failure may pass, as a lack of memory does. So it is tried again, ever more rarely.
  if (slot.failed && !std::has_single_bit(++slot.attempts)) return nullptr;
  const ShutdownBarrier::Guard pass(session_.shutdown);
  if (!pass) return nullptr;
  try {
    const Library library = describe_library();
    const std::lock_guard lock(slot.mutex);
    if (slot.device == nullptr) {
      // Again, to come before the handlers that our CUDA runtime has added since. A retry does so only if it succeeds,
      // since a child that is forked during atexit hangs in its exit.
      const bool retry = slot.failed;
      if (!retry) std::atexit(finish);
      slot.device = open_current_device();
      if (retry) std::atexit(finish);
      devices = device_count();
    }
    if (&slot == &slots_.back()) throw DeviceError("the device's number is too high");
    Dispatcher& dispatcher =
        slot.by_version.try_emplace(library.version, session_, *slot.device, library).first->second;
    slot.failed = false;
    slot.by_library[index].store(&dispatcher, std::memory_order_release);
    return &dispatcher;
  } catch (const std::exception& error) {
    slot.failed = true;
    session_.log.warn_of(error);
    return nullptr;
  }
}

}  // namespace cmpshim
