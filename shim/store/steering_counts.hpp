// What became of the calls of ggml's that would use tensor cores. docs/llama.md explains each outcome.
#pragma once

#include <atomic>

#include "shim/types.hpp"

namespace cmpshim {

enum class GgmlPart : std::uint8_t { products, attention };

template <>
inline constexpr auto kNames<GgmlPart> = names("products", "attention");

/// All but the first say why ggml's own kernel has the call.
enum class Steering : std::uint8_t { ours, predicted, pin, experts, unsupported, no_memory, failed, vector_kernel };

template <>
inline constexpr auto kNames<Steering> =
    names("ours", "predicted", "pin", "experts", "unsupported", "no_memory", "failed", "vector_kernel");

struct SteeringCounts {
  std::atomic<bool> is_loaded = false;
  std::array<std::atomic<bool>, kCount<GgmlPart>> is_known{};
  std::array<std::array<std::atomic<std::uint64_t>, kCount<Steering>>, kCount<GgmlPart>> calls{};

  void count(GgmlPart part, Steering outcome) {
    calls[index_of(part)][index_of(outcome)].fetch_add(1, std::memory_order_relaxed);
  }
};

}  // namespace cmpshim
