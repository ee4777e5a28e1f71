// What the random problems of attention's two passes share.
#pragma once

#include <any>

#include "shim/ops/attention.hpp"
#include "tests/support/problems/draw.hpp"
#include "tests/support/reference.hpp"

namespace cmpshim::test {

double finite_part(double x);

/// Of the finite values, less `centre` if that is given.
double length_of(const double* values, int count, const double* centre = nullptr);

/// The rows of one head.
struct Rows {
  Rows(const double* first, int count, int length);

  const double* data;
  Values lengths;
  double width = 0;  ///< no row is farther than this from any centre among them
  double largest = 0;
};

/// The bound of docs/precision.md. `reach` is the query's length times the scale, and `added` the mask's term.
double score_error(const AttentionCall& c, double reach, const Rows& keys, int key, double added, double below_top,
                   bool half2);

HeadTensor heads_of(void* data, const Axes& axes);

AttentionCall draw_attention_sizes(Draw& draw, DType type);

/// For a pass that is so many times the forward one.
bool affords(const Draw& draw, const AttentionCall& c, double passes);

struct AttentionInputs {
  std::shared_ptr<Tensor> q, k, v, out;
  std::any mask;
  Values added;  ///< the mask's term for every score
};

/// Gives the call its tensors and its scale. Q and K may be opposed by up to 2^`shift`, and V reach 2^`value_reach`.
AttentionInputs draw_attention_inputs(Draw& draw, AttentionCall& c, int shift, int value_reach);

}  // namespace cmpshim::test
