// The ways to run a call: our kernels, and the vendor's routine.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shim/call/call.hpp"

namespace cmpshim {

/// The largest worst-case error factor that `balanced` admits.
inline constexpr double kBalancedErrorFactor = 0x1p-5;

/// Device memory that a kernel may use until its work on the stream is done.
struct Scratch {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// The functions are called only with a call that the candidate `is_for`.
struct Candidate {
  std::string name;
  Op op{};
  DType dtype = DType::f32;
  Precision precision = Precision::exact;  ///< the strictest level that admits it
  FamilySet needs;                         ///< the instructions that do the bulk of its work

  bool (*supports)(const Call&) = nullptr;
  /// c, such that each output is within c * sum|a*b| plus one ulp, for any input.
  double (*error_factor)(const Call&) = nullptr;
  Work (*work)(const Call&, Sms) = nullptr;
  /// Queues the call on its stream. After a result other than 0 another candidate starts again, perhaps from an output
  /// that is also an input. So whatever can fail, such as a kernel's first launch, must come before that is written.
  /// A later launch of the same kernel fails only with the context or the capture, and then the vendor's does too.
  int (*launch)(const Call&, Scratch) = nullptr;

  /// Set, in place of the functions, for the vendor's routine in one of its fp16-accumulate modes.
  std::optional<VendorMath> vendor_math;

  /// Set for a kernel that needs scratch: the bytes that it would use of `limit`, or 0 if that is too little.
  std::size_t (*scratch)(const Call&, std::size_t limit) = nullptr;

  double typical_factor = 1;  ///< by which it may exceed its level's typical bound

  /// A table's file name hashes the candidates of generation 0 alone. Later ones join the tables that users have.
  int generation = 0;

  int part = 0;  ///< as in CallInfo; `all_candidates` sets it

  [[nodiscard]] bool is_ours() const { return !vendor_math; }
  [[nodiscard]] bool is_for(const CallInfo& call) const {
    return op == call.op && part == call.part && dtype == call.input;
  }
};

/// Where a `const Candidate*` is null, it stands for the vendor's routine just as the application called it.
inline std::string_view name_of(const Candidate* candidate) {
  return candidate != nullptr ? std::string_view(candidate->name) : "vendor";
}

inline bool is_ours(const Candidate* candidate) { return candidate != nullptr && candidate->is_ours(); }
inline bool needs_scratch(const Candidate* candidate) { return candidate != nullptr && candidate->scratch != nullptr; }

const Candidate* find_candidate(std::span<const Candidate> candidates, std::string_view name);

inline std::vector<Candidate> of_generation(int generation, std::vector<Candidate> candidates) {
  for (Candidate& candidate : candidates) candidate.generation = generation;
  return candidates;
}

/// Adds the vendor's fp16-accumulate modes for an operation.
void add_vendor_modes(std::vector<Candidate>& candidates, Op op);

/// Runs the vendor's routine on the intercepted call, or on a copy with another output or VendorMath, and returns the
/// vendor's status. It refers to a callable without owning it, so making one never allocates.
///
/// The callable may have `void* allocate(bytes)`: memory from the caller's own allocator, or null, until the next one.
class Vendor {
 public:
  template <class F>
  explicit Vendor(const F* function)
      : function_(function),
        invoke_([](const void* f, const Call& call) { return (*static_cast<const F*>(f))(call); }) {
    if constexpr (requires { &F::allocate; }) {
      allocate_ = [](const void* f, std::size_t bytes) { return static_cast<const F*>(f)->allocate(bytes); };
    }
  }

  int operator()(const Call& call) const { return invoke_(function_, call); }

  [[nodiscard]] bool has_allocator() const { return allocate_ != nullptr; }
  [[nodiscard]] void* allocate(std::size_t bytes) const { return allocate_(function_, bytes); }

 private:
  const void* function_;
  void* (*allocate_)(const void*, std::size_t) = nullptr;
  int (*invoke_)(const void*, const Call&);
};

/// Returns 0 on success, else a CUDA error for our kernel or the vendor's status.
inline int run(const Candidate* candidate, const Call& call, Vendor vendor, Scratch scratch = {}) {
  if (candidate == nullptr) return vendor(call);
  return candidate->vendor_math ? vendor(with_vendor_math(call, *candidate->vendor_math).value())
                                : candidate->launch(call, scratch);
}

}  // namespace cmpshim
