// The CSV files that list the problems of a model.
#pragma once

#include <string>
#include <vector>

namespace cmpshim {

inline constexpr std::size_t kPresetSizeLimit = std::size_t{1} << 20;

/// A row of a preset, for one type.
struct Workload {
  std::string name;
  std::string problem;
};

/// A row's types are apart by spaces; "a/b" is a below compute capability 8.0, and else b. Throws BadValue.
std::vector<Workload> parse_preset(std::string_view text, const std::string& file_name, int compute_capability,
                                   const std::string& dtype = "");

}  // namespace cmpshim
