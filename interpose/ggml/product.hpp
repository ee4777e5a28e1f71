// Quantised weights times fp32 tokens. ggml's own kernel converts some rows of the weights at a time, and each token is
// scaled into fp16's range. The output is fp32 throughout.
#pragma once

#include "interpose/ggml/job.hpp"

namespace cmpshim::ggml {

class Product final : public Job {
 public:
  /// Nothing if the types or the layouts are not ones that we take.
  static std::optional<Product> of(const Api& api, const Tensor& weights, const Tensor& tokens, const Tensor& out);

  /// Of m tokens and n rows of weights, with no memory. It can only be planned.
  static std::optional<Product> like(const Api& api, Type type, std::int64_t m, std::int64_t n, std::int64_t k);

  [[nodiscard]] Call whole() const override { return piece(m_, n_); }
  [[nodiscard]] Work stock_work() const override;
  [[nodiscard]] std::optional<Plan> plan(const SelectionContext& selection, std::size_t bytes) const override;
  [[nodiscard]] bool run(const Plan& plan, char* copies, const Queue& queue) const override;

 private:
  [[nodiscard]] GemmCall piece(std::int64_t tokens, std::int64_t rows) const;
  [[nodiscard]] std::int64_t token_bytes(std::int64_t tokens) const;

  std::int64_t m_ = 0, n_ = 0, k_ = 0;
  Convert convert_ = nullptr;
  char *weights_ = nullptr, *tokens_ = nullptr, *out_ = nullptr;
  std::int64_t row_step_ = 0, token_step_ = 0;  ///< in bytes
};

}  // namespace cmpshim::ggml
