// Random problems of every operation, each with its fp64 result and the bounds of docs/precision.md.
#pragma once

#include <any>

#include "shim/dispatch/candidate.hpp"
#include "tests/support/problems/draw.hpp"
#include "tests/support/reference.hpp"

namespace cmpshim::test {

/// One rounding of fp32.
inline constexpr double kUnit = 0x1p-24;

struct Problem {
  std::string_view operation;
  Call call;
  std::function<void()> reset_output;
  /// Checks what a kernel has left in the output, and returns the largest share of its bound that an output uses.
  std::function<double(const Candidate&)> judge;
  std::any inputs{};  ///< kept for the call's pointers
};

/// Whether the sizes of a call will do. It has no buffers yet.
using Wanted = std::function<bool(const Call&)>;

// Each gives nothing if the sizes that it draws are too large, or not wanted.
std::optional<Problem> draw_gemm(Draw& draw, DType type, const Wanted& wanted);
std::optional<Problem> draw_conv(Draw& draw, DType type, const Wanted& wanted);
std::optional<Problem> draw_wgrad(Draw& draw, DType type, const Wanted& wanted);
std::optional<Problem> draw_attention(Draw& draw, DType type, const Wanted& wanted);
std::optional<Problem> draw_attention_backward(Draw& draw, DType type, const Wanted& wanted);
std::optional<Problem> draw_norm(Draw& draw, DType type, const Wanted& wanted);
std::optional<Problem> draw_softmax(Draw& draw, DType type, const Wanted& wanted);
std::optional<Problem> draw_pointwise(Draw& draw, DType type, const Wanted& wanted);
std::optional<Problem> draw_resample(Draw& draw, DType type, const Wanted& wanted);
std::optional<Problem> draw_eigh(Draw& draw, DType type, const Wanted& wanted);
std::optional<Problem> draw_svd(Draw& draw, DType type, const Wanted& wanted);
std::optional<Problem> draw_qr(Draw& draw, DType type, const Wanted& wanted);
std::optional<Problem> draw_lstsq(Draw& draw, DType type, const Wanted& wanted);

/// Of the types and sizes of `c`, which has no buffers yet.
Problem attention_problem(Draw& draw, AttentionCall c);
Problem attention_backward_problem(Draw& draw, const AttentionCall& sizes);
Problem norm_problem(Draw& draw, NormCall c);
/// Each row starts with so many `masked` values of -Inf.
Problem softmax_problem(Draw& draw, SoftmaxCall c, std::int64_t masked = 0);

/// Whether the kernel is for this call, and has the scratch for it.
bool takes(const Candidate& kernel, const Call& call);

/// A problem that the kernel takes, and that is `wanted`. Nothing if many tries give none.
std::optional<Problem> problem_for(const Candidate& kernel, Draw& draw, const Wanted& wanted = {});

/// For an operation whose bounds are the same for all of its kernels. `typical` also holds it to the typical bound.
Problem bounded_problem(std::string_view operation, const Call& call, const std::shared_ptr<Tensor>& output,
                        Values values, Values allowed, bool typical, std::any inputs);

/// What a kernel promises for a call.
Bounds bounds_of(const Candidate& kernel, const Call& call);

/// The strongest check that a product of this theme and so many outputs must pass.
Check check_for(Theme theme, std::int64_t outputs, Activation activation);

/// Draws alpha, beta, bias and activation for a GemmCase or a ConvCase.
template <class Case>
void draw_epilogue(Draw& draw, Case& spec) {
  if (draw.one_in(2)) return;
  const bool any_size = draw.theme > Theme::integers;
  spec.alpha = draw.among({1.0F, 1.0F, -2.0F, 0.5F, 0.0F, any_size ? 0x1p-12F : 1, any_size ? 370.0F : 1});
  spec.beta = draw.among({0.0F, 0.0F, 1.0F, -0.5F});
  spec.bias = draw.one_in(2);
  spec.activation = draw.one_in(2) ? Activation::none : static_cast<Activation>(draw.between(1, 3));
}

}  // namespace cmpshim::test
