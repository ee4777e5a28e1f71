// Sampled outputs in fp64, against which the tuner checks each kernel.
#include "kernels/attention/mask.cuh"
#include "kernels/core/reference.cuh"

namespace cmpshim {

template <>
struct View<AttentionCall> {
  AttentionCall c;

  struct Position {
    int batch, head, query, column;
  };

  CMPSHIM_DEVICE Position position(unsigned sample) const {
    const int heads = c.kv_heads * c.group;
    const std::int64_t head = sampled_position(sample, 2, std::int64_t{c.batch} * heads);
    return {static_cast<int>(head / heads), static_cast<int>(head % heads),
            static_cast<int>(sampled_position(sample, 0, c.queries)),
            static_cast<int>(sampled_position(sample, 1, c.value_dim))};
  }

  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const {
    const Position at = position(sample);
    return c.out.offset(at.batch, at.head, at.query) + at.column;
  }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& block) const {
    const Position at = position(sample);
    double top = -INFINITY;
    double weights = 0;
    ReferenceSums own{};
    const auto rebase = [&](double to) {
      const double decay = top == to ? 1 : fine_exp(add(top, -to));
      weights = mul(weights, decay);
      own = {mul(own.sum, decay), mul(own.magnitudes, decay), mul(own.squares, mul(decay, decay))};
      top = to;
    };
    for (int key = thread_index(); key < c.keys; key += kVerificationThreads) {
      const double added = mask_term(c, at.batch, at.head, at.query, key);
      if (added == -INFINITY) continue;
      double score = 0;
      for (int i = 0; i < c.dim; ++i) {
        const double q = load_element(c.q.data, c.type, c.q.offset(at.batch, at.head, at.query) + i * c.q.col);
        score = add(
            score,
            mul(q, double{load_element(c.k.data, c.type, c.k.offset(at.batch, at.head / c.group, key) + i * c.k.col)}));
      }
      score = add(mul(score, double{c.scale}), added);
      if (score > top) rebase(score);
      const double weight = fine_exp(add(score, -top));
      const double term = mul(
          weight,
          double{load_element(c.v.data, c.type, c.v.offset(at.batch, at.head / c.group, key) + at.column * c.v.col)});
      weights = add(weights, weight);
      own = {add(own.sum, term), add(own.magnitudes, fabs(term)), add(own.squares, mul(term, term))};
    }
    rebase(block.largest(top));
    const double all = block.sum(weights);
    // fp32 holds large scores coarsely, as it does those of a row that a mask hides by a large number.
    const double coarseness = all == 0 ? 1 : fabs(top) > 1e3 ? INFINITY : add(1.0, mul(1e-4, mul(top, top)));
    const double share = all == 0 ? 0 : fine_reciprocal(all);
    const double sum = block.sum(own.sum);
    const double magnitudes = block.sum(own.magnitudes);
    return {mul(sum, share), mul(magnitudes, share), mul(block.sum(own.squares), mul(coarseness, mul(share, share)))};
  }

  [[nodiscard]] Output output() const { return {c.out.data, c.type}; }

  [[nodiscard]] std::vector<Scanned> inputs() const {
    const auto scanned = [&](const HeadTensor& t, int heads, int rows, int cols) {
      return Scanned{t.data, c.type, {1, c.batch, heads, rows, cols}, {0, t.batch, t.head, t.row, t.col}};
    };
    return {scanned(c.q, c.kv_heads * c.group, c.queries, c.dim), scanned(c.k, c.kv_heads, c.keys, c.dim),
            scanned(c.v, c.kv_heads, c.keys, c.value_dim)};
  }
};

Reference attention_reference() { return reference_of<AttentionCall>(); }

}  // namespace cmpshim
