// Convolution as the dispatcher sees it.
#pragma once

#include <functional>
#include <string>

#include "shim/hardware/rates.hpp"
#include "shim/ops/call_info.hpp"
#include "shim/ops/conv_call.hpp"

namespace cmpshim {

/// Gives the tensors of a problem the strides of packed ones, as PyTorch lays them out.
void pack_tensors(ConvProblem& problem, bool channels_last);

/// Reverses the filter along every axis, which turns a correlation into a true convolution.
void mirror_filter(ConvProblem& problem);

/// Calls `f` with plain convolutions that together are the call, until one gives a result other than 0, and returns
/// that. A transposed convolution is one for each remainder of the output position by the stride, with only the taps
/// that reach those outputs. That may be none: then the filter has size 0.
int for_each_phase(const ConvCall& call, const std::function<int(const ConvCall&)>& f);

std::int64_t phase_count(const ConvProblem& problem);

/// A phase with as many outputs and as many taps as any has.
ConvProblem largest_phase(const ConvProblem& problem);

Span output_span(const ConvCall& call);

/// Multiply-adds of a direct convolution.
double products(const ConvProblem& problem);
double least_bytes(const ConvProblem& problem);

// As for GEMM.
CallInfo info_of(const ConvCall& call);
ProblemKey key_of(const ConvCall& call);
std::string key_text(const ConvCall& call);
std::string describe(const ConvCall& call);
bool is_repeatable(const ConvCall& call);
Work vendor_work(const ConvCall& call, const Rates& rates);

}  // namespace cmpshim
