#include "interpose/cudnn/cudnn.hpp"
#include "interpose/cudnn/legacy.hpp"
#include "interpose/process.hpp"
#include "interpose/raw_args.hpp"
#include "kernels/candidates.hpp"

namespace cmpshim::cudnn {
namespace {

Library describe_library(const Functions& functions) {
  const std::size_t version = functions.cudnnGetVersion();
  return {fmt::format("cudnn{}.{}.{}", version / 10000, version / 100 % 100, version % 100),
          {Op::conv},
          kCudnnKernelRevision};
}

template <class DescriptorCall>
[[gnu::hot]] void follow(const InterceptedCall& intercepted, const DescriptorCall& call) {
  Process* process = Process::get();
  const auto* functions = functions_of<Functions>(intercepted);
  if (process == nullptr || functions == nullptr) return;
  try {
    process->cudnn_tracker.follow(*functions, call);
  } catch (const std::exception&) {
    process->cudnn_tracker.forget_all();
  }
}

template <class DescriptorCall>
int pass_on_and_follow(const InterceptedCall& intercepted, const DescriptorCall& call) {
  const int status = intercepted.pass_on();
  if (status == CUDNN_STATUS_SUCCESS) follow(intercepted, call);
  return status;
}

std::optional<Call> on_stream_of(const Functions& functions, cudnnHandle_t handle, std::optional<ConvCall> call,
                                 Pass pass) {
  cudaStream_t stream = nullptr;
  if (!call || handle == nullptr || functions.cudnnGetStream(handle, &stream) != CUDNN_STATUS_SUCCESS)
    return std::nullopt;
  call->stream = stream;
  return to_call(*call, pass);
}

const ConvCall& tensors_of(const Call& trial) {
  const auto* const wgrad = std::get_if<WgradCall>(&trial);
  return wgrad != nullptr ? *wgrad : std::get<ConvCall>(trial);
}

bool needs_workspace(const Functions& f, Descriptor plan) {
  std::int64_t bytes = 0;
  std::int64_t count = 0;
  f.cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count, &bytes);
  return bytes != 0;
}

/// Runs the plan with a variant pack of our own, which has the trial's output.
int execute_trial(const InterceptedCall& intercepted, const Functions& f, const Execute& call,
                  const DescriptorTracker::Execution& execution, const ConvCall& trial) {
  const auto ids = execution.pack.ids();
  Numbers pointers(execution.pack.pointers().begin(), execution.pack.pointers().end());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (execution.graph->z && ids[i] == execution.graph->z->id) pointers[i] = std::bit_cast<std::int64_t>(trial.z);
    if (ids[i] == execution.graph->y.id) pointers[i] = std::bit_cast<std::int64_t>(trial.y);
    if (ids[i] == execution.graph->w.id) pointers[i] = std::bit_cast<std::int64_t>(trial.w);
  }
  const std::int64_t workspace = execution.pack.workspace();
  Descriptor pack = nullptr;
  int status = f.cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack);
  if (status != CUDNN_STATUS_SUCCESS) return status;
  const auto set = [&](cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::int64_t count,
                       const void* values) {
    if (status == CUDNN_STATUS_SUCCESS) status = f.cudnnBackendSetAttribute(pack, name, type, count, values);
  };
  set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, std::ssize(ids), ids.data());
  set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(pointers), pointers.data());
  set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
  if (status == CUDNN_STATUS_SUCCESS) status = f.cudnnBackendFinalize(pack);
  if (status == CUDNN_STATUS_SUCCESS)
    status = forward_typed(intercepted, Symbol::cudnnBackendExecute, call.handle, call.plan, pack);
  f.cudnnBackendDestroyDescriptor(pack);
  return status;
}

[[gnu::noinline]] int dispatch(Process& process, const InterceptedCall& intercepted, const Functions& functions,
                               const Execute& call, const DescriptorTracker::Execution& execution) {
  const std::optional<ConvCall> original = execution.call();
  const auto vendor = [&](const Call& trial) {
    const ConvCall& conv = tensors_of(trial);
    return conv.y == original->y && conv.w == original->w
               ? intercepted.pass_on()
               : execute_trial(intercepted, functions, call, execution, conv);
  };
  const auto accepts = [&] { return execution.pack.workspace() != 0 || !needs_workspace(functions, call.plan); };
  return process.intercept(
      intercepted, Op::conv,
      [&] { return original ? on_stream_of(functions, call.handle, original, execution.graph->pass) : std::nullopt; },
      [&] { return describe_library(functions); }, Vendor(&vendor), std::cref(accepts), execution.fast_hash);
}

}  // namespace

[[gnu::hot]] int intercept(const InterceptedCall& intercepted, const Create& call) {
  return pass_on_and_follow(intercepted, call);
}
[[gnu::hot]] int intercept(const InterceptedCall& intercepted, const SetAttribute& call) {
  return pass_on_and_follow(intercepted, call);
}
int intercept(const InterceptedCall& intercepted, const GetAttribute& call) {
  return pass_on_and_follow(intercepted, call);
}
[[gnu::hot]] int intercept(const InterceptedCall& intercepted, const Finalize& call) {
  return pass_on_and_follow(intercepted, call);
}

[[gnu::hot]] int intercept(const InterceptedCall& intercepted, const Destroy& call) {
  follow(intercepted, call);
  return intercepted.pass_on();
}

[[gnu::hot, gnu::flatten]] int intercept(const InterceptedCall& intercepted, const Execute& call) {
  Process* process = Process::get();
  const auto* functions = functions_of<Functions>(intercepted);
  if (process == nullptr || functions == nullptr) return intercepted.pass_on();
  const DescriptorTracker::Execution execution = process->cudnn_tracker.decode(call);
  if (!execution.is_convolution || process->passes_through(intercepted, Op::conv, execution.fast_hash))
    return intercepted.pass_on();
  return dispatch(*process, intercepted, *functions, call, execution);
}

int intercept(const InterceptedCall& intercepted, const Legacy& call) {
  Process* process = Process::get();
  const auto* functions = functions_of<Functions>(intercepted);
  if (process == nullptr || functions == nullptr) return intercepted.pass_on();

  const auto decode = [&]() -> std::optional<Call> {
    try {
      return on_stream_of(*functions, call.handle, to_conv(*functions, call), call.pass);
    } catch (const std::bad_alloc&) {
      return std::nullopt;
    }
  };
  const auto vendor = [&](const Call& trial) {
    constexpr std::size_t kFusedZ = 12;
    const ConvCall& conv = tensors_of(trial);
    RawArgs words{};
    std::copy_n(intercepted.arguments, call.arguments, words.begin());
    words[call.arguments - 1] = to_word(call.pass == Pass::backward_filter ? conv.w : conv.y);
    if (call.fused) words[kFusedZ] = to_word(conv.z);
    return intercepted.forward(intercepted.copy, intercepted.symbol, words.data());
  };
  return process->intercept(
      intercepted, Op::conv, decode, [&] { return describe_library(*functions); }, Vendor(&vendor),
      [&] { return vendor_accepts(*functions, call); });
}

}  // namespace cmpshim::cudnn
