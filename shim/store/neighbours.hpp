// What the tuning results of similar problems say about one that is still to be tuned.
#pragma once

#include "shim/store/table_line.hpp"

namespace cmpshim {

/// How a candidate fared on a problem that timed it.
struct Correction {
  double factor;    ///< its measured time over its projected one
  double distance;  ///< to that problem
};

/// A similar problem: the corrections of the candidates that it timed, by their names.
using Neighbour = std::map<std::string, Correction, std::less<>>;

/// Nearest first.
using Calibration = std::vector<Neighbour>;

/// The nearest neighbour that timed all of the candidates; null if none did.
const Neighbour* nearest_with(const Calibration& calibration, std::initializer_list<std::string_view> names);

/// How many doublings of a size lie between two table keys. Nothing if they differ in more than their sizes, their
/// epilogue and the vendor's plan.
std::optional<double> key_distance(std::string_view first, std::string_view second);

/// The vendor's correction comes only from tuning results against the same plan.
Calibration calibrate(const std::string& key, const std::map<std::string, TuningResult>& results);

}  // namespace cmpshim
