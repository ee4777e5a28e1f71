// What the candidates of operations that are bound by memory have in common. They compute in fp32, without FFMA.
#pragma once

#include "kernels/core/accounting.cuh"

namespace cmpshim {

/// For kernels whose error is not bounded by a factor of their terms' magnitudes.
inline double no_error_factor(const Call& /*call*/) { return INFINITY; }

inline double padded(int size, int step) { return static_cast<double>(ceil_div(size, step)) * step; }

inline Work streaming_work(double bytes, double operations, int launches = 1) {
  Work work{{}, bytes};
  work.operations[Family::fmul_fadd] = operations;
  work.latency *= launches;
  return work;
}

/// `Kernel` has a type `OpCall`, and the static functions `supports`, `work` and `queue` over it. It may have
/// `scratch`.
template <class Kernel>
Candidate candidate_of(Op op, DType type, const std::string& name) {
  using OpCall = typename Kernel::OpCall;
  Candidate c;
  c.name = std::string(name_of(type)) + "_" + name;
  c.op = op;
  c.dtype = type;
  c.needs = families({Family::fmul_fadd});
  c.supports = [](const Call& call) { return Kernel::supports(std::get<OpCall>(call)); };
  c.error_factor = no_error_factor;
  c.work = [](const Call& call, Sms sms) { return Kernel::work(std::get<OpCall>(call), sms); };
  c.launch = [](const Call& call, Scratch scratch) { return Kernel::queue(std::get<OpCall>(call), scratch); };
  if constexpr (requires { &Kernel::scratch; }) {
    c.scratch = [](const Call& call, std::size_t limit) {
      const std::size_t bytes = Kernel::scratch(std::get<OpCall>(call), limit);
      return bytes <= limit ? bytes : 0;
    };
  }
  return c;
}

/// The same kernel for fp16, bf16 and fp32.
template <class Kernel>
void add_for_each_type(std::vector<Candidate>& list, Op op, const std::string& name) {
  for (const DType type : {DType::f16, DType::bf16, DType::f32}) list.push_back(candidate_of<Kernel>(op, type, name));
}

/// Returns what `f` gives for a value of F16, BF16 or F32.
template <class F>
int for_type(DType type, F f) {
  return type == DType::f16 ? f(F16{}) : type == DType::bf16 ? f(BF16{}) : f(F32{});
}

}  // namespace cmpshim
