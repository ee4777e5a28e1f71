#include "bench/problems.hpp"

#include <cmath>
#include <fstream>

#include "shim/util/text.hpp"

namespace cmpshim::bench {
namespace {

constexpr float kWeights = 0.02F;  // their deviation

Problem product(const Shape& shape) {
  GemmCall call =
      packed_gemm(shape.type, shape.number("m"), shape.number("n"), shape.number("k"), shape.number("batch"));
  const GemmProblem& p = call.problem;
  const Buffer a = random_values(p.input, p.batch * p.m * p.k, 1);
  const Buffer b = random_values(p.input, p.batch * p.n * p.k, kWeights);
  const Buffer d = device_bytes(p.batch * p.m * p.n * size_of(p.output));
  call.a = a.get();
  call.b = b.get();
  call.c = call.d = d.get();
  return {call, 2 * static_cast<double>(p.batch * p.m * p.n * p.k), {a, b, d}};
}

std::vector<int> sizes_of(const Shape& shape, const std::string& key) {
  std::vector<int> sizes;
  for (const std::string& size : split(shape.fields.at(key), "x")) sizes.push_back(std::stoi(size));
  return sizes;
}

Problem convolution(const Shape& shape) {
  const auto number = [&](const char* key, int otherwise) { return static_cast<int>(shape.number(key, otherwise)); };
  ConvProblem p{number("n", 1), 1, number("cin", 1), number("cout", 1), {}, {}, {}, {}, {}};
  p.type = shape.type;
  p.transposed = number("transposed", 0) != 0;
  const std::vector<int> sizes = sizes_of(shape, "size");
  const std::vector<int> filter = sizes_of(shape, "filter");
  const int stride = number("stride", 1);
  const int pad = number("pad", 0);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const int out = p.transposed ? (sizes[i] - 1) * stride + filter.at(i) - 2 * pad
                                 : (sizes[i] + 2 * pad - filter.at(i)) / stride + 1;
    p.axis[kAxes - sizes.size() + i] = {sizes[i], out, filter[i], stride, 1, pad};
  }
  pack_tensors(p, number("channels_last", 0) != 0);
  const Buffer x = random_values(p.type, p.batch * p.x.n, 1);
  const Buffer w = random_values(p.type, p.w_group, kWeights);
  const Buffer y = device_bytes(p.batch * p.y.n * size_of(p.type));
  return {ConvCall{p, x.get(), w.get(), y.get()}, 2 * products(p), {x, w, y}};
}

Problem attention(const Shape& shape) {
  const auto number = [&](const char* key) { return static_cast<int>(shape.number(key)); };
  const int heads = number("heads");
  AttentionCall call;
  call.type = shape.type;
  call.mask_kind = shape.fields.contains("causal") ? MaskKind::causal : MaskKind::none;
  call.batch = number("batch");
  call.kv_heads = static_cast<int>(shape.number("kv_heads", heads));
  call.group = heads / call.kv_heads;
  call.queries = number("q");
  call.keys = number("kv");
  call.dim = call.value_dim = number("dim");
  call.scale = 1 / std::sqrt(static_cast<float>(call.dim));
  std::vector<Buffer> buffers;
  const auto tensor = [&](std::int64_t its_heads, int length) {
    const std::int64_t row = its_heads * call.dim;
    buffers.push_back(random_values(call.type, call.batch * row * length, 1));
    return HeadTensor{buffers.back().get(), row * length, call.dim, row, 1};
  };
  call.q = tensor(heads, call.queries);
  call.k = tensor(call.kv_heads, call.keys);
  call.v = tensor(call.kv_heads, call.keys);
  call.out = tensor(heads, call.queries);
  return {call, 4 * scores(call) * call.dim, buffers};
}

}  // namespace

std::int64_t Shape::number(const std::string& key, std::int64_t otherwise) const {
  return fields.contains(key) ? std::stoll(fields.at(key)) : otherwise;
}

std::vector<Shape> read_shapes(const std::string& path, Op op) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::vector<Shape> shapes;
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> cells = split(line, ",");
    if (cells.empty() || cells[0] != name_of(op)) continue;
    if (cells.size() != 4)
      throw std::runtime_error(fmt::format("{}: this row does not have four columns: {}", path, line));
    std::map<std::string, std::string> fields;
    for (const std::string& field : split(cells[3], " "))
      fields[field.substr(0, field.find('='))] = field.substr(field.find('=') + 1);
    for (const std::string& type : split(cells[2], " "))
      shapes.push_back({op, cells[1], parse_name<DType>(type), fields});
  }
  return shapes;
}

Problem make_problem(const Shape& shape) {
  if (shape.op == Op::gemm) return product(shape);
  return shape.op == Op::conv ? convolution(shape) : attention(shape);
}

}  // namespace cmpshim::bench
