// Sampled gradients in fp64, against which the tuner checks each kernel.
#include "kernels/attention/mask.cuh"
#include "kernels/core/reference.cuh"
#include "shim/ops/attention_backward.hpp"

namespace cmpshim {

/// The samples are of dQ, dK and dV in turn.
template <>
struct View<AttentionBackwardCall> {
  AttentionBackwardCall c;

  struct Position {
    int batch, head, row, column;
  };

  static CMPSHIM_DEVICE bool of_queries(unsigned sample) { return sample % 3 == 0; }
  static CMPSHIM_DEVICE bool of_values(unsigned sample) { return sample % 3 == 2; }

  CMPSHIM_DEVICE HeadTensor gradient(unsigned sample) const {
    return of_queries(sample) ? c.d_q : of_values(sample) ? c.d_v : c.d_k;
  }

  CMPSHIM_DEVICE Position position(unsigned sample) const {
    const int heads = c.kv_heads * (of_queries(sample) ? c.group : 1);
    const std::int64_t head = sampled_position(sample / 3, 2, std::int64_t{c.batch} * heads);
    return {static_cast<int>(head / heads), static_cast<int>(head % heads),
            static_cast<int>(sampled_position(sample / 3, 0, of_queries(sample) ? c.queries : c.keys)),
            static_cast<int>(sampled_position(sample / 3, 1, of_values(sample) ? c.value_dim : c.dim))};
  }

  CMPSHIM_DEVICE void* tensor(unsigned sample) const { return gradient(sample).data; }

  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const {
    const Position at = position(sample);
    return gradient(sample).offset(at.batch, at.head, at.row) + at.column;
  }

  /// One pair's part of a sample. Its spread is that of the terms before they cancel in dS.
  CMPSHIM_DEVICE ReferenceSums term(unsigned sample, const Position& at, int head, int query, int key) const {
    const double added = mask_term(c, at.batch, head, query, key);
    const double log_sum = c.log_sum_at(at.batch, head, query);
    if (added == -INFINITY) return {};
    const auto of_query = [&](const HeadTensor& t, int i) {
      return double{load_element(t.data, c.type, t.offset(at.batch, head, query) + i * t.col)};
    };
    const auto of_key = [&](const HeadTensor& t, int i) {
      return double{load_element(t.data, c.type, t.offset(at.batch, head / c.group, key) + i * t.col)};
    };
    // fp32 holds large scores coarsely, as it does those of a row that a mask hides by a large number.
    if (fabs(log_sum) > 1e3) return {0, 0, INFINITY};
    double score = 0;
#pragma unroll 1
    for (int i = 0; i < c.dim; ++i) score = add(score, mul(of_query(c.q, i), of_key(c.k, i)));
    const double weight = fine_exp(add(add(mul(score, double{c.scale}), added), -log_sum));
    double slope = 0;
    double squares = 0;
#pragma unroll 1
    for (int i = 0; i < c.value_dim && !of_values(sample); ++i) {
      const double value = mul(of_query(c.d_out, i), of_key(c.v, i));
      const double output = mul(of_query(c.d_out, i), of_query(c.out, i));
      slope = add(slope, add(value, -output));
      squares = add(squares, add(mul(value, value), mul(output, output)));
    }
    if (of_values(sample)) slope = squares = 1;
    const double other = of_values(sample) ? of_query(c.d_out, at.column)
                                           : mul(double{c.scale}, of_queries(sample) ? of_key(c.k, at.column)
                                                                                     : of_query(c.q, at.column));
    const double factor = mul(weight, other);
    const double coarseness = add(1.0, mul(1e-2, mul(log_sum, log_sum)));
    return {mul(factor, slope), fabs(mul(factor, slope)), mul(mul(factor, factor), mul(squares, coarseness))};
  }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& block) const {
    const Position at = position(sample);
    ReferenceSums own{};
#pragma unroll 1
    for (int member = 0; member < (of_queries(sample) ? 1 : c.group); ++member) {
#pragma unroll 1
      for (int other = thread_index(); other < (of_queries(sample) ? c.keys : c.queries);
           other += kVerificationThreads) {
        const ReferenceSums more = term(sample, at, of_queries(sample) ? at.head : at.head * c.group + member,
                                        of_queries(sample) ? at.row : other, of_queries(sample) ? other : at.row);
        own = {add(own.sum, more.sum), add(own.magnitudes, more.magnitudes), add(own.squares, more.squares)};
      }
    }
    const double sum = block.sum(own.sum);
    const double magnitudes = block.sum(own.magnitudes);
    return {sum, magnitudes, block.sum(own.squares)};
  }

  [[nodiscard]] Output output() const { return {c.d_q.data, c.type}; }

  [[nodiscard]] std::vector<Scanned> inputs() const {
    const auto scanned = [&](const HeadTensor& t, std::int64_t heads, int rows, int cols) {
      return Scanned{t.data, c.type, {1, c.batch, heads, rows, cols}, {0, t.batch, t.head, t.row, t.col}};
    };
    return {scanned(c.d_out, c.heads(), c.queries, c.value_dim), scanned(c.out, c.heads(), c.queries, c.value_dim),
            scanned(c.q, c.heads(), c.queries, c.dim), scanned(c.k, c.kv_heads, c.keys, c.dim),
            scanned(c.v, c.kv_heads, c.keys, c.value_dim)};
  }
};

Reference attention_backward_reference() { return reference_of<AttentionBackwardCall>(); }

}  // namespace cmpshim
