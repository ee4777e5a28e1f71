#include "interpose/ggml/job.hpp"

namespace cmpshim::ggml {
namespace {

/// ggml has no routine for a piece, so this only lends the scratch.
struct Lender {
  Scratch scratch;
  int operator()(const Call& /*call*/) const { return 1; }
  [[nodiscard]] void* allocate(std::size_t bytes) const { return bytes <= scratch.bytes ? scratch.data : nullptr; }
};

CallOptions options_with(std::size_t scratch) {
  return {.overhead = Overhead(), .most_scratch = scratch, .only_ours = true};
}

}  // namespace

bool Queue::dispatch(const Call& call) const {
  const Lender lender{scratch};
  return dispatcher.dispatch(call, Vendor(&lender), options_with(scratch.bytes)).has_run();
}

const Candidate* predicted_kernel(const SelectionContext& selection, const Call& call, std::size_t scratch) {
  return decide(selection, make_request(selection, call, options_with(scratch)), nullptr).candidate;
}

Work rewritten_work(const SelectionContext& selection, double ffmas, double bytes) {
  return splits_ffma(selection) ? work_on(Family::fmul_fadd, 2 * ffmas, bytes) : work_on(Family::ffma, ffmas, bytes);
}

double conversion_seconds(const SelectionContext& selection, double elements, double source_bytes) {
  // Its blocks are single warps with narrow stores, so it is not given all of the bandwidth.
  return predicted_seconds(rewritten_work(selection, elements, 1.5 * (source_bytes + 2 * elements)), selection.rates);
}

}  // namespace cmpshim::ggml
