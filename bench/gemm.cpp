// Times the GEMM rows of shapes.csv: our kernel, cuBLAS, and cuBLAS's own HFMA2 kernel, beside the pipes' peaks.
#include <cublas_v2.h>

#include <cmath>

#include "bench/harness.hpp"

namespace cmpshim::bench {
namespace {

struct Row {
  Shape shape;
  double ours, pedantic;  ///< seconds
  double share;           ///< of the peak that bounds it
};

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

Row measure(const Shape& shape, OurKernels& kernels, cublasHandle_t handle, const Peaks& peaks) {
  GemmCall call =
      packed_gemm(shape.type, shape.number("m"), shape.number("n"), shape.number("k"), shape.number("batch"));
  const GemmProblem& p = call.problem;
  const Buffer a = random_values(p.input, p.batch * p.m * p.k, 1);
  const Buffer b = random_values(p.input, p.batch * p.n * p.k, 0.02F);
  const Buffer d = device_bytes(p.batch * p.m * p.n * size_of(p.output));
  call.a = a.get();
  call.b = b.get();
  call.c = call.d = d.get();

  std::vector<std::function<void()>> runs{[&] { kernels.run(call); }, [&] { run_cublas(handle, call, false); }};
  if (p.input == DType::f16) runs.emplace_back([&] { run_cublas(handle, call, true); });
  const std::vector<double> seconds = time_each(runs);

  const double flops = 2 * static_cast<double>(p.batch * p.m * p.n * p.k);
  const bool memory_bound = p.m <= 16;
  const double peak = p.input == DType::f32 ? peaks.split : peaks.hfma2;
  const double share = (memory_bound ? least_bytes(p) / peaks.copy : flops / peak) / seconds[0];
  const auto tflops = [&](std::size_t i) {
    return i < seconds.size() ? fmt::format("{:.1f}", flops / seconds[i] / 1e12) : "-";
  };
  fmt::print("| {} | {} | {} | {} | {:.1f}% of {} | {} | {} | {:.1e} |\n", shape.name, name_of(p.input),
             kernels.last_choice(), tflops(0), 100 * share,
             memory_bound            ? "copy"
             : p.input == DType::f32 ? "FMUL+FADD"
                                     : "HFMA2",
             tflops(2), tflops(1), sampled_error(kernels.device(), call, runs[0]));
  return {shape, seconds[0], seconds.back(), share};
}

void print_targets(const std::vector<Row>& rows) {
  std::map<std::pair<std::string, DType>, const Row*> by_name;
  double log_gain = 0;
  int gains = 0;
  for (const Row& row : rows) {
    by_name[{row.shape.name, row.shape.type}] = &row;
    if (row.shape.type != DType::f16 || row.shape.number("m") < 154) continue;
    log_gain += std::log(row.pedantic / row.ours);
    ++gains;
  }
  fmt::print("\n| figure | measured | target | |\n|---|---|---|---|\n");
  if (gains > 0)
    print_target("f16, 154 rows or more, speed over pedantic (geometric mean)", std::exp(log_gain / gains), 1.4);
  for (const Row& row : rows) {
    const auto& [name, type, fields] = row.shape;
    const std::string label = fmt::format("{} {}, ", name_of(type), name);
    if (name == "square" && type == DType::f16) print_target(label + "share of HFMA2", row.share, 0.55);
    if (name == "square" && type == DType::f32) print_target(label + "share of FMUL+FADD", row.share, 0.82);
    if (row.shape.number("m") == 1) print_target(label + "share of copy bandwidth", row.share, 0.8);
    if (const Row* f16 = by_name[{name, DType::f16}]; type == DType::bf16 && f16 != nullptr) {
      print_target(label + "speed over f16", f16->ours / row.ours, 0.8);
    }
  }
}

}  // namespace
}  // namespace cmpshim::bench

int main(int argc, char** argv) try {
  using namespace cmpshim;
  using namespace cmpshim::bench;
  const std::vector<Shape> shapes = read_shapes(argc > 1 ? argv[1] : "bench/shapes.csv", Op::gemm);
  OurKernels kernels(Op::gemm);
  cublasHandle_t handle = nullptr;
  if (cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) throw std::runtime_error("cublasCreate failed");
  const Peaks peaks = measure_peaks(kernels.device().info());

  fmt::print(
      "| shape | type | our kernel | TFLOPS | share | pedantic | cuBLAS | our error "
      "|\n|---|---|---|---|---|---|---|---|\n");
  std::vector<Row> rows;
  rows.reserve(shapes.size());
  for (const Shape& shape : shapes) rows.push_back(measure(shape, kernels, handle, peaks));
  print_targets(rows);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
