#include "interpose/torch/python.hpp"

#include <dlfcn.h>

#include <chrono>
#include <memory>

#include "kernels/device/scratch_pool.hpp"

namespace cmpshim::torch {
namespace {

using Clock = std::chrono::steady_clock;

/// The package reached us through ctypes, which needs these to be global too.
template <class Function>
Function* python_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

/// All are of the stable ABI.
struct Interpreter {
  void* (*this_threads_state)() = python_function<void*()>("PyGILState_GetThisThreadState");
  int (*lock)() = python_function<int()>("PyGILState_Ensure");
  void (*unlock)(int) = python_function<void(int)>("PyGILState_Release");
  PythonObject (*call)(PythonObject, const char*,
                       ...) = python_function<PythonObject(PythonObject, const char*, ...)>("PyObject_CallFunction");
  PythonObject (*item)(PythonObject,
                       const char*) = python_function<PythonObject(PythonObject, const char*)>("PyDict_GetItemString");
  void* (*as_pointer)(PythonObject) = python_function<void*(PythonObject)>("PyLong_AsVoidPtr");
  long long (*as_number)(PythonObject) = python_function<long long(PythonObject)>("PyLong_AsLongLong");
  void (*drop)(PythonObject) = python_function<void(PythonObject)>("Py_DecRef");
  void (*clear_error)() = python_function<void()>("PyErr_Clear");
};

struct SharedCache {
  Interpreter python;
  AllocatorFunctions functions;
  Clock::time_point next_try{};  ///< under the interpreter's lock

  /// Null after an error.
  template <class... Arguments>
  auto call(PythonObject function, const char* format, Arguments... arguments) const {
    PythonObject result = python.call(function, format, arguments...);
    if (result == nullptr) python.clear_error();
    return std::unique_ptr<void, void (*)(PythonObject)>(result, python.drop);
  }

  /// 0 before PyTorch has used the GPU, and for an allocator that keeps no statistics.
  [[nodiscard]] long long cached_bytes(int device) const {
    const auto stats = call(functions.memory_stats, "(i)", device);
    const auto current = [&](const char* name) {
      PythonObject found = stats.get();
      for (const char* key : {name, "all", "current"}) found = found == nullptr ? nullptr : python.item(found, key);
      return found == nullptr ? 0 : python.as_number(found);
    };
    return current("reserved_bytes") - current("allocated_bytes");
  }

  void* allocate(std::size_t bytes, Stream stream) {
    const int device = current_device();
    if (Clock::now() < next_try || cached_bytes(device) < static_cast<long long>(bytes)) return nullptr;
    // Each stream has a cache of its own, and a library beside PyTorch may be calling on any.
    const auto own_stream = call(functions.current_stream, "(i)", device);
    if (own_stream == nullptr || python.as_pointer(own_stream.get()) != stream) return nullptr;
    const auto memory = call(functions.allocate, "(KO)", static_cast<unsigned long long>(bytes), own_stream.get());
    if (memory != nullptr) return python.as_pointer(memory.get());
    // The cache is in pieces that are too small, and PyTorch has waited for the whole device to find that out.
    next_try = Clock::now() + std::chrono::seconds(10);
    return nullptr;
  }
};

/// Set once, and never destroyed.
SharedCache* shared_cache = nullptr;

void* allocate_from_cache(std::size_t bytes, Stream stream) {
  const Interpreter& python = shared_cache->python;
  // An extension may hold the interpreter's lock while it waits for a thread of its own.
  if (python.this_threads_state() == nullptr) return nullptr;
  const int held = python.lock();
  void* memory = shared_cache->allocate(bytes, stream);
  python.unlock(held);
  return memory;
}

void release_to_cache(void* memory) {
  const int held = shared_cache->python.lock();
  shared_cache->call(shared_cache->functions.release, "(K)", reinterpret_cast<unsigned long long>(memory));
  shared_cache->python.unlock(held);
}

}  // namespace

void share_allocator(const AllocatorFunctions& functions) {
  static constexpr CachingAllocator kAllocator{allocate_from_cache, release_to_cache};
  static SharedCache cache{};
  cache.functions = functions;
  shared_cache = &cache;
  if (cache.python.lock != nullptr) application_allocator = &kAllocator;
}

void stop_sharing_allocator() { application_allocator = nullptr; }

void interrupt_python() {
  if (auto* interrupt = python_function<void()>("PyErr_SetInterrupt")) interrupt();
}

}  // namespace cmpshim::torch
