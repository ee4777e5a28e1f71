// Prints, as JSON, the published rates of each CMP card and the probe's rates of the GPU at hand.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "kernels/device/cuda_device.hpp"
#include "shim/hardware/cards.hpp"

namespace cmpshim {
namespace {

using Json = nlohmann::ordered_json;

Json for_the_whole_card(const Rates& rates) {
  Json json{{"compute_capability", rates.compute_capability},
            {"bytes_per_second", rates.bytes_per_second},
            {"launch_seconds", Work{}.latency}};
  for (std::size_t f = 0; f < kCount<Family>; ++f)
    json["operations"][std::string(kNames<Family>[f])] = rates.per_sm.values[f] * rates.sms;
  return json;
}

}  // namespace
}  // namespace cmpshim

int main() try {
  using namespace cmpshim;
  const std::unique_ptr<Device> device = open_current_device();
  Json json{{"name", device->info().name}, {"gpu", for_the_whole_card(device->measured_rates())}};
  for (std::size_t card = 0; card < kCount<Card>; ++card)
    json["cards"][std::string(kNames<Card>[card])] = for_the_whole_card(published_rates(static_cast<Card>(card)));
  fmt::print("{}\n", json.dump());
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
