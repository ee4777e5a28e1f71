// A convolution with its buffers and its fp64 reference.
#pragma once

#include <string>

#include "shim/ops/wgrad.hpp"
#include "tests/support/reference.hpp"
#include "tests/support/tensor.hpp"

namespace cmpshim::test {

using Sizes = std::array<int, kAxes>;

/// Whatever their layout, the tensors' axes are the image (for W, the output channel), the place, and the channel.
struct ConvCase {
  std::string name{};
  std::vector<DType> types{DType::f16, DType::bf16, DType::f32};
  int batch = 1, groups = 1, in_channels = 8, out_channels = 8;
  Sizes size{1, 12, 12};
  Sizes filter{1, 3, 3};
  Sizes pad{0, 1, 1};
  Sizes more_at_end{};  ///< padding, or for a transposed convolution, outputs
  Sizes stride{1, 1, 1};
  Sizes dilation{1, 1, 1};
  bool transposed = false, channels_last = false, mirrored = false;
  Fill x = small_integers();
  Fill w = small_integers();
  Fill z = small_integers();  ///< read where beta is not 0
  Check check = Check::exact;
  float alpha = 1, beta = 0;
  bool bias = false;
  Activation activation = Activation::none;
  int offset = 0;           ///< of each base pointer, in elements
  int gap = 0;              ///< after each line of X and Y, in elements
  bool separate_z = false;  ///< and laid out the other way
  std::uint64_t seed = 1;
  bool gpu_only = false;
};

/// Without buffers. An output size can come out below 1.
ConvProblem problem_of(const ConvCase& spec, DType type);

class ConvFixture {
 public:
  ConvFixture(const ConvCase& spec, DType type);

  [[nodiscard]] const ConvCall& call() const { return call_; }
  void reset_output() const { y_.reset(); }
  [[nodiscard]] std::vector<double> output() const { return y_.read(); }
  [[nodiscard]] const Tensor& x() const { return x_; }
  [[nodiscard]] const Tensor& w() const { return w_; }
  [[nodiscard]] const Reference& reference() const { return reference_; }
  double expect_right(const Bounds& bounds) const {
    return reference_.expect_matched_by(output(), call_.problem.type, check_, bounds);
  }

 private:
  void add_products(bool mirrored);

  Check check_;
  ConvCall call_;
  Random random_;
  Tensor x_, w_, y_, z_, bias_;
  Reference reference_;
};

/// The filter's gradient for a plain convolution with no bias or activation. The case's `w` fills the output's
/// gradient, and its `z` the filter.
class WgradFixture {
 public:
  WgradFixture(const ConvCase& spec, DType type);

  [[nodiscard]] const WgradCall& call() const { return call_; }
  void reset_output() const { w_.reset(); }
  double expect_right(const Bounds& bounds) const {
    return reference_.expect_matched_by(w_.read(), call_.problem.type, check_, bounds);
  }

 private:
  void add_products(bool mirrored);

  Check check_;
  WgradCall call_;
  Random random_;
  Tensor x_, y_, w_;
  Reference reference_;
};

}  // namespace cmpshim::test
