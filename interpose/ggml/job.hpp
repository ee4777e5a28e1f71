// One of ggml's calls, as a series of ours on fp16 copies of its operands. It goes in pieces that fit the memory.
#pragma once

#include "interpose/ggml/api.hpp"
#include "shim/dispatch/dispatcher.hpp"

namespace cmpshim::ggml {

struct Plan {
  std::array<std::int64_t, 2> piece{};  ///< its sizes, in the job's own terms
  std::size_t copies = 0;               ///< bytes
  std::size_t scratch = 0;              ///< bytes for our kernel, which follow those
  double seconds = 0;

  [[nodiscard]] std::size_t bytes() const { return copies + scratch; }
};

/// A kernel of ggml's that it would not choose itself.
struct Detour {
  Operation kernel;
  std::size_t bytes;  ///< the most that it takes from the pool
  Work work;
};

/// Queues a job's calls. `dispatch` says whether one has run.
struct Queue {
  Dispatcher& dispatcher;
  Stream stream;
  Scratch scratch;

  [[nodiscard]] bool dispatch(const Call& call) const;
};

class Job {
 public:
  virtual ~Job() = default;

  /// As pins see it.
  [[nodiscard]] virtual Call whole() const = 0;

  /// The least that ggml's kernel does, so that a doubtful call stays with it.
  [[nodiscard]] virtual Work stock_work() const = 0;

  [[nodiscard]] virtual std::optional<Detour> detour(const SelectionContext& /*selection*/) const { return {}; }

  /// Nothing if no kernel of ours can run it in so many bytes.
  [[nodiscard]] virtual std::optional<Plan> plan(const SelectionContext& selection, std::size_t bytes) const = 0;

  /// It writes only the output, so after a failure ggml's kernel can start again.
  [[nodiscard]] virtual bool run(const Plan& plan, char* copies, const Queue& queue) const = 0;
};

/// What prediction would run the call on. Null if none of ours can.
const Candidate* predicted_kernel(const SelectionContext& selection, const Call& call, std::size_t scratch);

/// Of a kernel of ggml's that was compiled with so many FFMAs, as it is once rewritten.
Work rewritten_work(const SelectionContext& selection, double ffmas, double bytes);

/// Of ggml's conversion of so many elements to fp16.
double conversion_seconds(const SelectionContext& selection, double elements, double source_bytes);

/// Keeps what follows an fp16 copy aligned, and clear of the whole groups of 256 that some of ggml's conversions write.
constexpr std::int64_t padded_bytes(std::int64_t halves) { return 2 * ceil_div<std::int64_t>(halves, 256) * 256; }

}  // namespace cmpshim::ggml
