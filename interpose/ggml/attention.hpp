// ggml's flash attention, for some heads of one sequence at a time. Q and the output are fp32 and go through fp16, as
// they do on tensor cores. So do K and V if they are quantised.
//
// ggml has two kernels without tensor cores. The one for many queries can overflow fp16, so only the other is a detour.
#pragma once

#include "interpose/ggml/job.hpp"

namespace cmpshim::ggml {

class Attention final : public Job {
 public:
  /// Nothing if it has an option or a layout that we do not take.
  static std::optional<Attention> of(const Api& api, const Tensor& out);

  [[nodiscard]] Call whole() const override;
  [[nodiscard]] Work stock_work() const override;
  [[nodiscard]] std::optional<Detour> detour(const SelectionContext& selection) const override;
  [[nodiscard]] std::optional<Plan> plan(const SelectionContext& selection, std::size_t bytes) const override;
  [[nodiscard]] bool run(const Plan& plan, char* copies, const Queue& queue) const override;

 private:
  /// K or V. Its axes are the head's elements, the keys, the heads and the sequences.
  struct Cache {
    const Tensor* tensor;
    ConvertStrided convert = nullptr;  ///< null for fp16
    std::int64_t block_bytes = 2;
    double element_bytes = 2;

    static std::optional<Cache> of(const Api& api, const Tensor& tensor);
    [[nodiscard]] std::int64_t copied_elements(int heads) const;
    HeadTensor stage(std::int64_t sequence, int first_head, int heads, char*& copies, Stream stream) const;
  };

  Attention(const Api& api, const Tensor& out, Cache k, Cache v)
      : api_(&api), out_(&out), q_(out.inputs[0]), mask_(out.inputs[3]), k_(k), v_(v) {}

  /// Whether ggml's tensor-core kernel reads each fp16 key once for a group of heads.
  [[nodiscard]] bool shares_keys() const;

  /// With so many heads of K and V, and no memory.
  [[nodiscard]] AttentionCall piece(int kv_heads) const;
  [[nodiscard]] int kv_heads() const { return static_cast<int>(k_.tensor->sizes[2]); }
  [[nodiscard]] std::int64_t sequences() const { return q_->sizes[3]; }
  [[nodiscard]] bool run_piece(std::int64_t sequence, int first_head, int heads, char* copies,
                               const Queue& queue) const;

  const Api* api_;
  const Tensor *out_, *q_, *mask_;
  Cache k_, v_;
};

}  // namespace cmpshim::ggml
