// Sampled outputs in fp64, against which the tuner checks each kernel.
#include "kernels/core/reference.cuh"

namespace cmpshim {

template <>
struct View<SoftmaxCall> {
  SoftmaxCall c;

  CMPSHIM_DEVICE std::int64_t place(unsigned sample, std::int64_t along) const {
    return (sampled_position(sample, 0, c.outer) * c.length + along) * c.inner + sampled_position(sample, 2, c.inner);
  }
  CMPSHIM_DEVICE std::int64_t place(unsigned sample) const {
    return place(sample, sampled_position(sample, 1, c.length));
  }

  CMPSHIM_DEVICE ReferenceSums terms(unsigned sample, const Block& block) const {
    const auto x = [&](std::int64_t i) -> double { return load_element(c.x, c.type, place(sample, i)); };
    double top = -INFINITY;
    for (std::int64_t i = thread_index(); i < c.length; i += kVerificationThreads) top = x(i) > top ? x(i) : top;
    top = block.largest(top);
    const double sum = block.sum_of(c.length, [&](std::int64_t i) { return fine_exp(add(x(i), -top)); });
    return single_term(mul(fine_exp(add(x(sampled_position(sample, 1, c.length)), -top)), fine_reciprocal(sum)), 1e-30);
  }

  [[nodiscard]] Output output() const { return {c.y, c.output}; }
  [[nodiscard]] std::vector<Scanned> inputs() const {
    return {{c.x, c.type, {1, 1, 1, 1, c.elements()}, {0, 0, 0, 0, 1}, true}};
  }
};

Reference softmax_reference() { return reference_of<SoftmaxCall>(); }

}  // namespace cmpshim
