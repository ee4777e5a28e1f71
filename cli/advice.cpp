#include "cli/advice.hpp"

#include <algorithm>

#include "shim/hardware/cards.hpp"
#include "shim/util/text.hpp"

namespace cmpshim::cli {
namespace {

constexpr const char* kForceF16 = "ComfyUI denies fp16 to this card by its name. Start it with --force-fp16.";
constexpr const char* kBf16Node =
    "ComfyUI computes bf16-only models in fp32 on this card. Put the node ModelComputeDtype, set to bf16, after the "
    "model's loader.";
constexpr const char* kNoF32 =
    "ComfyUI is computing in fp32, which is slow on this card. Start it without --force-fp32 and --fp32-unet.";
constexpr const char* kNoInt8 =
    "ComfyUI's int8 and int4 formats use the throttled tensor cores. Load an fp16, bf16 or fp8 file of the model.";
constexpr const char* kTorchAttention =
    "xformers, SageAttention and FlashAttention use the throttled tensor cores. Start ComfyUI with "
    "--use-pytorch-cross-attention.";

/// ComfyUI's own list.
bool is_denied_f16(const std::string& name) {
  constexpr auto kDenied =
      names("CMP 30HX", "1660", "1650", "1630", "T500", "T550", "T600", "T1000", "T1200", "T2000", "MX450", "MX550");
  return std::ranges::any_of(kDenied, [&](std::string_view part) { return name.find(part) != std::string::npos; });
}

/// What a run has shown, or may.
struct Symptoms {
  bool computes_in_f32 = true;
  bool unknown_products = true;
  bool foreign_attention = true;
};

std::vector<std::string> advice(const DeviceInfo& card, bool is_throttled, Symptoms seen) {
  std::vector<std::string> lines;
  if (seen.computes_in_f32 && is_denied_f16(card.name)) lines.emplace_back(kForceF16);
  if (!is_throttled) return lines;
  if (seen.computes_in_f32) lines.emplace_back(card.compute_capability < 80 ? kBf16Node : kNoF32);
  if (seen.foreign_attention) lines.emplace_back(kTorchAttention);
  if (seen.unknown_products) lines.emplace_back(kNoInt8);
  return lines;
}

}  // namespace

std::vector<std::string> advice_for_card(const DeviceInfo& card, bool is_throttled) {
  // From 8.0 on, ComfyUI takes fp32 only when it is told to.
  return advice(card, is_throttled, {.computes_in_f32 = card.compute_capability < 80});
}

std::vector<std::string> advice_for_run(const Json& report) {
  if (report.value("application", Json()) != "comfyui") return {};
  const auto number = [&](const char* path) { return report.value(Json::json_pointer(path), 0.0); };
  // Text encoders run in fp32 and without PyTorch's attention. They take a few teraflop, and a sampler hundreds.
  constexpr double kSamplerGigaflop = 10'000;
  const double narrow = number("/product_gflop/f16") + number("/product_gflop/bf16");
  const double wide = number("/product_gflop/f32");
  const Symptoms seen{wide > std::max(narrow, kSamplerGigaflop), number("/ops/gemm/vendor_reasons/unknown_call") > 0,
                      narrow + wide > kSamplerGigaflop && number("/ops/attention/calls") == 0};
  std::vector<std::string> lines;
  for (const Json& device : report.at("devices")) {
    DeviceInfo card{device.at("name"), device.at("device"), device.at("compute_capability")};
    if (const Json& assumed = report.at("assume_card"); assumed.is_string())
      card.compute_capability = published_rates(parse_name<Card>(assumed.get<std::string>())).compute_capability;
    for (const std::string& line : advice(card, device.at("throttled") != "healthy", seen)) {
      if (std::ranges::count(lines, line) == 0) lines.push_back(line);
    }
  }
  return lines;
}

}  // namespace cmpshim::cli
