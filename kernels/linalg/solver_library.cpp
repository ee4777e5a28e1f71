#include "kernels/linalg/solver_library.hpp"

#include <cusolverDn.h>

#include <map>
#include <mutex>

#include "kernels/device/cuda_device.hpp"
#include "kernels/device/runtime.hpp"
#include "kernels/device/vendor_library.hpp"

namespace cmpshim {
namespace {

/// Null if there is none.
void* cusolver() {
  static void* const library = [] {
    void* found = find_vendor_library({"libcusolver.so.12", "libcusolver.so.11", "cusolver"});
    dlerror();
    return found;
  }();
  return library;
}

template <class Function>
Function* find(const char* name) {
  void* address = cusolver() == nullptr ? nullptr : dlsym(cusolver(), name);
  if (address == nullptr) dlerror();
  return reinterpret_cast<Function*>(address);
}

#define CMPSHIM_CUSOLVER(function) find<decltype(function)>(#function)

// The 64-bit driver came with cuSOLVER 11.7.1, so older headers lack it.
using SyevSize = cusolverStatus_t(cusolverDnHandle_t, cusolverDnParams_t, cusolverEigMode_t, cublasFillMode_t,
                                  std::int64_t, cudaDataType, const void*, std::int64_t, cudaDataType, const void*,
                                  cudaDataType, std::size_t*, std::size_t*, std::int64_t);
using Syev = cusolverStatus_t(cusolverDnHandle_t, cusolverDnParams_t, cusolverEigMode_t, cublasFillMode_t, std::int64_t,
                              cudaDataType, void*, std::int64_t, cudaDataType, void*, cudaDataType, void*, std::size_t,
                              void*, std::size_t, int*, std::int64_t);
#if CUSOLVER_VERSION >= 11701
static_assert(std::is_same_v<SyevSize, decltype(cusolverDnXsyevBatched_bufferSize)> &&
              std::is_same_v<Syev, decltype(cusolverDnXsyevBatched)>);
#endif

/// One context's handle. It holds a stream, so threads take turns. It is never destroyed: no CUDA call may be made at
/// exit.
class Solver {
 public:
  /// Returns what `f` gives for the current device's solver, or `otherwise` if that cannot be made.
  template <class Result, class F>
  static Result with(Result otherwise, F f) {
    static std::mutex mutex;
    static auto& solvers = *new std::map<Context, Solver>;
    std::unique_lock all(mutex);
    Solver& solver = solvers[current_context()];
    all.unlock();
    const std::lock_guard one(solver.mutex_);
    return solver.open() ? f(solver) : otherwise;
  }

  std::optional<std::size_t> work_bytes(EighDriver driver, const EighCall& c) {
    if (driver == EighDriver::syev) {
      std::size_t bytes = 0;
      std::size_t on_host = 0;
      static auto* const size = find<SyevSize>("cusolverDnXsyevBatched_bufferSize");
      const auto status = size(handle_, params_, mode_of(c), kLower, c.n, matrix_type(c), c.vectors, c.n, value_type(c),
                               c.values, matrix_type(c), &bytes, &on_host, c.batch);
      host_work_.resize(std::max(host_work_.size(), status == CUSOLVER_STATUS_SUCCESS ? on_host : 0));
      return status == CUSOLVER_STATUS_SUCCESS ? std::optional(bytes) : std::nullopt;
    }
    int elements = -1;
    const auto status =
        with_jacobi(c, [&]<class Element, class Real>(auto* size, auto* /*solve*/, Element* a, Real* w) {
          return size(handle_, mode_of(c), kLower, c.n, a, c.n, w, &elements, jacobi_, c.batch);
        });
    return status == CUSOLVER_STATUS_SUCCESS && elements >= 0
               ? std::optional(std::size_t{1} * elements * size_of(c.type))
               : std::nullopt;
  }

  int run(EighDriver driver, const EighCall& c, Scratch work) {
    static auto* const set_stream = CMPSHIM_CUSOLVER(cusolverDnSetStream);
    auto* const stream = static_cast<cudaStream_t>(c.stream);
    const std::optional<std::size_t> bytes = work_bytes(driver, c);
    if (!bytes || *bytes > work.bytes || set_stream(handle_, stream) != CUSOLVER_STATUS_SUCCESS)
      return cudaErrorInvalidValue;
    cusolverStatus_t status = CUSOLVER_STATUS_SUCCESS;
    if (driver == EighDriver::syev) {
      // cuSOLVER 11.7.1 gives wrong complex eigenvectors from a work space that is not zero.
      if (const int error = cudaMemsetAsync(work.data, 0, *bytes, stream)) return error;
      static auto* const solve = find<Syev>("cusolverDnXsyevBatched");
      status = solve(handle_, params_, mode_of(c), kLower, c.n, matrix_type(c), c.vectors, c.n, value_type(c), c.values,
                     matrix_type(c), work.data, *bytes, host_work_.data(), host_work_.size(), c.faults, c.batch);
    } else {
      status = with_jacobi(c, [&]<class Element, class Real>(auto* /*size*/, auto* solve, Element* a, Real* w) {
        return solve(handle_, mode_of(c), kLower, c.n, a, c.n, w, static_cast<Element*>(work.data),
                     *bytes / sizeof(Element), c.faults, jacobi_, c.batch);
      });
    }
    return status == CUSOLVER_STATUS_SUCCESS ? cudaSuccess : cudaErrorLaunchFailure;
  }

 private:
  static constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;

  static cusolverEigMode_t mode_of(const EighCall& c) {
    return c.wants_vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
  }
  static cudaDataType value_type(const EighCall& c) { return c.is_double() ? CUDA_R_64F : CUDA_R_32F; }
  static cudaDataType matrix_type(const EighCall& c) {
    return !c.is_complex() ? value_type(c) : c.is_double() ? CUDA_C_64F : CUDA_C_32F;
  }

  template <class F>
  static cusolverStatus_t with_jacobi(const EighCall& c, F f) {
#define CMPSHIM_JACOBI(function, Element, Real)                                                            \
  f(CMPSHIM_CUSOLVER(function##_bufferSize), CMPSHIM_CUSOLVER(function), static_cast<Element*>(c.vectors), \
    static_cast<Real*>(c.values))
    if (c.type == DType::f32) return CMPSHIM_JACOBI(cusolverDnSsyevjBatched, float, float);
    if (c.type == DType::f64) return CMPSHIM_JACOBI(cusolverDnDsyevjBatched, double, double);
    if (c.type == DType::c64) return CMPSHIM_JACOBI(cusolverDnCheevjBatched, cuComplex, float);
    return CMPSHIM_JACOBI(cusolverDnZheevjBatched, cuDoubleComplex, double);
#undef CMPSHIM_JACOBI
  }

  bool open() {
    const auto made = [](auto* create, auto& object) {
      if (object == nullptr && create(&object) != CUSOLVER_STATUS_SUCCESS) object = nullptr;
      return object != nullptr;
    };
    const RelaxedCapture relaxed;
    return jacobi_ != nullptr || (made(CMPSHIM_CUSOLVER(cusolverDnCreate), handle_) &&
                                  made(CMPSHIM_CUSOLVER(cusolverDnCreateParams), params_) &&
                                  made(CMPSHIM_CUSOLVER(cusolverDnCreateSyevjInfo), jacobi_));
  }

  std::mutex mutex_;
  cusolverDnHandle_t handle_ = nullptr;
  cusolverDnParams_t params_ = nullptr;
  syevjInfo_t jacobi_ = nullptr;
  std::vector<char> host_work_;
};

}  // namespace

bool has_driver(EighDriver driver) {
  static const bool has_syev = find<Syev>("cusolverDnXsyevBatched") != nullptr;
  static const bool has_syevj = CMPSHIM_CUSOLVER(cusolverDnZheevjBatched) != nullptr;
  return driver == EighDriver::syev ? has_syev : has_syevj;
}

std::optional<std::size_t> driver_work_bytes(EighDriver driver, const EighCall& call) {
  return Solver::with(std::optional<std::size_t>(), [&](Solver& solver) { return solver.work_bytes(driver, call); });
}

int run_driver(EighDriver driver, const EighCall& call, Scratch work) {
  return Solver::with(int{cudaErrorInitializationError},
                      [&](Solver& solver) { return solver.run(driver, call, work); });
}

}  // namespace cmpshim
