// Times the GEMM rows of shapes.csv and unlisted.csv, or of the file named: our kernel, cuBLAS, and cuBLAS's own HFMA2
// kernel, beside the pipes' peaks. It prints Markdown, and saves what the README's chart needs.
//
// Usage: gemm RESULTS.json [SHAPES.csv]
#include <cublas_v2.h>

#include <nlohmann/json.hpp>

#include "bench/problems.hpp"
#include "shim/util/files.hpp"

namespace cmpshim::bench {
namespace {

void run_cublas(cublasHandle_t handle, const GemmCall& call, bool pedantic) {
  const GemmProblem& p = call.problem;
  const cudaDataType type = std::array{CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F}[index_of(p.input)];
  const __half half_one = 1.0F;
  const float one = 1;
  const float zero = 0;  // in both types
  const cublasStatus_t status = cublasGemmStridedBatchedEx_64(
      handle, CUBLAS_OP_T, CUBLAS_OP_N, p.n, p.m, p.k, pedantic ? static_cast<const void*>(&half_one) : &one, call.b,
      type, p.k, p.b.batch, call.a, type, p.k, p.a.batch, &zero, call.d, type, p.n, p.d.batch, p.batch,
      pedantic ? CUBLAS_COMPUTE_16F_PEDANTIC : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

/// Returns the shares of the peak, if the pedantic kernel ran too.
nlohmann::json measure(const Shape& shape, OurKernels& kernels, cublasHandle_t handle, const Peaks& peaks) {
  const Problem problem = make_problem(shape);
  const auto& call = std::get<GemmCall>(problem.call);
  const GemmProblem& p = call.problem;
  std::vector<std::function<void()>> runs{[&] { kernels.run(call); }, [&] { run_cublas(handle, call, false); }};
  if (p.input == DType::f16) runs.emplace_back([&] { run_cublas(handle, call, true); });
  const std::vector<double> seconds = time_each(runs);

  const bool memory_bound = p.m <= 16;
  const double share = (memory_bound ? least_bytes(p) / peaks.copy : problem.flops / peaks.of(p.input)) / seconds[0];
  const auto tflops = [&](std::size_t i) {
    return i < seconds.size() ? fmt::format("{:.1f}", problem.flops / seconds[i] / 1e12) : "-";
  };
  fmt::print("| {} | {} | {} | {} | {:.1f}% of {} | {} | {} | {:.1e} |\n", shape.name, name_of(p.input),
             kernels.last_choice(), tflops(0), 100 * share,
             memory_bound            ? "copy"
             : p.input == DType::f32 ? "FMUL+FADD"
                                     : "HFMA2",
             tflops(2), tflops(1), sampled_error(kernels.device(), call, runs[0]));
  if (seconds.size() < 3) return nullptr;
  const auto percent = [&](std::size_t i) { return std::round(1000 * share * seconds[0] / seconds[i]) / 10; };
  return {{"name", shape.name}, {"memory_bound", memory_bound}, {"ours", percent(0)}, {"pedantic", percent(2)}};
}

}  // namespace
}  // namespace cmpshim::bench

int main(int argc, char** argv) try {
  using namespace cmpshim;
  using namespace cmpshim::bench;
  if (argc < 2) throw std::runtime_error("usage: gemm RESULTS.json [SHAPES.csv]");
  std::vector<Shape> shapes = read_shapes(argc > 2 ? argv[2] : "bench/shapes.csv", Op::gemm);
  if (argc == 2) std::ranges::copy(read_shapes("bench/unlisted.csv", Op::gemm), std::back_inserter(shapes));
  OurKernels kernels(Op::gemm);
  cublasHandle_t handle = nullptr;
  if (cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) throw std::runtime_error("cublasCreate failed");
  const Peaks peaks = measure_peaks(kernels.device().info());

  fmt::print(
      "| shape | type | our kernel | TFLOPS | share | pedantic | cuBLAS | our error "
      "|\n|---|---|---|---|---|---|---|---|\n");
  nlohmann::json results{{"gpu", kernels.device().info().name}, {"shapes", nlohmann::json::array()}};
  for (const Shape& shape : shapes) {
    if (nlohmann::json row = measure(shape, kernels, handle, peaks); !row.is_null()) results["shapes"].push_back(row);
  }
  replace_contents(argv[1], results.dump(2) + "\n");
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
