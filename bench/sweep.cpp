// Times every kernel that would get a trial for each row. It prints the best beside the one that prediction picks, and
// on stderr each of them beside its model.
//
// Usage: sweep [SHAPES.csv], or turing [SHAPES.csv] for the same on the stand-in of turing.cpp
#include "bench/problems.hpp"
#include "kernels/candidates.hpp"
#include "kernels/device/cuda_device.hpp"
#include "kernels/device/runtime.hpp"

namespace cmpshim::bench {
namespace {

void sweep(const Shape& shape, const SelectionContext& selection, Device& device, const Peaks& peaks) {
  const Problem problem = make_problem(shape);
  const Call& call = problem.call;
  const Request request = make_request(selection, call);
  const Buffer scratch = device_bytes(request.scratch_limit);
  const Ranking candidates = contenders(selection, request);
  std::vector<std::function<void()>> runs;
  for (const Candidate* candidate : candidates) {
    const std::size_t bytes = candidate->scratch == nullptr ? 0 : candidate->scratch(call, request.scratch_limit);
    runs.emplace_back([&, candidate, bytes] {
      if (const int error = candidate->launch(call, {scratch.get(), bytes}); error != 0)
        throw std::runtime_error(candidate->name + ": " + device.describe_error(error));
    });
  }
  const std::vector<double> seconds = time_each(runs);
  const auto share = [&](std::size_t i) { return 100 * problem.flops / seconds[i] / peaks.of(shape.type); };
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const double predicted = projected_seconds(selection, call, candidates[i]);
    fmt::print(stderr, "{} {}: {:.1f} µs, {:.1f}%, predicted over measured {:.2f}, error {:.1e}\n", shape.name,
               candidates[i]->name, 1e6 * seconds[i], share(i), predicted / seconds[i],
               sampled_error(device, call, runs[i]));
  }
  const std::size_t best = std::ranges::min_element(seconds) - seconds.begin();
  const Candidate* picked = decide(selection, request, nullptr).candidate;
  fmt::print("| {} | {} | {:.1f}% | {} | {:.2f} |\n", shape.name, candidates[best]->name, share(best), picked->name,
             seconds.at(std::ranges::find(candidates, picked) - candidates.begin()) / seconds[best]);
}

}  // namespace
}  // namespace cmpshim::bench

int main(int argc, char** argv) try {
  using namespace cmpshim;
  using namespace cmpshim::bench;
  const std::unique_ptr<Device> device = open_current_device();
  const Config config = custom_on_50hx();
  const std::vector<Candidate> candidates = all_candidates();
  // A 50HX's kernels are chosen, for the rates and the residency of what they are timed on.
  SelectionContext selection(config, candidates, device->info(), {});
  const Rates measured = device->measured_rates();
  selection.rates.per_sm = measured.per_sm;
  selection.rates.bytes_per_second = measured.bytes_per_second;
  int shared_bytes = 0;
  check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor, 0));
  if (shared_bytes > selection.rates.multiprocessors().shared_bytes)
    selection.rates.compute_capability = measured.compute_capability;
  const Peaks peaks = measure_peaks(device->info());
  fmt::print("| shape | best kernel | share | predicted kernel | its time over the best |\n|---|---|---|---|---|\n");
  for (const Op op : {Op::gemm, Op::conv, Op::attention}) {
    for (const Shape& shape : read_shapes(argc > 1 ? argv[1] : "bench/shapes.csv", op))
      sweep(shape, selection, *device, peaks);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
