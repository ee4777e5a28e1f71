#include "shim/hardware/rates.hpp"

#include <algorithm>

namespace cmpshim {

double predicted_seconds(const Work& work, const Rates& rates) {
  double arithmetic = 0;
  for (std::size_t f = 0; f < kCount<Family>; ++f) {
    if (work.operations.values[f] > 0) arithmetic += work.operations.values[f] / rates.per_sm.values[f];
  }
  arithmetic /= rates.sms * work.efficiency;
  const double memory = work.bytes / rates.bytes_per_second;
  // The two overlap, but never perfectly. This also ranks kernels that are all bound by the same memory traffic.
  return work.latency + work.bytes_apart / rates.bytes_per_second + std::max(arithmetic, memory) +
         0.1 * std::min(arithmetic, memory);
}

FamilySet throttled_families(const PerFamily& per_clock) {
  // The slowest healthy SM from sm_75 on, in Family's order. Known throttles divide these by 16 or more.
  constexpr PerFamily kHealthy{{64, 64, 64, 64, 16, 8, 256, 32, 32, 256}};
  FamilySet throttled;
  for (std::size_t f = 0; f < kCount<Family>; ++f) throttled[f] = per_clock.values[f] < kHealthy.values[f] / 3.5;
  return throttled;
}

std::string describe_throttle(const FamilySet& throttled) {
  std::string text;
  for (std::size_t f = 0; f < kCount<Family>; ++f) {
    if (throttled[f] && !kIntegerFamilies[f]) text.append(text.empty() ? "" : "+").append(kNames<Family>[f]);
  }
  return text.empty() ? "healthy" : text;
}

}  // namespace cmpshim
