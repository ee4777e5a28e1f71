#include "bench/problems.hpp"

#include <cmath>

#include "shim/call/problem.hpp"
#include "shim/config/preset.hpp"
#include "shim/util/files.hpp"

namespace cmpshim::bench {
namespace {

constexpr float kWeights = 0.02F;  // their deviation

void require_plain(bool is_plain, const Call& call) {
  if (!is_plain) throw std::runtime_error("the benchmarks make no data for " + key_text(call));
}

Problem with_data(GemmCall call) {
  const GemmProblem& p = call.problem;
  require_plain(call.bias == nullptr && !p.pointer_arrays && p.a.col == 1 && p.b.col == 1, call);
  const Buffer a = random_values(p.input, p.batch * p.m * p.k, 1);
  const Buffer b = random_values(p.input, p.batch * p.n * p.k, kWeights);
  const Buffer d = device_bytes(p.batch * p.m * p.n * size_of(p.output));
  call.a = a.get();
  call.b = b.get();
  call.c = call.d = d.get();
  return {call, 2 * static_cast<double>(p.batch * p.m * p.n * p.k), {a, b, d}};
}

Problem with_data(const ConvCall& call) {
  const ConvProblem& p = call.problem;
  const Buffer x = random_values(p.type, p.batch * p.x.n, 1);
  const Buffer w = random_values(p.type, p.groups * p.w_group, kWeights);
  const Buffer y = device_bytes(p.batch * p.y.n * size_of(p.type));
  return {ConvCall{p, x.get(), w.get(), y.get()}, 2 * products(p), {x, w, y}};
}

Problem with_data(AttentionCall call) {
  require_plain(call.mask_kind <= MaskKind::causal && call.value_dim == call.dim, call);
  call.scale = 1 / std::sqrt(static_cast<float>(call.dim));
  std::vector<Buffer> buffers;
  const auto tensor = [&](std::int64_t its_heads, int length) {
    const std::int64_t row = its_heads * call.dim;
    buffers.push_back(random_values(call.type, call.batch * row * length, 1));
    return HeadTensor{buffers.back().get(), row * length, call.dim, row, 1};
  };
  call.q = tensor(call.heads(), call.queries);
  call.k = tensor(call.kv_heads, call.keys);
  call.v = tensor(call.kv_heads, call.keys);
  call.out = tensor(call.heads(), call.queries);
  return {call, 4 * call.scores() * call.dim, buffers};
}

}  // namespace

std::vector<Shape> read_shapes(const std::string& path, Op op) {
  std::vector<Shape> shapes;
  for (const Workload& row : parse_preset(read_named_file(path, kPresetSizeLimit), path, 75)) {
    const Call call = parse_problem(row.problem).call;
    if (info_of(call).op == op) shapes.push_back({row.name, info_of(call).input, call});
  }
  return shapes;
}

Problem make_problem(const Shape& shape) {
  if (const auto* product = std::get_if<GemmCall>(&shape.call)) return with_data(*product);
  if (const auto* convolution = std::get_if<ConvCall>(&shape.call)) return with_data(*convolution);
  return with_data(std::get<AttentionCall>(shape.call));
}

}  // namespace cmpshim::bench
