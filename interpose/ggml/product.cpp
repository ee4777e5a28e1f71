#include "interpose/ggml/product.hpp"

#include "kernels/core/staging.hpp"

namespace cmpshim::ggml {
namespace {

/// Pieces are whole tiles, which also keeps their rows aligned.
constexpr std::int64_t kPieceGranule = 128;

/// The scales of later types, such as MXFP4, reach far beyond fp16's range.
bool has_f16_scales(Type type) { return (type >= Type::q4_0 && type <= Type::iq4_xs) || type == Type::iq1_m; }

/// Whether its rows of floats are equally far apart, over all three outer axes.
bool is_one_matrix(const Tensor& t) {
  std::int64_t step = t.steps[1];
  for (int axis = 2; axis < 4; ++axis) {
    step *= t.sizes[axis - 1];
    if (t.sizes[axis] > 1 && t.steps[axis] != step) return false;
  }
  return t.type == Type::f32 && t.steps[0] == sizeof(float) && t.steps[1] % sizeof(float) == 0;
}

/// The size of the fewest equal pieces of at most `most`. 0 if that is less than a granule.
std::int64_t piece_size(std::int64_t whole, std::int64_t most) {
  if (whole <= most) return whole;
  if (most < kPieceGranule) return 0;
  const std::int64_t granules = ceil_div(whole, kPieceGranule);
  return kPieceGranule * ceil_div(granules, ceil_div(granules, most / kPieceGranule));
}

}  // namespace

std::optional<Product> Product::like(const Api& api, Type type, std::int64_t m, std::int64_t n, std::int64_t k) {
  Product p;
  p.convert_ = has_f16_scales(type) ? api.converter(type) : nullptr;
  if (p.convert_ == nullptr || std::min({m, n, k}) < 1) return std::nullopt;
  p.m_ = m;
  p.n_ = n;
  p.k_ = k;
  p.row_step_ = k / api.block_elements(type) * static_cast<std::int64_t>(api.block_bytes(type));
  return p;
}

std::optional<Product> Product::of(const Api& api, const Tensor& weights, const Tensor& tokens, const Tensor& out) {
  std::optional<Product> p =
      like(api, weights.type, out.sizes[1] * out.sizes[2] * out.sizes[3], weights.sizes[1], weights.sizes[0]);
  if (!p || weights.sizes[2] * weights.sizes[3] != 1 || weights.steps[1] != p->row_step_ || !is_one_matrix(tokens) ||
      !is_one_matrix(out) || out.steps[1] != weights.sizes[1] * out.steps[0] || !all_aligned(weights.data)) {
    return std::nullopt;
  }
  p->weights_ = weights.data;
  p->tokens_ = tokens.data;
  p->out_ = out.data;
  p->token_step_ = tokens.steps[1];
  return p;
}

GemmCall Product::piece(std::int64_t tokens, std::int64_t rows) const {
  GemmCall call = packed_gemm(DType::f16, tokens, rows, k_);
  call.problem.output = DType::f32;
  call.problem.c.row = call.problem.d.row = n_;
  drop_unused_strides(call.problem);
  return call;
}

/// Their copy, and two factors for each.
std::int64_t Product::token_bytes(std::int64_t tokens) const {
  return padded_bytes(tokens * k_) + padded_bytes(4 * tokens);
}

Work Product::stock_work() const {
  const auto columns = static_cast<double>(8 * ceil_div<std::int64_t>(m_, 8));
  return work_on(Family::imma, columns * n_ * k_, 1.0 * n_ * row_step_ + 4.0 * m_ * (n_ + k_));
}

std::optional<Plan> Product::plan(const SelectionContext& selection, std::size_t bytes) const {
  // That is enough to split K. Packing would only copy the weights once more.
  const std::size_t scratch = bytes / 8 / 512 * 512;
  const auto room = static_cast<std::int64_t>(std::min<std::size_t>(bytes - scratch, kMostStaged));
  const std::int64_t tokens = piece_size(m_, std::min(room / 2 / (2 * k_), kMostStaged / n_));
  const std::int64_t rows = piece_size(n_, (room - token_bytes(tokens) - padded_bytes(1)) / (2 * k_));
  if (tokens == 0 || rows == 0) return std::nullopt;
  const Call call = piece(tokens, rows);
  const Candidate* kernel = predicted_kernel(selection, call, scratch);
  if (kernel == nullptr) return std::nullopt;

  const double each = conversion_seconds(selection, 1.0 * rows * k_, 1.0 * rows * row_step_) +
                      projected_seconds(selection, call, kernel);
  Work scaling{{}, tokens * (10.0 * k_ + 8.0 * n_)};
  scaling.latency *= 3;
  return Plan{{tokens, rows},
              static_cast<std::size_t>(token_bytes(tokens) + padded_bytes(rows * k_)),
              scratch,
              ceil_div(m_, tokens) * (predicted_seconds(scaling, selection.rates) + ceil_div(n_, rows) * each)};
}

bool Product::run(const Plan& plan, char* copies, const Queue& queue) const {
  const auto [most_tokens, most_rows] = plan.piece;
  auto* factors = reinterpret_cast<float*>(copies + padded_bytes(most_tokens * k_));
  char* converted = copies + token_bytes(most_tokens);
  for (std::int64_t token = 0; token < m_; token += most_tokens) {
    const std::int64_t tokens = std::min(most_tokens, m_ - token);
    const RowTensor wide{tokens_ + token * token_step_, DType::f32, token_step_ / size_of(DType::f32)};
    const RowTensor out{reinterpret_cast<float*>(out_) + token * n_, DType::f32, n_};
    if (find_row_factors({k_, tokens}, wide, factors, queue.stream) != 0 ||
        copy_rows({k_, tokens}, wide, {copies, DType::f16, k_}, factors, queue.stream) != 0) {
      return false;
    }
    for (std::int64_t row = 0; row < n_; row += most_rows) {
      GemmCall call = piece(tokens, std::min(most_rows, n_ - row));
      convert_(weights_ + row * row_step_, converted, call.problem.n * k_, queue.stream);
      call.a = copies;
      call.b = converted;
      call.c = call.d = static_cast<float*>(out.data) + row;
      call.stream = queue.stream;
      if (!queue.dispatch(call)) return false;
    }
    if (copy_rows({n_, tokens}, out, out, factors + tokens, queue.stream) != 0) return false;
  }
  return true;
}

}  // namespace cmpshim::ggml
