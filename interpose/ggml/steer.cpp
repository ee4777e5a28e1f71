#include "interpose/ggml/steer.hpp"

#include <cmath>

#include "interpose/driver/loader.hpp"
#include "interpose/ggml/attention.hpp"
#include "interpose/ggml/product.hpp"
#include "interpose/ggml/workspace.hpp"
#include "interpose/process.hpp"
#include "kernels/candidates.hpp"
#include "kernels/device/cuda_device.hpp"
#include "shim/hardware/cards.hpp"

namespace cmpshim::ggml {
namespace {

Library describe_ggml() { return {"ggml", {Op::gemm, Op::attention}, kGgmlKernelRevision}; }

/// What the last product that paid has found. The next one is on the same card.
constinit thread_local bool is_short_of_memory = false;

/// Either a plan, or the reason why there is none.
struct Verdict {
  Steering outcome;
  Dispatcher* dispatcher = nullptr;
  Plan plan{};
  Operation detour = nullptr;  ///< with it, the plan has only bytes

  [[nodiscard]] bool is_steered() const { return dispatcher != nullptr; }
};

Verdict judge(Process& process, const Job& job, std::size_t bytes) {
  constexpr auto kGgml = Process::Framework::ggml;
  if (!process.has_dispatcher_for(kGgml) && free_bytes() < kBytesLeftFree) return {Steering::no_memory};
  Dispatcher* dispatcher = process.dispatcher_for(kGgml, describe_ggml);
  if (dispatcher == nullptr) return {Steering::failed};
  const SelectionContext& selection = dispatcher->selection();
  const Call whole = job.whole();
  const Request request = make_request(selection, whole);
  if (request.pin != nullptr && request.pin->is_vendor()) return {Steering::pin};

  const bool is_forced = request.pin != nullptr || request.among == CandidateSet::custom;
  const Work stock = job.stock_work();
  Verdict best{Steering::predicted};
  double to_beat = is_forced ? INFINITY : cost(nullptr, predicted_seconds(stock, selection.rates), {});
  // Under an assumed card, the selection has the real one's count of SMs, which would hide the throttle behind memory.
  const Rates card = selection.config.assume_card ? published_rates(*selection.config.assume_card) : selection.rates;
  if (const auto detour = is_forced ? std::nullopt : job.detour(selection);
      detour && detour->bytes <= bytes &&
      predicted_seconds(detour->work, card) < cost(nullptr, predicted_seconds(stock, card), {})) {
    best = {Steering::vector_kernel, dispatcher, {.copies = detour->bytes}, detour->kernel};
    to_beat = predicted_seconds(detour->work, selection.rates);
  }
  // Planning is slow, and without CUDA graphs each layer of each token comes here. A plan has at least three launches.
  if (to_beat <= predicted_seconds({.bytes = stock.bytes, .latency = 3 * stock.latency}, selection.rates)) return best;

  const std::optional<Plan> plan = job.plan(selection, bytes);
  if (plan) return plan->seconds < to_beat ? Verdict{Steering::ours, dispatcher, *plan} : best;
  if (best.is_steered()) return best;
  return {predicted_kernel(selection, whole, SIZE_MAX) ? Steering::no_memory : Steering::unsupported};
}

/// Runs our kernels. For a detour it only grows the pool.
Verdict steer(Process& process, const Api& api, Backend& backend, const Job& job, const Tensor& out) {
  Verdict verdict = judge(process, job, process.session().config.scratch_bytes);
  if (!verdict.is_steered()) return verdict;
  Workspace workspace(api, backend, out);
  if (!workspace.is_usable()) return {Steering::unsupported};
  if (const std::size_t room = workspace.room(verdict.plan.bytes()); room < verdict.plan.bytes()) {
    verdict = judge(process, job, room);
    if (!verdict.is_steered()) return {Steering::no_memory};
  }
  const Plan& plan = verdict.plan;
  char* memory = workspace.take(plan.bytes());
  const Queue queue{*verdict.dispatcher, workspace.stream(), {memory + plan.copies, plan.scratch}};
  return verdict.detour != nullptr || job.run(plan, memory, queue) ? verdict : Verdict{Steering::failed};
}

/// What `act` returns, or false where we leave ggml alone. Our kernels are not even loaded on a healthy card.
template <class Act>
bool on_a_throttled_card(const Api& api, const Backend& backend, const Act& act) noexcept {
  Process* process = Process::get();
  if (process == nullptr || process->loader() == nullptr || (api.is_measuring != nullptr && *api.is_measuring))
    return false;
  // The child of a fork has a new report.
  if (SteeringCounts& counts = process->session().report.ggml; !counts.is_loaded) note_version(api, counts);
  const ShutdownBarrier::Guard pass(process->session().shutdown);
  try {
    return pass && backend.device == current_device() && process->loader()->rewrites_for_current_card() &&
           act(*process);
  } catch (const std::exception& error) {
    process->session().log.warn_of(error);
    return false;
  }
}

bool counted(Process& process, GgmlPart part, Steering outcome) {
  process.note_call();
  process.session().report.ggml.count(part, outcome);
  return outcome == Steering::ours;
}

}  // namespace

void note_version(const Api& api, SteeringCounts& counts) noexcept {
  counts.is_known[index_of(GgmlPart::products)] = api.multiply != nullptr || api.multiply_fused != nullptr;
  counts.is_known[index_of(GgmlPart::attention)] = api.attend != nullptr;
  counts.is_loaded = true;
}

bool take_product(const Api& api, Backend& backend, const ProductArguments& x) noexcept {
  return on_a_throttled_card(api, backend, [&](Process& process) {
    // Only the GPU knows which tokens go to which expert, and waiting for that would cost more than we save.
    if (x.experts != nullptr) return counted(process, GgmlPart::products, Steering::experts);
    const std::optional<Product> job = x.is_fused ? std::nullopt : Product::of(api, *x.weights, *x.tokens, *x.out);
    const Steering outcome = job ? steer(process, api, backend, *job, *x.out).outcome : Steering::unsupported;
    if (outcome == Steering::ours || outcome == Steering::no_memory) is_short_of_memory = outcome != Steering::ours;
    return counted(process, GgmlPart::products, outcome);
  });
}

Operation steer_attention(const Api& api, Backend& backend, const Tensor& out) noexcept {
  Verdict verdict{Steering::unsupported};
  const bool has_run = on_a_throttled_card(api, backend, [&](Process& process) {
    if (const std::optional<Attention> job = Attention::of(api, out)) verdict = steer(process, api, backend, *job, out);
    return counted(process, GgmlPart::attention, verdict.outcome);
  });
  return has_run ? nullptr : verdict.detour != nullptr ? verdict.detour : api.attend;
}

bool expects_to_take_product(const Api& api, Backend backend, Type type, std::int64_t rows,
                             std::int64_t tokens) noexcept {
  return on_a_throttled_card(api, backend, [&](Process& process) {
    // ggml does not say how long the rows are, so the weights are taken to be square.
    const std::optional<Product> job = Product::like(api, type, tokens, rows, rows);
    return job && !is_short_of_memory &&
           judge(process, *job, process.session().config.scratch_bytes).outcome == Steering::ours;
  });
}

}  // namespace cmpshim::ggml
