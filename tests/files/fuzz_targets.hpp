// Each of our parsers behind a function that takes any bytes. scripts/fuzz and fuzz_test.cpp drive them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cmpshim::test {

struct FuzzTarget {
  const char* name;
  /// Returns whether the parser accepted the text. Any exception is a fault.
  bool (*run)(std::string_view text);
  std::vector<std::string> seeds;  ///< each is accepted
};

/// The seeds come from tests/data and build/, so the working folder must be the source folder.
std::vector<FuzzTarget> fuzz_targets();

}  // namespace cmpshim::test
