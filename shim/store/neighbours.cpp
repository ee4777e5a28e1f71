#include "shim/store/neighbours.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "shim/call/call.hpp"
#include "shim/util/text.hpp"

namespace cmpshim {
namespace {

/// Beyond this, a problem says little about another.
constexpr double kFarthestNeighbour = 5;

/// Removes the text up to the first `mark`, and the mark, and returns that text.
std::string_view take_until(std::string_view& text, std::string_view mark) {
  const std::string_view taken = text.substr(0, text.find(mark));
  text.remove_prefix(std::min(text.size(), taken.size() + mark.size()));
  return taken;
}

/// Of a value such as "1x64x96". 0 if it is anything else.
double volume_of(std::string_view value) {
  double volume = 1;
  while (!value.empty()) {
    const std::string_view part = take_until(value, "x");
    std::uint64_t size = 0;
    std::from_chars(part.data(), part.data() + part.size(), size);
    volume *= static_cast<double>(size);
  }
  return volume;
}

std::string_view plan_in(std::string_view key) {
  take_until(key, " plan=");
  return key;
}

}  // namespace

std::optional<double> key_distance(std::string_view first, std::string_view second) {
  const std::optional<Op> op = find_name<Op>(first.substr(0, first.find(' ')));
  if (!op) return std::nullopt;
  const OpTraits& traits = op_traits(*op);
  first = first.substr(0, first.find(" plan="));
  second = second.substr(0, second.find(" plan="));
  double distance = 0;
  while (!first.empty() || !second.empty()) {
    std::string_view one = take_until(first, " ");
    std::string_view other = take_until(second, " ");
    if (one == other) continue;
    const std::string_view name = take_until(one, "=");
    if (name != take_until(other, "=") || std::ranges::count(traits.geometry, name) > 0) return std::nullopt;
    distance +=
        std::ranges::count(traits.epilogue, name) > 0 ? 0.25 : std::abs(std::log2(volume_of(one) / volume_of(other)));
    if (!std::isfinite(distance)) return std::nullopt;
  }
  return distance;
}

Calibration calibrate(const std::string& key, const std::map<std::string, TuningResult>& results) {
  const std::string op_and_type = key.substr(0, key.find(' ', key.find(' ') + 1));
  Calibration calibration;
  for (auto at = results.lower_bound(op_and_type); at != results.end() && at->first.starts_with(op_and_type); ++at) {
    const auto& [other, result] = *at;
    const double distance = key_distance(key, other).value_or(INFINITY);
    if (distance > kFarthestNeighbour) continue;
    Neighbour neighbour;
    for (const auto& [name, time] : result.microseconds) {
      const auto projected = result.projected.find(name);
      if (projected == result.projected.end() || (name == "vendor" && plan_in(key) != plan_in(other))) continue;
      const Correction correction{time / projected->second, distance};
      if (std::isnormal(correction.factor) && correction.factor > 0) neighbour.emplace(name, correction);
    }
    if (!neighbour.empty()) calibration.push_back(std::move(neighbour));
  }
  std::ranges::stable_sort(calibration, {}, [](const Neighbour& n) { return n.begin()->second.distance; });
  return calibration;
}

const Neighbour* nearest_with(const Calibration& calibration, std::initializer_list<std::string_view> names) {
  const auto found = std::ranges::find_if(calibration, [&](const Neighbour& neighbour) {
    return std::ranges::all_of(names, [&](std::string_view name) { return neighbour.contains(name); });
  });
  return found == calibration.end() ? nullptr : &*found;
}

}  // namespace cmpshim
