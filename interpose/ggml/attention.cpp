#include "interpose/ggml/attention.hpp"

#include <bit>

#include "kernels/core/staging.hpp"

namespace cmpshim::ggml {
namespace {

/// ALiBi, a cap on the scores, sinks, sparse keys, and whatever later versions add.
bool has_extras(const Tensor& out) {
  enum : std::uint8_t { kScale = 0, kPrecision = 3, kInputs = 4 };
  for (std::size_t i = 0; i < out.options.size(); ++i) {
    if (i != kScale && i != kPrecision && out.options[i] != 0) return true;
  }
  return std::any_of(out.inputs.begin() + kInputs, out.inputs.end(), [](const Tensor* t) { return t != nullptr; });
}

bool has_steps_of(const Tensor& t, std::int64_t bytes) {
  return t.steps[0] == bytes && std::ranges::all_of(t.steps, [&](std::int64_t step) { return step % bytes == 0; }) &&
         std::ranges::all_of(t.sizes, [](std::int64_t size) { return size >= 1 && size <= 1 << 24; });
}

/// The rows of one sequence, from a head on.
char* heads_in(const Tensor& t, std::int64_t sequence, std::int64_t head) {
  return t.data + sequence % t.sizes[3] * t.steps[3] + head % t.sizes[2] * t.steps[2];
}

std::int64_t query_elements(const AttentionCall& c, int dim) { return c.heads() * c.queries * dim; }

/// A trained model's scores make an fp16 kernel compute some again in fp32. On an H100 that takes 1.6 times as long.
Work on_sharp_scores(Work work) {
  work.operations[Family::fmul_fadd] += 0.9 * (work.operations[Family::hfma2] + work.operations[Family::hfma2_mma]);
  return work;
}

}  // namespace

std::optional<Attention::Cache> Attention::Cache::of(const Api& api, const Tensor& tensor) {
  Cache cache{&tensor};
  if (tensor.type != Type::f16) {
    cache.convert = api.strided_converter(tensor.type);
    if (cache.convert == nullptr) return std::nullopt;
    cache.block_bytes = static_cast<std::int64_t>(api.block_bytes(tensor.type));
    cache.element_bytes = 1.0 * cache.block_bytes / api.block_elements(tensor.type);
  }
  return has_steps_of(tensor, cache.block_bytes) ? std::optional(cache) : std::nullopt;
}

std::int64_t Attention::Cache::copied_elements(int heads) const {
  return convert == nullptr ? 0 : tensor->sizes[0] * tensor->sizes[1] * heads;
}

HeadTensor Attention::Cache::stage(std::int64_t sequence, int first_head, int heads, char*& copies,
                                   Stream stream) const {
  const Tensor& t = *tensor;
  char* first = heads_in(t, sequence, first_head);
  if (convert == nullptr) return {first, 0, t.steps[2] / block_bytes, t.steps[1] / block_bytes, 1};
  // Some versions make the keys an axis of the grid.
  constexpr std::int64_t kMostKeys = 1 << 15;
  const HeadTensor copy{copies, 0, t.sizes[0], t.sizes[0] * heads, 1};
  for (std::int64_t key = 0; key < t.sizes[1]; key += kMostKeys) {
    convert(first + key * t.steps[1], copies + 2 * key * copy.row, t.sizes[0], heads,
            std::min(kMostKeys, t.sizes[1] - key), 1, t.steps[2] / block_bytes, t.steps[1] / block_bytes, 0, stream);
  }
  copies += padded_bytes(copied_elements(heads));
  return copy;
}

std::optional<Attention> Attention::of(const Api& api, const Tensor& out) {
  if (has_extras(out)) return std::nullopt;
  const Tensor &q = *out.inputs[0], &k = *out.inputs[1], &v = *out.inputs[2];
  const Tensor* mask = out.inputs[3];
  const std::optional<Cache> keys = Cache::of(api, k), values = Cache::of(api, v);
  const auto is_f32 = [](const Tensor& t) { return t.type == Type::f32 && has_steps_of(t, sizeof(float)); };
  const bool fits = keys && values && is_f32(q) && is_f32(out) && k.sizes[0] == q.sizes[0] &&
                    k.sizes[3] == q.sizes[3] && q.sizes[2] % k.sizes[2] == 0 &&
                    std::equal(k.sizes.begin() + 1, k.sizes.end(), v.sizes.begin() + 1) &&
                    out.sizes == std::array{v.sizes[0], q.sizes[2], q.sizes[1], q.sizes[3]};
  const bool mask_fits = mask == nullptr || (mask->type == Type::f16 && has_steps_of(*mask, 2) && mask->sizes[2] == 1 &&
                                             mask->sizes[0] >= k.sizes[1] && mask->sizes[1] >= q.sizes[1]);
  return fits && mask_fits ? std::optional(Attention(api, out, *keys, *values)) : std::nullopt;
}

AttentionCall Attention::piece(int heads) const {
  AttentionCall c{DType::f16, mask_ == nullptr ? MaskKind::none : MaskKind::additive, DType::f16};
  c.kv_heads = heads;
  c.group = static_cast<int>(q_->sizes[2] / kv_heads());
  c.queries = static_cast<int>(q_->sizes[1]);
  c.keys = static_cast<int>(k_.tensor->sizes[1]);
  c.dim = static_cast<int>(q_->sizes[0]);
  c.value_dim = static_cast<int>(out_->sizes[0]);
  c.scale = std::bit_cast<float>(out_->options[0]);
  c.q = {nullptr, 0, std::int64_t{c.queries} * c.dim, c.dim, 1};
  c.out = {nullptr, 0, std::int64_t{c.queries} * c.value_dim, c.value_dim, 1};
  if (mask_ != nullptr) c.mask = {nullptr, 0, 0, mask_->steps[1] / 2, 1};
  return c;
}

Call Attention::whole() const {
  AttentionCall c = piece(kv_heads());
  c.batch = static_cast<int>(sequences());
  return c;
}

bool Attention::shares_keys() const {
  return q_->sizes[2] > kv_heads() && mask_ != nullptr && k_.convert == nullptr && v_.convert == nullptr;
}

Work Attention::stock_work() const {
  // With many queries or several sequences, ggml skips the masked keys at the end. Some sequence has them all.
  const AttentionCall c = piece(kv_heads());
  const double keys = c.kv_heads * (mask_ == nullptr ? 1.0 * sequences() : c.queries >= 1024 ? 0.5 : 1.0) * c.keys;
  // Most versions use no tensor cores for heads of 40 and 72. Nor for one query, unless heads can share fp16 keys.
  const bool is_on_tensor_cores = c.dim % 16 == 0 && (c.queries > 1 || c.dim % 64 != 0 || shares_keys());
  const auto columns = static_cast<double>(8 * ceil_div<std::int64_t>(std::int64_t{c.group} * c.queries, 8));
  return work_on(Family::tensor, is_on_tensor_cores ? columns * keys * (c.dim + c.value_dim) : 0,
                 keys * (c.dim * k_.element_bytes + c.value_dim * v_.element_bytes));
}

std::optional<Detour> Attention::detour(const SelectionContext& selection) const {
  constexpr int kKeysInAStep = 256;
  const AttentionCall c = piece(kv_heads());
  const auto size = std::ranges::find(kVectorHeads, c.dim);
  if (!shares_keys() || c.queries > 1 || c.keys % kKeysInAStep != 0 || size == kVectorHeads.end() ||
      c.value_dim != c.dim)
    return std::nullopt;
  const Operation kernel = api_->attend_by_vectors[size - kVectorHeads.begin()];
  if (kernel == nullptr) return std::nullopt;
  // Each head of a group reads the keys again, from an L2 cache that is about four times as fast as memory.
  const std::int64_t scores = sequences() * c.heads() * c.keys;
  Work work = rewritten_work(selection, 2.0 * c.dim * scores, stock_work().bytes * std::max(1.0, c.group / 4.0));
  work.operations[Family::widen] = 2.0 * c.dim * scores;
  // It leaves a partial output, with two more numbers, for at most every `dim` keys.
  return Detour{kernel, sizeof(float) * scores / c.dim * (c.dim + 2), work};
}

std::optional<Plan> Attention::plan(const SelectionContext& selection, std::size_t bytes) const {
  // The tuner may prefer a kernel that splits the keys.
  constexpr std::size_t kLeastScratch = std::size_t{1} << 20;
  for (int heads = kv_heads();; heads = ceil_div(heads, 2)) {
    const AttentionCall c = piece(heads);
    const Candidate* kernel = c.fits() ? predicted_kernel(selection, c, SIZE_MAX) : nullptr;
    if (kernel == nullptr) return std::nullopt;
    const std::int64_t staged = query_elements(c, c.dim + c.value_dim);
    const std::int64_t copies = padded_bytes(query_elements(c, c.dim)) + padded_bytes(query_elements(c, c.value_dim));
    Plan plan{{heads, 0},
              static_cast<std::size_t>(copies),
              std::max(kLeastScratch, needs_scratch(kernel) ? kernel->scratch(c, SIZE_MAX) : 0),
              predicted_seconds(on_sharp_scores(work_of(selection, c, kernel)), selection.rates) +
                  2 * predicted_seconds(Work{{}, 3.0 * staged}, selection.rates)};
    for (const Cache& cache : {k_, v_}) {
      const std::int64_t elements = cache.copied_elements(heads);
      plan.copies += padded_bytes(elements);
      if (elements > 0) plan.seconds += conversion_seconds(selection, 1.0 * elements, elements * cache.element_bytes);
    }
    plan.seconds *= static_cast<double>(sequences() * ceil_div(kv_heads(), heads));
    if (plan.bytes() <= bytes && staged <= kMostStaged) return plan;
    if (heads == 1) return std::nullopt;
  }
}

bool Attention::run_piece(std::int64_t sequence, int first_head, int heads, char* copies, const Queue& queue) const {
  AttentionCall c = piece(heads);
  c.stream = queue.stream;
  c.k = k_.stage(sequence, first_head, heads, copies, c.stream);
  c.v = v_.stage(sequence, first_head, heads, copies, c.stream);
  c.q.data = copies;
  c.out.data = copies + padded_bytes(query_elements(c, c.dim));
  if (mask_ != nullptr) c.mask.data = heads_in(*mask_, sequence, 0);

  const std::int64_t head = std::int64_t{first_head} * c.group;
  const auto narrow = [](const HeadTensor& t) { return RowTensor{t.data, DType::f16, t.row, t.head}; };
  const RowTensor q{heads_in(*q_, sequence, head), DType::f32, q_->steps[1] / 4, q_->steps[2] / 4};
  // The output has its heads inside its queries.
  const RowTensor out{out_->data + sequence * out_->steps[3] + head * out_->steps[1], DType::f32, out_->steps[2] / 4,
                      out_->steps[1] / 4};
  return copy_rows({c.dim, c.queries, c.heads()}, q, narrow(c.q), nullptr, c.stream) == 0 && queue.dispatch(c) &&
         copy_rows({c.value_dim, c.queries, c.heads()}, narrow(c.out), out, nullptr, c.stream) == 0;
}

bool Attention::run(const Plan& plan, char* copies, const Queue& queue) const {
  const auto most = static_cast<int>(plan.piece[0]);
  for (std::int64_t sequence = 0; sequence < sequences(); ++sequence) {
    for (int head = 0; head < kv_heads(); head += most) {
      if (!run_piece(sequence, head, std::min(most, kv_heads() - head), copies, queue)) return false;
    }
  }
  return true;
}

}  // namespace cmpshim::ggml
