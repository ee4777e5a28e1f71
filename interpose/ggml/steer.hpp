// Decides whether our kernels take a call of ggml's, runs it, and counts it.
#pragma once

#include "interpose/ggml/api.hpp"
#include "shim/store/steering_counts.hpp"

namespace cmpshim::ggml {

void note_version(const Api& api, SteeringCounts& counts) noexcept;

struct ProductArguments {
  const Tensor *weights, *tokens, *experts, *out;
  bool is_fused;
};

/// After false, ggml's own kernel must run.
bool take_product(const Api& api, Backend& backend, const ProductArguments& arguments) noexcept;

/// Returns the function of ggml's that must run, or null if our kernels have.
Operation steer_attention(const Api& api, Backend& backend, const Tensor& out) noexcept;

/// It runs and counts nothing.
bool expects_to_take_product(const Api& api, Backend backend, Type type, std::int64_t rows,
                             std::int64_t tokens) noexcept;

}  // namespace cmpshim::ggml
