#include "interpose/process.hpp"

#include <pthread.h>

#include <bit>
#include <cstdlib>

#include "kernels/candidates.hpp"
#include "kernels/device/cuda_device.hpp"

namespace cmpshim {
namespace {

std::atomic<bool> standing_aside = false;

}  // namespace

Process::Process() : session_(load_config(secure_getenv), all_candidates()) {}

Process* Process::get() noexcept {
  static Process* const process = []() -> Process* {
    try {
      static auto* const made = new Process;
      pthread_atfork(nullptr, nullptr, [] { standing_aside = true; });
      std::atexit([] {
        if (standing_aside.exchange(true)) return;
        try {
          made->session_.report.write(made->session_.config, made->session_.log);
        } catch (const std::exception& error) {
          made->session_.log.warn_of(error);
        }
      });
      return made;
    } catch (const std::exception& error) {
      Log(LogLevel::warn).warn_of(error);
      return nullptr;
    }
  }();
  return standing_aside.load(std::memory_order_relaxed) ? nullptr : process;
}

Process::DeviceSlot& Process::current_slot() {
  const int ordinal = current_device();
  return slots_[ordinal >= 0 && ordinal < kMostDevices ? ordinal : kMostDevices];
}

LeftToVendor& Process::shortcut_for(std::uint64_t hash) {
  thread_local std::array<std::pair<std::uint64_t, LeftToVendor>, 256> shortcuts;
  auto& entry = shortcuts[hash >> 56];
  if (entry.first != hash) entry = {hash, {}};
  return entry.second;
}

Dispatcher* Process::torch_dispatcher(Library (*describe_library)()) {
  DeviceSlot& slot = current_slot();
  Dispatcher* dispatcher = slot.by_library[kCopyCount].load(std::memory_order_acquire);
  return dispatcher != nullptr ? dispatcher : open_dispatcher(slot, kCopyCount, describe_library);
}

Dispatcher* Process::open_dispatcher(DeviceSlot& slot, std::size_t index,
                                     const std::function<Library()>& describe_library) noexcept {
  // A failure may pass, as a lack of memory does. So it is tried again, ever more rarely.
  if (slot.failed && !std::has_single_bit(++slot.attempts)) return nullptr;
  try {
    const Library library = describe_library();
    const std::lock_guard lock(slot.mutex);
    if (slot.device == nullptr) slot.device = open_current_device();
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
