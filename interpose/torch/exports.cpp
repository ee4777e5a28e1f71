// The C functions that the Python package calls. None throws.
//
// Only those that take a call make the Process. The others run while torch is imported, and a Process made then would
// stand aside in every child that is forked before CUDA is in use.
#include <bit>
#include <cstring>

#include "interpose/process.hpp"
#include "interpose/torch/abi.hpp"
#include "interpose/torch/python.hpp"
#include "kernels/candidates.hpp"
#include "shim/call/problem.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::torch {
namespace {

Host host{};
std::array<char, 64> torch_version{};
std::atomic<Process*> process_in_use = nullptr;

std::array<char, 32> application{};

Process* process_for_a_call() {
  Process* process = Process::get();
  if (process_in_use.exchange(process) == nullptr && process != nullptr && application.front() != 0)
    process->session().report.set_application(application.data());
  return process;
}

/// Gives `use` the Process's config, and reads the files only while there is none.
template <class Use>
void with_config(Use use) {
  if (Process* process = process_in_use) return use(process->session().config);
  use(load_config(secure_getenv));
}

Library describe_library() {
  return {fmt::format("torch{}", torch_version.data()), packed_ops(), kTorchKernelRevision};
}

/// A callback that stores nothing was cut off by a Ctrl-C, which ctypes has swallowed.
template <class Callback, class... Arguments>
Number call_back(Number otherwise, Callback callback, Arguments... arguments) {
  constexpr Number kNothing = INT64_MIN;
  Number result = kNothing;
  callback(arguments..., &result);
  if (result != kNothing) return result;
  interrupt_python();
  return otherwise;
}

struct TorchKernel {
  void* context;
  int operator()(const Call& /*trial*/) const { return static_cast<int>(call_back(1, host.trial, context)); }
  [[nodiscard]] void* allocate(std::size_t bytes) const {
    return std::bit_cast<void*>(call_back(0, host.allocate, context, bytes));
  }
};

RunResult run(Process& process, const void* packed, Stream stream, double host_seconds, void* context) {
  const Op op = op_of(packed);
  Session& session = process.session();
  const auto leave = [&](Reason reason, Status status = Status::left_to_torch) {
    session.report.count(op, {nullptr, reason});
    return RunResult{status};
  };
  if (session.config.mode == Mode::vendor) return leave(Reason::mode);
  const std::optional<Call> call = unpack(packed, stream);
  if (!call) return leave(Reason::unknown_call);
  Dispatcher* dispatcher = process.dispatcher_for(Process::Framework::torch, describe_library);
  if (dispatcher == nullptr) return leave(Reason::no_device);
  if (!may_gain(dispatcher->rates(), op) && !may_force_ours(session.config, op))
    return leave(Reason::predicted, Status::cannot_gain);
  const TorchKernel kernel{context};
  const Overhead overhead = Overhead::through_interpreter(host_seconds);
  const Choice choice = dispatcher->dispatch(*call, Vendor(&kernel), {.overhead = overhead}).choice;
  if (choice.candidate == nullptr) return {};
  return {Status::ran, std::max(choice.saved_seconds, 0.0) - cost(choice.candidate, 0, overhead)};
}

template <class Result, class F>
Result guarded(Result otherwise, F f) noexcept {
  try {
    return f();
  } catch (const std::exception& error) {
    Log(LogLevel::warn).warn_of(error);
    return otherwise;
  }
}

/// Copies as much of the text as fits, and returns its whole size.
template <class MakeText>
std::size_t copy_text(char* to, std::size_t capacity, MakeText make_text) {
  return guarded(std::size_t{0}, [&] {
    const std::string text = make_text();
    text.copy(to, capacity);
    return text.size();
  });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* cmpshim_torch_description() {
  return guarded("", [] { return abi_description().c_str(); });
}

/// Once, before any call. The version becomes part of a file's name.
void cmpshim_torch_connect(const char* version, decltype(Host::trial) trial, decltype(Host::allocate) allocate) {
  std::strncpy(torch_version.data(), version, torch_version.size() - 1);
  host = {trial, allocate};
}

/// Before any call, if the package knows the application.
void cmpshim_torch_set_application(const char* name) { std::strncpy(application.data(), name, application.size() - 1); }

void cmpshim_torch_share_allocator(PythonObject memory_stats, PythonObject current_stream, PythonObject allocate,
                                   PythonObject release) {
  share_allocator({memory_stats, current_stream, allocate, release});
}

void cmpshim_torch_stop_sharing() { stop_sharing_allocator(); }

/// Sets the Demand for each Op.
int cmpshim_torch_demands(Demand* demands) {
  return guarded(1, [&] {
    with_config([&](const Config& config) {
      for (std::size_t op = 0; op < kCount<Op>; ++op) {
        demands[op] = !config.torch_adapter || config.mode == Mode::vendor ? Demand::none
                      : may_force_ours(config, static_cast<Op>(op))        ? Demand::always
                                                                           : Demand::while_it_pays;
      }
    });
    return 0;
  });
}

int cmpshim_torch_log(int level, const char* text) {
  return guarded(1, [&] {
    with_config([&](const Config& config) { Log(config.log).note(static_cast<LogLevel>(level), "{}", text); });
    return 0;
  });
}

/// The call's device must be current.
RunResult cmpshim_torch_run(const void* packed, Stream stream, double host_seconds, void* context) {
  Process* process = process_for_a_call();
  if (process == nullptr) return {};
  return guarded(RunResult(), [&] { return run(*process, packed, stream, host_seconds, context); });
}

/// Counts a call that the package has left to PyTorch.
void cmpshim_torch_decline(int op, int reason) {
  if (Process* process = process_for_a_call())
    process->session().report.count(static_cast<Op>(op), {nullptr, static_cast<Reason>(reason)});
}

std::size_t cmpshim_torch_report(int with_problems, char* to, std::size_t capacity) {
  return copy_text(to, capacity, [&] {
    Process* process = Process::get();
    const auto detail = with_problems != 0 ? Report::Detail::full : Report::Detail::summary;
    return process == nullptr ? "" : process->session().report.json(process->session().config, detail);
  });
}

/// Gives a problem's names and fields as JSON, or else its fault.
std::size_t cmpshim_torch_parse(const char* text, char* to, std::size_t capacity) {
  return copy_text(to, capacity, [&] {
    try {
      const auto [call, fields] = parse_problem(text);
      std::string members;
      for (const auto& [name, value] : fields) members += fmt::format(R"(, "{}": {})", name, value);
      return fmt::format(R"({{"op": "{}", "kind": "{}", "dtype": "{}", "fields": {{{}}}}})", name_of(info_of(call).op),
                         kKindNames[call.index()], name_of(info_of(call).input), members.substr(1));
    } catch (const BadValue& error) {
      return fmt::format(R"({{"fault": {}}})", json_string(error.what()));
    }
  });
}
}
#pragma GCC visibility pop

}  // namespace cmpshim::torch
