#include "shim/ops/gemm.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace cmpshim {
namespace {

/// The contiguous axis of A (k or m), of B (k or n) and of D (n or m).
constexpr auto kLayouts = names("kkn", "kkm", "knn", "knm", "mkn", "mkm", "mnn", "mnm");

bool may_read_c(const GemmCall& call) { return call.beta.device != nullptr || call.beta.value != 0; }

/// Whether every line of a matrix starts on 16 bytes. The pointers inside a device array are out of sight.
bool is_aligned(const GemmProblem& p, const void* base, const Strides& s, DType type) {
  const std::uintptr_t address = p.pointer_arrays ? 0 : reinterpret_cast<std::uintptr_t>(base);
  const std::int64_t leading = s.col == 1 ? s.row : s.col;
  return (address | static_cast<std::uint64_t>(leading | s.batch) * size_of(type)) % 16 == 0;
}

bool is_exact_in_f16(const Scalar& scalar) {
  int exponent = 0;
  const float steps = std::ldexp(std::frexp(scalar.value, &exponent), 11);
  return scalar.device == nullptr && steps == std::trunc(steps) && exponent >= -13 && exponent <= 16 &&
         std::isfinite(scalar.value);
}

}  // namespace

GemmCall packed_gemm(DType type, std::int64_t m, std::int64_t n, std::int64_t k, std::int64_t batch) {
  GemmCall call;
  GemmProblem& p = call.problem;
  p = {m, n, k, batch, {k, 1, m * k}, {k, 1, n * k}, {n, 1, m * n}, {n, 1, m * n}, {0, 1, 0}, type, type, type};
  drop_unused_strides(p);
  return call;
}

void drop_unused_strides(GemmProblem& p) {
  const auto drop = [&](Strides& s, std::int64_t rows) {
    if (p.batch == 1) s.batch = 0;
    if (rows == 1) s.row = s.col == 1 ? 0 : 1;
  };
  drop(p.a, p.m);
  drop(p.b, p.n);
  drop(p.c, p.m);
  drop(p.d, p.m);
}

GemmCall GemmCall::parse(Fields& f, DType type) {
  const std::array sizes{f.size("m"), f.size("n"), f.size("k"), f.size("batch", 1)};
  GemmCall call = packed_gemm(type, sizes[0], sizes[1], sizes[2], sizes[3]);
  GemmProblem& p = call.problem;
  const std::string_view layout = kLayouts[f.index_among("layout", kLayouts)];
  if (layout[0] != 'k') p.a = {1, std::max<std::int64_t>(p.m, 2), p.a.batch};
  if (layout[1] != 'k') p.b = {1, std::max<std::int64_t>(p.n, 2), p.b.batch};
  p.output = p.bias_type = f.choice("out", type);
  Fields::require(p.output == type || p.output == DType::f32, "out is the inputs' type, or f32");
  p.activation = f.choice("activation", Activation::none);
  p.math = f.choice("math", VendorMath::f32);
  p.pointer_arrays = f.flag("arrays");
  call.a = f.address();
  call.bias = f.flag("bias") ? call.a : nullptr;
  call.beta.value = f.flag("beta") ? 1 : 0;
  return call;
}

CallInfo GemmCall::info() const {
  const GemmProblem& p = problem;
  return {.input = p.input, .output = p.output, .sizes = {p.m, p.n, p.k, p.batch}, .stream = stream, .math = p.math};
}

void GemmCall::write_problem(KeyWriter& key) const {
  key.size("m", problem.m);
  key.size("n", problem.n);
  key.size("k", problem.k);
  key.size("batch", problem.batch);
}

void GemmCall::write_key(KeyWriter& key) const {
  const GemmProblem& p = problem;
  const std::size_t layout = (p.a.col == 1 ? 0 : 4) + (p.b.col == 1 ? 0 : 2) + (p.d.col == 1 ? 0 : 1);
  write_problem(key);
  key.choice("out", p.output);
  key.choice("layout", layout, kLayouts[layout]);
  key.flag("aligned",
           is_aligned(p, a, p.a, p.input) && is_aligned(p, b, p.b, p.input) && is_aligned(p, d, p.d, p.output));
  key.flag("arrays", p.pointer_arrays);
  key.flag("beta", may_read_c(*this));
  key.flag("bias", bias != nullptr);
  key.choice("activation", p.activation);
  key.choice("math", p.math);
}

bool GemmCall::halve() {
  return halve_size(problem.batch) || halve_size(problem.m >= problem.n ? problem.m : problem.n, kLargestTile);
}

Span span_of(const void* base, const Strides& strides, DType type, std::int64_t rows, std::int64_t cols,
             std::int64_t batch) {
  return {base, type, {strides.row * (rows - 1), strides.col * (cols - 1), strides.batch * (batch - 1)}};
}

bool GemmCall::is_repeatable() const {
  const GemmProblem& p = problem;
  if (p.pointer_arrays) return false;
  const Span out = span_of(d, p.d, p.output, p.m, p.n, p.batch);
  const auto holds = [&](const Scalar& s) { return out.overlaps({s.device, DType::f32, {}}); };
  return !out.overlaps(span_of(a, p.a, p.input, p.m, p.k, p.batch)) &&
         !out.overlaps(span_of(b, p.b, p.input, p.n, p.k, p.batch)) &&
         !(may_read_c(*this) && out.overlaps(span_of(c, p.c, p.output, p.m, p.n, p.batch))) &&
         !(bias != nullptr && out.overlaps(span_of(bias, p.bias, p.bias_type, p.m, p.n, p.batch))) && !holds(alpha) &&
         !holds(beta);
}

double least_bytes(const GemmProblem& p) {
  const auto m = static_cast<double>(p.m);
  const auto n = static_cast<double>(p.n);
  return static_cast<double>(p.batch) *
         ((m + n) * static_cast<double>(p.k) * size_of(p.input) + m * n * size_of(p.output));
}

Work GemmCall::vendor_work(const Rates& rates) const {
  const GemmProblem& p = problem;
  const bool ampere = rates.compute_capability >= 80;
  const bool tensor = p.math != VendorMath::f32_pedantic &&
                      (p.input == DType::f16 || (ampere && (p.input == DType::bf16 || p.math == VendorMath::tf32)));
  // A tensor instruction is at least 8 rows wide, however few the problem has.
  const auto padded = [&](std::int64_t size) {
    return static_cast<double>(tensor ? std::max<std::int64_t>(size, 8) : size);
  };
  const double products = padded(p.m) * padded(p.n) * static_cast<double>(p.k) * static_cast<double>(p.batch);
  const auto on = [&](Family family, double share) { return work_on(family, share * products, least_bytes(p), 0.95); };
  if (p.math == VendorMath::f16_pedantic) return on(Family::hfma2, 0.5);
  return tensor ? on(Family::tensor, p.input == DType::f32 ? 2 : 1) : on(Family::ffma, 1);
}

bool GemmCall::use_vendor_math(VendorMath math) {
  return std::exchange(problem.math, math) != math && problem.input == DType::f16 && problem.output == DType::f16 &&
         is_exact_in_f16(alpha) && is_exact_in_f16(beta);
}

}  // namespace cmpshim
