// For work on the kernels: times every one that would get a trial for each row, beside what its model predicts.
//
// Usage: sweep [SHAPES.csv]
#include "bench/problems.hpp"
#include "kernels/candidates.hpp"
#include "kernels/device/cuda_device.hpp"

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
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const double predicted = predicted_seconds(candidates[i]->work(call, selection.rates.sms), device.measured_rates());
    fmt::print("| {} | {} | {:.1f} | {:.1f}% | {:.2f} | {:.1e} |\n", shape.name, candidates[i]->name, 1e6 * seconds[i],
               100 * problem.flops / seconds[i] / peaks.of(shape.type), predicted / seconds[i],
               sampled_error(device, call, runs[i]));
  }
}

}  // namespace
}  // namespace cmpshim::bench

int main(int argc, char** argv) try {
  using namespace cmpshim;
  using namespace cmpshim::bench;
  const std::unique_ptr<Device> device = open_current_device();
  const Config config = custom_on_50hx();
  const std::vector<Candidate> candidates = all_candidates();
  const SelectionContext selection(config, candidates, device->info(), {});
  const Peaks peaks = measure_peaks(device->info());
  fmt::print("| shape | kernel | µs | share | predicted over measured | error |\n|---|---|---|---|---|---|\n");
  for (const Op op : {Op::gemm, Op::conv, Op::attention}) {
    for (const Shape& shape : read_shapes(argc > 1 ? argv[1] : "bench/shapes.csv", op))
      sweep(shape, selection, *device, peaks);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
